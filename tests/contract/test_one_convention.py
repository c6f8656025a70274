"""A policy in its own convention, and `verify`, on each real simulator."""

import runpy
from pathlib import Path

import numpy as np
import pytest

from udvla_bench import Simulators, UsageError, evaluate
from udvla_bench.running.replaying import verify_run
from udvla_bench.toolkit import convert

EXAMPLE = Path(__file__).parents[2] / "examples/own_convention.py"
OWN = runpy.run_path(str(EXAMPLE))["act"].needs
FEW = {
    "tabletop": {"episodes": 20},
    "calvin": {"episodes": 3},
    "libero_object": {"tasks": [0], "episodes": 2},
    "simpler_widowx": {"tasks": ["spoon"], "episodes": 2},
}


@pytest.fixture(scope="module", params=FEW)
def simulators(request):
    with Simulators(request.param, workers=1) as running:
        try:
            _ = running.installation
        except UsageError as error:
            pytest.skip(str(error))
        yield running


def play(simulators, policy, out, **changes):
    return evaluate(simulators, policy, out=out, progress=False, **FEW[simulators.choice.name] | changes)


def test_the_example_lowers_the_hand_and_closes_it(simulators, tmp_path):
    assert len(EXAMPLE.read_text().splitlines()) <= 25
    run = play(simulators, f"{EXAMPLE}:act", tmp_path, episodes=1)
    rollout, protocol = run.rollout(run.records[0]), simulators.suite.protocol
    start, lowered = convert(rollout.states[:2], protocol.state_parts, OWN.state)
    # LIBERO's controller covers only a quarter of each commanded move.
    assert 0.008 < start[2] - lowered[2] < 0.06
    assert np.abs(start[:2] - lowered[:2]).max() < 0.01 and lowered[-1] > 0.8
    assert rollout.actions[-1, -1] == protocol.action.parts[-1].closed


def test_the_expert_scores_the_same_through_that_convention_and_verifies(simulators, tmp_path):
    def relay(observation):
        return observation.expert_action

    relay.needs = type(OWN)(cameras=(), expert=True, action=OWN.action, state=OWN.state)
    native, converted = play(simulators, "expert", tmp_path / "a"), play(simulators, relay, tmp_path / "b")
    assert [record.score for record in converted.records] == [record.score for record in native.records]
    assert converted.score > 0.7 * native.scale.full
    verification = verify_run(converted.folder, workers=1, progress=False)
    assert (verification.faults, verification.confirmed) == ({}, len(native.records))
