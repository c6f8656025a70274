"""`check` on sound policies, on each kind of planted mistake, and on a policy that knows nothing."""

import shlex

import numpy as np
import pytest

from tests.harness.support import cli, run
from udvla_bench import Part, Simulators, UsageError, open_demonstrations, render_report
from udvla_bench.core.plugins import PolicyRequest
from udvla_bench.running.wiring.agreement import PartComparison
from udvla_bench.running.wiring.checking import MOMENTS, check_wiring
from udvla_bench.running.wiring.moments import record_expert
from udvla_bench.toolkit import convert

SUITES = ["tabletop", "calvin", "libero_object"]
PLANTED = {
    "inverted gripper": ("actions,part=gripper,scale=-1", {"part": "gripper"}),
    "33 times too large": ("actions,part=position,scale=33", {"part": "position", "axes": None}),
    "in metres": ("actions,part=position,scale=0.02", {"part": "position", "axes": None}),
    "an axis's sign": ("actions,part=position,axes=+0+1-2", {"axes": "+0+1-2"}),
    "exchanged axes": ("actions,part=position,axes=+1+0+2", {"axes": "+1+0+2"}),
    "turned images": ("images,turn=180", {"turn": 180}),
    "upside-down images": ("images,flip=vertical", {"flip": "vertical"}),
    "mirrored images": ("images,flip=horizontal", {"flip": "horizontal"}),
    "swapped cameras": ("images,swap=true", {"swap": True}),
    "BGR": ("images,bgr=true", {"bgr": True}),
}


@pytest.fixture(scope="module", params=SUITES)
def check(request, tmp_path_factory):
    """The expert is recorded once for each suite."""
    folder = tmp_path_factory.mktemp("moments")
    with Simulators(request.param, workers=1) as simulators:
        try:
            record_expert(simulators, MOMENTS, folder)
        except UsageError as error:
            pytest.skip(str(error))

        def checking(policy, *wrappers):
            checkpoint = "nano" if policy == "udvla" else None
            return check_wiring(simulators, PolicyRequest(policy, checkpoint, {}, wrappers), folder)

        assert len(open_demonstrations(folder))
        yield checking


@pytest.mark.parametrize("policy", ["expert", "udvla"])
def test_sound_policies_pass(check, policy):
    report = check(policy)
    print([round(each.agreement(), 2) for each in report.as_given.judged])
    assert (report.mends, report.is_too_weak) == ([], False)


def test_a_policy_that_knows_nothing_is_too_weak_to_judge(check):
    report = check("random")
    assert (report.mends, report.is_too_weak) == ([], True)


def test_at_least_nine_of_ten_planted_mistakes_are_named(check):
    missed = {}
    for kind, (wrapper, expected) in PLANTED.items():
        mends = [mend.model_dump() for mend in check("udvla", wrapper).mends]
        if not (len(mends) == 1 and expected.items() <= mends[0].items()):
            missed[kind] = mends
    print(missed)
    assert len(missed) <= 1


def test_the_command_names_a_wrapper_that_mends_the_mistake(tmp_path):
    (tmp_path / "mine.py").write_text(
        "from udvla_bench import Needs\n"
        "def act(seen): return [*seen.expert_action[:6], float(seen.expert_action[6] < 0)]\n"
        "act.needs = Needs(expert=True)\n"
    )
    command = ["check", "--suite", "tabletop", "--policy", "mine.py:act", "--moments", 32]
    found = cli(*command, cwd=tmp_path)
    assert found.returncode == 1 and "the sense of the gripper" in found.stdout
    assert (tmp_path / "runs/check.png").read_bytes()[1:4] == b"PNG"
    mended = cli(*command, *shlex.split(found.stdout.rpartition("Mend it with:")[2]), cwd=tmp_path)
    assert mended.returncode == 0 and "No wiring mistake" in mended.stdout


def test_a_rotation_in_another_format_is_named():
    euler, vector = Part.rotation("euler"), Part.rotation("rotation_vector")
    downward = np.random.default_rng(0).normal([np.pi, 0, np.pi / 2], [0.1, 0.1, 0.5], (48, 3))
    assert (
        PartComparison(euler, convert(downward, [euler], [vector]), downward, 6.3).mend.format
        == vector.format
    )


def test_an_ordinary_run_reports_wild_actions_and_a_still_gripper(tmp_path):
    wild = run(tmp_path / "wild", lambda _: np.full((48, 7), 33), "tabletop", episodes=1)
    assert "100% of the actions lay far outside" in render_report([wild])
    assert "the gripper never moved" in render_report([wild])
    assert "udvla-bench check" not in render_report(
        [run(tmp_path / "sound", "expert", "tabletop", episodes=2)]
    )
