import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from tests.harness.support import run
from tests.harness.toys import DOT, HERE
from udvla_bench import Needs, Part, UsageError, load_policy, load_suite
from udvla_bench.toolkit import convert, holding_still

FORMATS = ["euler", "rotation_vector", "quaternion_wxyz", "quaternion_xyzw", "6d"]
METRES = [Part.position(), Part.rotation("rotation_vector"), Part.gripper(closed=0, open=1)]
units = st.sampled_from([1, 0.001, 0.02, np.pi / 180, 3])
conventions = st.tuples(
    st.builds(Part.position, unit=units),
    st.builds(Part.rotation, st.sampled_from(FORMATS), unit=units),
    st.sampled_from([(1, -1), (-1, 1), (0, 0.08)]).map(
        lambda ends: Part.gripper(closed=ends[0], open=ends[1])
    ),
).flatmap(st.permutations)
quick = settings(max_examples=60, deadline=None, derandomize=True, database=None)


def poses(seed):
    rng = np.random.default_rng(seed)
    return np.hstack([rng.normal(size=(5, 3)), Rotation.random(5, rng).as_rotvec(), rng.random((5, 1))])


@quick
@given(conventions, conventions, st.integers(0, 999))
def test_any_route_through_other_conventions_comes_back(first, second, seed):
    there = convert(convert(poses(seed), METRES, first), first, second)
    np.testing.assert_allclose(convert(there, second, METRES), poses(seed), atol=1e-7)


@quick
@given(conventions, st.integers(0, 999))
def test_a_convention_converts_to_itself_exactly(convention, seed):
    values = convert(poses(seed), METRES, convention)
    assert np.array_equal(convert(values, convention, convention), values)


@pytest.mark.parametrize(
    ("part", "expected"),
    [
        (Part.rotation("rotation_vector"), np.full(3, 2 * np.pi / 3 / 3**0.5)),
        (Part.rotation("quaternion_wxyz"), [0.5] * 4),
        (Part.rotation("6d"), [0, 1, 0, 0, 0, 1]),
        (Part.rotation("euler", unit=np.pi / 180), [90, 0, 90]),
    ],
)
def test_a_quarter_roll_and_then_a_quarter_yaw(part, expected):
    assert convert([np.pi / 2, 0, np.pi / 2], [Part.rotation("euler")], [part]) == pytest.approx(expected)


def test_a_threshold_makes_the_gripper_all_or_nothing():
    own, suite = Part.gripper(closed=0, open=1, threshold=0.5), Part.gripper(closed=1, open=-1)
    assert convert([[0.4], [0.6]], [own], [suite]).tolist() == [[1], [-1]]


def test_holding_still_keeps_targets_and_grippers():
    parts = [Part.position(), Part.rotation("quaternion_xyzw", relative=True), Part.gripper(closed=0, open=1)]
    assert holding_still(parts, np.full(8, 0.5)).tolist() == [0.5] * 3 + [0, 0, 0, 1, 0.5]


DELTAS = [Part.position(relative=True), Part.rotation("euler", relative=True), METRES[2]]


@pytest.mark.parametrize(
    ("suite", "needs", "message"),
    [
        ("libero_goal", {"action": METRES}, "a change on one side and a target on the other"),
        ("libero_goal", {"action": [Part.position(relative=True, frame="tool"), *DELTAS[1:]]}, "tool frame"),
        ("libero_goal", {"action": DELTAS[:2]}, "there is no gripper"),
        ("libero_goal", {"action": [*DELTAS, Part.other("base", 2)]}, "no part described as base"),
        ("libero_goal", {"state": [Part.other("joints", 7)]}, "there is no joints"),
        ("libero_goal", {"state": [Part.rotation("yaw")]}, "lose its roll and pitch"),
        (DOT, {"action": DELTAS}, "no part described as"),
    ],
)
def test_what_cannot_be_converted_is_refused(suite, needs, message):
    def policy(observation): ...

    policy.needs = Needs(**needs)
    with pytest.raises(UsageError, match=message):
        load_policy(policy, load_suite(suite).protocol)


def test_two_arms_are_converted_each_by_its_own_parts(tmp_path):
    def reach(observation):
        return [*observation.state, -1, -1]

    arms = ("right", "left")
    reach.needs = Needs(
        state=[Part.position(arm=arm) for arm in arms],
        action=[Part.position(relative=True, arm=arm) for arm in arms]
        + [Part.gripper(closed=-1, open=1, arm=arm) for arm in arms],
    )
    assert run(tmp_path, reach, f"{HERE}:TwoArms").score == 100
