import numpy as np
import pytest

from tests.harness.support import cli, run
from tests.harness.toys import DOT
from udvla_bench import Observation, Options, SuiteWrapper, UsageError, load_policy, load_run, load_suite
from udvla_bench.running.replaying import verify_run


def watched(tmp_path, *wrappers, chunk=4):
    """What a policy that stands still is shown in one episode."""
    seen = []

    def still(observation):
        seen.append(observation)
        return np.zeros((chunk, 2))

    run(tmp_path, still, DOT, episodes=1, policy_wrappers=wrappers)
    return seen


def steps_of(views):
    return [int(view.images["main"][0, 0, 0]) for view in views]


def test_execute_asks_again_after_the_first_actions(tmp_path):
    assert [each.step for each in watched(tmp_path, "execute,first=3")] == [0, 3, 6, 9]


@pytest.mark.parametrize(
    ("wrapper", "expected"),
    [("history,frames=2", [[0, 0], [0, 0], [0, 4]]), ("history,frames=2,stride=3", [[0, 0], [0, 1], [2, 5]])],
)
def test_history_holds_earlier_calls_or_earlier_steps(tmp_path, wrapper, expected):
    assert [steps_of(each.history) for each in watched(tmp_path, wrapper)] == expected


def test_resize_crops_around_the_centre_or_pads():
    frame, seen = np.zeros((8, 12, 3), np.uint8), []
    frame[2:6, 3:9] = 200

    def look(observation):
        seen.append(observation.images["main"])
        return [0, 0]

    for wrapper in ("resize,size=6,crop=0.25", "resize,size=12,pad=true"):
        policy = load_policy(look, load_suite(DOT).protocol, wrappers=[wrapper])
        policy.act([Observation({"main": frame}, "", np.zeros(2))])
    assert np.array_equal(seen[0], np.full((6, 6, 3), 200))
    assert np.array_equal(seen[1], np.pad(frame, [(2, 2), (0, 0), (0, 0)]))


def test_ensembling_averages_within_an_episode_and_subtask_only():
    def count(observation):
        return np.full((3, 2), observation.step)

    policy = load_policy(count, load_suite(DOT).protocol, wrappers=["ensemble,decay=0"])

    def action(step, **place):
        return policy.act([Observation({}, "", np.zeros(2), step, **place)])[0].actions[0][0]

    assert [action(step) for step in range(4)] == [0, 0.5, 1, 2]
    assert (action(4, rollout=1), action(4, subtask=1)) == (4, 4)


class Backwards(SuiteWrapper[Options]):
    def instruction(self, subtask, episode):
        return subtask.instruction[::-1]

    def action(self, action, episode, step):
        return -action


def test_a_suite_wrapper_changes_the_episode_and_marks_the_run(tmp_path):
    def retreat(observation):
        return -observation.state * (observation.instruction == "tod eht ot og")

    wrapped = run(tmp_path, retreat, DOT, episodes=5, suite_wrappers=[Backwards])
    assert (wrapped.score, wrapped.header.suite.caveats) == (100, ("suite changed by Backwards",))
    with pytest.raises(UsageError, match="--suite-wrapper"):
        verify_run(tmp_path, suite=DOT)
    assert verify_run(tmp_path, suite=DOT, suite_wrappers=[Backwards], workers=1).confirmed == 5


def test_wrappers_are_recorded_and_tell_runs_apart(tmp_path):
    command = ["run", "--suite", DOT, "--policy", "random", "--episodes", 1, "--out", tmp_path]
    assert "random + execute,first=2" in cli(*command, "--policy-wrapper", "execute,first=2").stdout
    assert load_run(tmp_path).header.policy.wrappers[0].options == {"first": 2}
    assert "policy.wrappers" in cli(*command, "--policy-wrapper", "execute,first=3").stderr
