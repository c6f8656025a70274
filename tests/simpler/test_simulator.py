import copy
from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from benchmarks.widowx_loop import expert_script, replay_fast, replay_plain
from tests.simpler.installed import BACKENDS, prepared_suite
from udvla_bench import Episode, evaluate
from udvla_bench.toolkit import ProcessError, run_isolated
from udvla_envs.simpler.tasks import TASKS, training_layout

pytestmark = pytest.mark.parametrize("backend", BACKENDS)

ROTATION_VECTOR = [0.2, -0.25, 0.3]
MOVE = [0.02, -0.03, 0.01]


def test_the_fast_path_equals_the_plain_loop(backend):
    suite = prepared_suite(backend, step_limit=26)
    script = run_isolated(expert_script, suite, timeout_s=400)
    plain = run_isolated(replay_plain, suite, script, timeout_s=400)
    fast = run_isolated(replay_fast, suite, script, 5, timeout_s=400)
    assert len(fast.frames) == 4 * 6
    assert any(plain.successes)
    assert fast.differences(plain) == []


def test_the_expert_solves_each_task_and_the_run_names_its_backend(backend, tmp_path):
    suite = prepared_suite(backend)
    run = evaluate(suite, "expert", episode_ids=[14], workers=1, out=tmp_path / "run")
    assert {record.task: (record.score, record.steps, record.metrics["grasp"]) for record in run.records} == {
        "spoon": (1, 60, 1),
        "carrot": (1, 60, 1),
        "stack": (1, 60, 1),
        "eggplant": (1, 120, 1),
    }
    assert run.header.suite.protocol.settings["backend"] == backend
    assert ("ManiSkill3 port" in run.header.suite.caveats) == (backend == "ms3")


def step_with(simulator, action):
    return simulator.step(np.array(action, dtype=np.float32), observed=True)


def follow_actions(suite):
    simulator = suite.make_simulator(cameras=())
    simulator.reset(Episode(suite.tasks[0], 0, seed=0))
    states = [simulator.observe().state]
    for action in ([*MOVE, 0, 0, 0, -1], [0, 0, 0, *ROTATION_VECTOR, 1]):
        step_with(simulator, action)
        for _ in range(8):
            step_with(simulator, [0] * 6 + action[-1:])
        states.append(simulator.observe().state)
    step_with(simulator, [1e30] * 7)
    return *states, simulator.observe()


def test_actions_are_metres_rotation_vectors_and_openings_in_the_base_frame(backend):
    start, moved, turned, unreachable = run_isolated(follow_actions, prepared_suite(backend), timeout_s=400)
    np.testing.assert_allclose(start[:3], [0.292, -0.006, 0.135], atol=1e-3)
    np.testing.assert_allclose(moved[:3] - start[:3], MOVE, atol=1e-3)
    before, after = Rotation.from_quat([moved[3:7], turned[3:7]], scalar_first=True)
    # Read as Euler angles, this vector would be 0.06 off.
    np.testing.assert_allclose((after * before.inv()).as_rotvec(), ROTATION_VECTOR, atol=0.01)
    assert [start[7], moved[7], turned[7]] == pytest.approx([1, 0, 1], abs=0.02)
    np.testing.assert_allclose(unreachable.state[:3], turned[:3], atol=2e-3)
    assert unreachable.images == {}


def disturbed_training_episodes(suite):
    simulator = suite.make_simulator(cameras=())
    results = {}
    for task in suite.tasks:
        simulator.reset(Episode(task, 3, seed=0))
        evaluated = simulator.backend.scene().source
        simulator.reset(Episode(task, 1000, seed=5, training=True))
        start = simulator.backend.scene()
        for step in range(50):
            action = simulator.expert_action()
            success = step_with(
                simulator, [0.02, -0.02, 0.01, 0, 0, 0, action[6]] if step in (3, 4, 14) else action
            )
        simulator.reset(Episode(task, 3, seed=0))
        results[task.name] = start, success, simulator.backend.scene().source - evaluated
    return results


def test_training_episodes_start_elsewhere_and_the_expert_recovers_from_other_actions(backend):
    results = run_isolated(disturbed_training_episodes, prepared_suite(backend), timeout_s=400)
    for name, (start, success, change_in_evaluated_start) in results.items():
        layout = training_layout(TASKS[name], seed=5)
        base = (0.127, 0.060) if name == "eggplant" else (0.147, 0.028)
        assert np.linalg.norm(base - start.source[:2] - layout.source) < (
            0.04 if name == "eggplant" else 0.005
        )
        assert success, name
        assert np.abs(change_in_evaluated_start).max() < 1e-3


def make_on_gpu(suite, gpu):
    suite.make_simulator(cameras=(), gpu=gpu)


def test_the_renderer_is_asked_for_the_given_gpu(backend):
    suite = copy.copy(prepared_suite(backend))
    suite._device = replace(suite._device, cuda=True)
    with pytest.raises(ProcessError, match="cuda:63"):
        run_isolated(make_on_gpu, suite, 63, timeout_s=400)
