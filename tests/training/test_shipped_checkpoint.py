import re

import numpy as np
import pytest
import tomli
from safetensors.numpy import load_file

from udvla_bench import Episode, Observation, UsageError, evaluate, load_policy, load_suite
from udvla_policies.udvla.checkpoint import NANO_FOLDER
from udvla_policies.udvla.metadata import read_metadata
from udvla_policies.udvla.training.recipe import Recipe

RECIPES = {"tabletop": "nano", "calvin": "calvin-nano", "libero_object": "libero-object-nano"}


@pytest.mark.parametrize("suite", RECIPES)
def test_each_is_under_5_mb_and_comes_from_its_recipe_file(suite, request):
    folder = NANO_FOLDER / suite
    assert sum(path.stat().st_size for path in folder.rglob("*") if path.is_file()) < 5_000_000
    recipe = tomli.loads((request.config.rootpath / f"studies/recipes/{RECIPES[suite]}.toml").read_text())
    del recipe["data"]
    assert Recipe.model_validate(recipe).model_dump(mode="json") == read_metadata(folder).training["recipe"]


@pytest.mark.parametrize("suite", RECIPES)
def test_each_says_that_it_is_small_and_how_small(suite):
    info = load_policy("udvla", load_suite(suite).protocol, checkpoint="nano").info
    weights = load_file(NANO_FOLDER / suite / "model.safetensors")
    (millions,) = re.fullmatch(r"small model: ([\d.]+) M parameters", info.caveats[0]).groups()
    assert float(millions) == pytest.approx(sum(weight.size for weight in weights.values()) / 1e6, rel=0.2)
    assert info.checkpoint == "nano"


@pytest.mark.parametrize("suite", ["libero", "libero_goal", "simpler_widowx"])
def test_no_other_suite_gets_one_in_its_place(suite):
    with pytest.raises(UsageError, match="nano models for calvin, libero_object, tabletop only"):
        load_policy("udvla", load_suite(suite).protocol, checkpoint="nano")


def test_the_ablations_vary_the_shipped_tabletop_recipe(request):
    recipe, study = (
        tomli.loads((request.config.rootpath / "studies" / name).read_text())
        for name in ("recipes/nano.toml", "nano.toml")
    )
    assert recipe.pop("data") == study["data"]
    assert recipe == study["recipe"]


def test_it_is_the_default_and_averages_at_least_four(tmp_path):
    run = evaluate("tabletop", "udvla", episodes=40, workers=2, out=tmp_path / "run", progress=False)
    assert run.episodes["score"].mean() >= 4.0


def test_its_predicted_frames_are_nearer_the_future_than_the_present_is():
    suite = load_suite("tabletop")
    simulator, policy = suite.make_simulator(["wrist"]), load_policy("udvla", suite.protocol)
    errors = []
    for chain in range(40):
        simulator.reset(Episode(suite.tasks[0], chain, seed=0))
        instruction = simulator.begin_subtask(0).instruction
        for _ in range(4):
            view = simulator.observe()
            (chunk,) = policy.act([Observation(view.images, instruction, view.state, wants_prediction=True)])
            for action in np.float32(chunk.actions):
                simulator.step(action, observed=True)
            future = simulator.observe().images["wrist"].astype(float)
            # The gauges, which are easy to predict, are left out.
            errors.append([np.mean((x["wrist"] - future)[:24] ** 2) for x in (chunk.predicted, view.images)])
    predicted, present = np.mean(errors, axis=0)
    print(f"mean square error: predicted {predicted:.0f}, present {present:.0f}")
    assert predicted < present
