import numpy as np
import tomli

from udvla_bench import Episode, Observation, evaluate, load_policy, load_suite
from udvla_policies.udvla.checkpoint import NANO_FOLDER
from udvla_policies.udvla.description import read_description
from udvla_policies.udvla.training.recipe import Recipe


def test_it_is_under_3_mb():
    assert sum(path.stat().st_size for path in NANO_FOLDER.rglob("*") if path.is_file()) < 3_000_000


def test_the_recipe_file_and_the_study_hold_its_recipe(request):
    recipe, study = (
        tomli.loads((request.config.rootpath / "studies" / name).read_text())
        for name in ("recipes/nano.toml", "nano.toml")
    )
    assert recipe.pop("data") == study["data"]
    assert recipe == study["recipe"]
    assert (
        Recipe.model_validate(recipe).model_dump(mode="json")
        == read_description(NANO_FOLDER).training["recipe"]
    )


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
