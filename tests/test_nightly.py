"""`make nightly` itself, on a few of the nightly's chains."""

import shutil
import subprocess
import sys
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file

from udvla_policies.udvla.checkpoint import NANO_FOLDER

ROOT = Path(__file__).parents[1]


def test_the_sound_checkpoint_passes_and_damaged_weights_fail(tmp_path):
    study = (ROOT / "studies/nightly-cpu.toml").read_text().replace('"tabletop"', '"tabletop"\nepisodes = 16')
    (tmp_path / "study.toml").write_text(study)

    def make(target, out, *settings):
        paths = {"NIGHTLY": "study.toml", "BASELINE": "baseline", "NIGHTLY_OUT": out}
        command = ["make", target, f"VENV={sys.prefix}", f"--old-file={sys.prefix}/.ready", *settings]
        command += [f"{name}={tmp_path / path}" for name, path in paths.items()]
        # Tests share the machine, so only the score is judged.
        return subprocess.run([*command, "GATE_OPTIONS=--speed-tolerance 100"], cwd=ROOT, capture_output=True)

    assert make("baseline", "first").returncode == 0
    assert make("nightly", "sound").returncode == 0
    assert 'failures="0"' in (tmp_path / "sound/gate.xml").read_text()

    damaged = shutil.copytree(NANO_FOLDER / "tabletop", tmp_path / "damaged-weights")
    weights = load_file(damaged / "model.safetensors")
    name = "model.layers.0.mlp.down_proj.weight"
    weights[name] = torch.randn(weights[name].shape, generator=torch.Generator().manual_seed(0))
    save_file(weights, damaged / "model.safetensors")
    assert b"Error 1" in make("nightly", "damaged", f"CHECKPOINT={damaged}").stderr
    assert 'failures="1"' in (tmp_path / "damaged/gate.xml").read_text()
