from functools import cache, partial

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from tests.golden import golden_cases
from tests.simpler.installed import prepared_suite
from tests.simpler.traces import ShuffledTraces, play_trace, world_positions
from udvla_bench import Episode, evaluate
from udvla_bench.toolkit import run_isolated

pytestmark = pytest.mark.golden

TRACES = "*_ep*.npz"
TOLERANCE_M = 0.005


@pytest.fixture(scope="module")
def replayed(tmp_path_factory):
    """The records of one run over all of a backend's traces, by trace."""

    @cache
    def replay(folder, workers):
        options = prepared_suite(folder.name).options
        run = evaluate(
            ShuffledTraces(options, sorted(folder.glob(TRACES)), seed=workers),
            lambda observation: play_trace(folder, observation),
            workers=workers,
            out=tmp_path_factory.mktemp("traces") / "run",
        )
        return {record.task: record for record in run.records}

    return replay


@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.parametrize("path", golden_cases(f"simpler/ms?/{TRACES}"))
def test_a_trace_replays_in_any_order(replayed, path, workers):
    record, trace = replayed(path.parent, workers)[path.stem], np.load(path)
    metrics, success = record.metrics, trace["success"]
    assert record.steps == len(success)
    assert record.score == success[-1]
    assert metrics["any_success"] == success.any()
    assert metrics["grasp"] == trace["ever_grasped"][-1]
    if success.any():
        assert metrics["first_success_step"] == pytest.approx(success.argmax() + 1, abs=2)
    assert metrics["success_mismatches"] <= 2
    assert metrics["holding_mismatches"] <= 2
    assert metrics["position_error"] < TOLERANCE_M
    assert metrics["frame_error"] < 1
    assert metrics["same_instruction"]


def starting_scenes(suite, names):
    simulator = suite.make_simulator(cameras=())

    def start(task, episode_id):
        simulator.reset(Episode(task, episode_id, seed=episode_id))
        return simulator.backend.scene()

    return {
        task.name: [start(task, episode_id) for episode_id in range(task.episodes)]
        for task in suite.tasks
        if task.name in names
    }


def distances(task, scenes, expected, name):
    positions = [world_positions(task, scene)[name] for scene in scenes]
    return np.linalg.norm(positions - expected[f"{task}_{name}"][:, :3], axis=1)


@pytest.mark.parametrize("path", golden_cases("simpler/ms?/initial_states.npz"))
def test_every_episode_starts_where_the_simulator_starts_it(path):
    suite, expected = prepared_suite(path.parent.name), np.load(path)
    starts = run_isolated(starting_scenes, suite, [task.name for task in suite.tasks], timeout_s=800)
    for task, scenes in starts.items():
        for name in ("source_pose", "target_pose", "tcp_pose"):
            assert distances(task, scenes, expected, name).max() < TOLERANCE_M, (task, name)
        np.testing.assert_allclose([scene.joints for scene in scenes], expected[f"{task}_qpos"], atol=1e-5)
        assert turns_degrees(task, scenes, expected).max() < 5, task


@pytest.mark.parametrize("path", golden_cases("simpler/ms2/initial_states.npz"))
def test_the_port_can_start_the_eggplant_where_the_original_does(path):
    suite, expected = prepared_suite("ms3", eggplant_layouts="ms2"), np.load(path)
    scenes = run_isolated(starting_scenes, suite, ["eggplant"], timeout_s=800)["eggplant"]
    # In the other episodes it rolls away on one of the two.
    near = distances("eggplant", scenes, expected, "source_pose") < 0.01
    assert np.sum(near & (turns_degrees("eggplant", scenes, expected) < 15)) >= 12


def turns_degrees(task, scenes, expected):
    """How far each source is turned from its expected orientation."""
    as_rotation = partial(Rotation.from_quat, scalar_first=True)
    found = Rotation.from_euler("z", np.pi) * as_rotation([scene.source[3:] for scene in scenes])
    return np.degrees((found * as_rotation(expected[f"{task}_source_pose"][:, 3:]).inv()).magnitude())
