import json
import os
import socket
import subprocess
import sys
import time

import pytest
import tomli

from tests.training.small import RECIPE, largest_difference, train, trainer, weights
from udvla_bench import UsageError
from udvla_bench.running.resources import Resources
from udvla_bench.running.settings import Placement, Reuse
from udvla_bench.studies.file import Study, read_study
from udvla_bench.studies.runner import StudyRunner
from udvla_bench.studies.training import StudyTraining
from udvla_policies.udvla.metadata import read_metadata
from udvla_policies.udvla.training.command import train as train_command
from udvla_policies.udvla.training.loop import Loop
from udvla_policies.udvla.training.recipe import Recipe

ADAMW = {"kind": "adamw", "rate": 0.006, "warmup_steps": 2}


def write_recipe(folder, **changes):
    def toml(value):
        if isinstance(value, dict):
            return "{" + ", ".join(f"{key} = {toml(item)}" for key, item in value.items()) + "}"
        return json.dumps(value)

    path = folder / "recipe.toml"
    path.write_text("".join(f"{key} = {toml(value)}\n" for key, value in (RECIPE | changes).items()))
    return path


def launch(recipe, data, out, processes=1):
    """Start `udvla-bench train` as `accelerate launch` would."""
    command = [sys.executable, "-c", "from udvla_bench.cli.app import main; main()", "train", recipe]
    with socket.create_server(("127.0.0.1", 0)) as probe:
        group = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": probe.getsockname()[1], "WORLD_SIZE": processes}
    children = []
    for rank in range(processes):
        variables = group | {"RANK": rank, "LOCAL_RANK": rank, "GLOO_SOCKET_IFNAME": socket.if_indextoname(1)}
        environment = {name: str(value) for name, value in variables.items() if processes > 1}
        environment |= {"OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}
        children.append(
            subprocess.Popen([*command, "--data", data, "--out", out], env=os.environ | environment)
        )
    return children


def finish(children):
    try:
        assert [child.wait(timeout=400) for child in children] == [0] * len(children)
    finally:
        for child in children:
            child.kill()


def kill_once_saved(children, out):
    while not any(out.glob("resume/*/latest.json")):
        assert all(child.poll() is None for child in children)
        time.sleep(0.005)
    for child in children:
        child.kill()
        child.wait()
    assert not (out / "udvla.json").exists()


def test_two_processes_train_as_one(data, tmp_path):
    finish(launch(write_recipe(tmp_path, hardware={"micro_batch": 3}), data, tmp_path / "two", processes=2))
    assert largest_difference(weights(tmp_path / "two"), train(data, tmp_path / "one")) < 1e-4


def test_a_killed_training_resumes_to_the_same_weights(data, tmp_path, monkeypatch):
    changes = {
        "steps": 60,
        "optimizer": RECIPE["optimizer"] | {"dropout": 0.1},
        "hardware": {"save_every": 5},
    }
    whole = train(data, tmp_path / "whole", **changes)
    kill_once_saved(launch(write_recipe(tmp_path, **changes), data, tmp_path / "cut"), tmp_path / "cut")
    assert trainer(data, tmp_path / "cut", seed=1, **changes).holds_other_work()

    steps, take_step = [], Loop._step
    monkeypatch.setattr(
        Loop, "_step", lambda loop, step, *batch: steps.append(step) or take_step(loop, step, *batch)
    )
    assert largest_difference(train(data, tmp_path / "cut", **changes), whole) == 0
    assert steps[0] >= 5
    assert (tmp_path / "cut/loss.csv").read_text() == (tmp_path / "whole/loss.csv").read_text()
    assert not (tmp_path / "cut/resume").exists()


def test_two_fsdp_shards_resume_and_train_as_one(data, tmp_path):
    changes = {"steps": 20, "optimizer": ADAMW}
    recipe = write_recipe(tmp_path, **changes, hardware={"fsdp": True, "save_every": 3})
    kill_once_saved(launch(recipe, data, tmp_path / "two", processes=2), tmp_path / "two")
    with pytest.raises(UsageError, match="2 FSDP shards"):
        train(data, tmp_path / "two", **changes)
    finish(launch(recipe, data, tmp_path / "two", processes=2))
    assert largest_difference(weights(tmp_path / "two"), train(data, tmp_path / "one", **changes)) < 1e-3


def test_one_command_collects_and_trains_then_protects_its_work(tmp_path):
    recipe = write_recipe(tmp_path, data={"suite": "tabletop", "episodes": 2, "cameras": ["wrist"]})
    recipe.write_text(recipe.read_text().replace("\n", "\r\n"), encoding="utf-8-sig")
    out = tmp_path / "new folder/out"
    train_command(recipe, out)
    written = (out / "model.safetensors").stat().st_mtime_ns
    train_command(recipe, out)
    with pytest.raises(UsageError, match="--replace"):
        train_command(recipe, out, changes=["mask=causal"])
    assert (out / "model.safetensors").stat().st_mtime_ns == written
    train_command(recipe, out, changes=["mask=causal", "model.layers=1"], replace=True)
    assert json.loads((out / "config.json").read_text())["num_hidden_layers"] == 1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("stpes=3", "Did you mean 'steps'"),
        ("model.hedas=3", "model: Unknown key 'hedas'. Did you mean 'heads'"),
        ("model.layers=1000000", "256"),
        ("steps.count=3", "not a table"),
        ("mask=open", "hybrid"),
        ("objective=next_token", "causal"),
        ("optimizer.rate=nan", "finite"),
        ("hardware.fsdp=true", "Muon"),
        ("images.patch=7", "whole number of patches"),
        ("images.cameras.main=[32,32]", "recorded camera 'main'"),
        ("optimizer.rate=1e30", "diverged"),
    ],
)
def test_bad_recipes_are_refused_with_the_cause(data, tmp_path, change, message):
    with pytest.raises(UsageError, match=message):
        train_command(write_recipe(tmp_path), tmp_path / "out", data, changes=[change])


def test_a_folder_of_other_files_is_left_alone(data, tmp_path):
    with pytest.raises(UsageError, match="new or empty folder"):
        train_command(write_recipe(tmp_path), tmp_path, data, replace=True)
    assert [path.name for path in tmp_path.iterdir()] == ["recipe.toml"]


def test_the_recipes_and_studies_in_the_repository_are_valid(request, tmp_path):
    studies = request.config.rootpath / "studies"
    for path in set(studies.glob("*.toml")) - {studies / "paper-tables.toml"}:
        StudyRunner(read_study(path), tmp_path, Resources(Placement()), Reuse())
    recipes = [tomli.loads(path.read_text()) for path in studies.glob("recipes/*.toml")]
    assert recipes
    for fields in recipes:
        Recipe.model_validate({name: value for name, value in fields.items() if name != "data"})


def test_a_study_trains_each_variant_once_from_its_seeds_pretraining(data, tmp_path):
    plan = {
        "seeds": [0, 1],
        "suites": ["tabletop"],
        "data": str(data),
        "pretraining": RECIPE | {"stage": 1},
        "recipe": {"start": {"checkpoint": "{pretrained}"}, "steps": 2, "batch": 4},
        "variants": {"plain": {}},
        "policies": [
            {"label": "plain", "variant": "plain"},
            {"label": "curve", "variant": "plain", "seeds": [1], "grid": {"recipe.steps": [2, 3]}},
        ],
    }
    study = Study.model_validate(plan)
    StudyTraining(study, tmp_path).run(resume_anyway=False)
    trained = {path.name: read_metadata(path).training for path in tmp_path.glob("checkpoints/*-seed?")}
    longer = f"{study.policies[-1].trained_name}-seed1"
    assert set(trained) == {"pretrained-seed0", "pretrained-seed1", "plain-seed0", "plain-seed1", longer}
    for name, steps in (("plain-seed0", 2), ("plain-seed1", 2), (longer, 3)):
        recipe = trained[name]["recipe"]
        assert recipe["steps"] == steps
        assert recipe["start"]["checkpoint"].endswith(f"pretrained-seed{name[-1]}")


def test_intermediate_checkpoints_are_kept_and_change_no_weight(data, tmp_path):
    plain = train(data, tmp_path / "run")
    assert not trainer(data, tmp_path / "run", hardware={"keep_every": 4}).is_current()
    assert largest_difference(train(data, tmp_path / "run", hardware={"keep_every": 4}), plain) == 0
    early, last = (weights(tmp_path / f"run/steps/step-{step}") for step in (4, 6))
    assert largest_difference(last, plain) == 0 < largest_difference(early, plain)
    train(data, tmp_path / "run", steps=5, hardware={"keep_every": 5})
    assert [path.name for path in tmp_path.glob("run/steps/*")] == ["step-5"], "none of the replaced training"
