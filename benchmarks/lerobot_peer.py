"""Small LeRobot checkpoints with random weights, and `lerobot-eval` on them. Tests use these too."""

import json
import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from benchmarks.libero_vs_vla_eval import libero_home

SMALL = {
    "act": {
        "chunk_size": 10,
        "n_action_steps": 10,
        "dim_model": 64,
        "dim_feedforward": 128,
        "n_encoder_layers": 1,
        "n_decoder_layers": 1,
        "n_vae_encoder_layers": 1,
        "pretrained_backbone_weights": None,
    },
    "smolvla": {
        "chunk_size": 10,
        "n_action_steps": 5,
        "vlm_model_name": "HuggingFaceTB/SmolVLM2-256M-Video-Instruct",
        "num_vlm_layers": 2,
        "num_steps": 2,
        "resize_imgs_with_padding": (64, 64),
    },
}


def save_checkpoint(
    folder: Path, kind: str, cameras: Sequence[str], size: int, state: int, **settings: Any
) -> Path:
    import torch
    from lerobot.configs import FeatureType, PolicyFeature
    from lerobot.policies import get_policy_class, make_policy_config, make_pre_post_processors

    torch.manual_seed(0)
    inputs = {
        f"observation.images.{name}": PolicyFeature(FeatureType.VISUAL, (3, size, size)) for name in cameras
    }
    inputs["observation.state"] = PolicyFeature(FeatureType.STATE, (state,))
    outputs = {"action": PolicyFeature(FeatureType.ACTION, (7,))}
    config = make_policy_config(
        kind, input_features=inputs, output_features=outputs, device="cpu", **SMALL[kind] | settings
    )
    shapes = {
        key: (3, 1, 1) if "images" in key else feature.shape for key, feature in (inputs | outputs).items()
    }
    statistics = {key: {"mean": torch.full(s, 0.1), "std": torch.full(s, 0.5)} for key, s in shapes.items()}
    for part in (get_policy_class(kind)(config), *make_pre_post_processors(config, dataset_stats=statistics)):
        part.save_pretrained(folder)
    return folder


def lerobot_eval(
    checkpoint: Path, folder: Path, *, size: int, episodes: int, steps: int, program: Sequence[str] = ()
) -> dict[str, Any]:
    """Evaluate on LIBERO-Object's first task, and return its eval_info.json.

    `program` stands in for its own.
    """
    words = {
        "policy.path": checkpoint,
        "policy.device": "cpu",
        "env.type": "libero",
        "env.task": "libero_object",
        "env.task_ids": [0],
        "env.observation_height": size,
        "env.observation_width": size,
        "env.episode_length": steps,
        "eval.batch_size": 1,
        "eval.n_episodes": episodes,
        "output_dir": folder / "out",
    }
    command = [*(program or [Path(sys.executable).with_name("lerobot-eval")])]
    command += [f"--{name}={value}" for name, value in words.items()]
    variables = os.environ | libero_home(folder) | {"MUJOCO_GL": "egl"}
    done = subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"lerobot-eval failed:\n{done.stderr[-3000:]}")
    return json.loads((folder / "out" / "eval_info.json").read_text())
