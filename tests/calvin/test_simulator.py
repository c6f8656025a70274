import sys
from ctypes import c_int, c_uint, c_void_p

import numpy as np
import psutil
import pytest

from tests.calvin.checkouts import ROOT, needs_checkout
from udvla_bench import evaluate, load_suite
from udvla_bench.core.rollout import make_episode
from udvla_bench.toolkit import ProcessError, run_isolated
from udvla_envs.calvin.chains import load_chains
from udvla_envs.calvin.starts import evaluation_start
from udvla_envs.egl import gl_function

pytestmark = needs_checkout

CHAIN = 158
FRAME_STEPS = (0, 25, 50)
GL_DEPTH_COMPONENT, GL_UNSIGNED_SHORT = 0x1902, 0x1403


def prepared(**options):
    suite = load_suite("calvin", options)
    suite.prepare()
    return suite


@pytest.fixture(scope="module")
def egl_suite():
    return prepared()


def begin(suite, simulator, chain):
    simulator.reset(make_episode(suite.tasks[0], chain))
    simulator.begin_subtask(0)


def play_after_other_chains(suite):
    simulator = suite.make_simulator(["main", "wrist"])
    for chain in (3, 4):
        begin(suite, simulator, chain)
        for action in np.random.default_rng(chain).uniform(-1, 0.5, (30, 7)).astype(np.float32):
            simulator.step(action, False)
    begin(suite, simulator, CHAIN)
    actions, states, frames, successes = [], [], [], []
    while len(successes) < 4:
        if len(actions) in FRAME_STEPS:
            frames.append(simulator.observe().images)
        actions.append(simulator.expert_action())
        if simulator.step(actions[-1].copy(), True):
            successes.append(len(actions))
            simulator.begin_subtask(len(successes))
        states.append(simulator.world.env.get_state_obs())
    return actions, (states, frames, successes)


def play_upstream(actions):
    from udvla_envs.calvin.upstream import make_env, make_oracle

    env, oracle = make_env(ROOT, "D", ["static", "gripper"], egl=True), make_oracle(ROOT)
    chain, cameras = load_chains("upstream_1000")[CHAIN], env.cameras
    env.reset(*evaluation_start(chain.condition)[:2])
    env.cameras, start_info = [], env.get_info()
    states, frames, successes = [], [], []
    for step, action in enumerate(actions):
        if step in FRAME_STEPS:
            frames.append({"main": cameras[0].render()[0], "wrist": cameras[1].render()[0]})
        observation, _, _, info = env.step(action)
        states.append({key: observation[key] for key in ("robot_obs", "scene_obs")})
        if oracle.get_task_info_for_set(start_info, info, {chain.tasks[len(successes)]}):
            successes.append(step + 1)
            start_info = info
    return states, frames, successes


def test_a_used_simulator_equals_upstreams_loop_on_a_new_env(egl_suite):
    actions, ours = run_isolated(play_after_other_chains, egl_suite)
    np.testing.assert_equal(ours, run_isolated(play_upstream, actions))


def cropped_and_whole_shadow_maps_differ(suite):
    import pybullet

    simulator = suite.make_simulator(["main"])
    begin(suite, simulator, 0)
    world, differences = simulator.world, []
    read = gl_function("glGetTextureImage", None, c_uint, c_int, c_uint, c_uint, c_int, c_void_p)

    def shadow_map():
        depths = np.empty((4096, 4096), np.uint16)
        read(world._shadows._texture, 0, GL_DEPTH_COMPONENT, GL_UNSIGNED_SHORT, depths.nbytes, depths.ctypes)
        assert depths.min() < depths.max()
        return depths

    for turn in np.pi / 2 * np.arange(4):
        for joint, angle in enumerate([turn, np.pi / 2, 0, 0, 0, np.pi]):  # The arm at full stretch.
            pybullet.resetJointState(world.env.robot.robot_uid, joint, angle)
        for metres in (2.3, 3.5, 0.5, 1):
            place = metres * np.cos(turn), metres * np.sin(turn), 0.1
            pybullet.resetBasePositionAndOrientation(
                world.env.scene.movable_objects[0].uid, place, [0, 0, 0, 1]
            )
            world.images()
            cropped = shadow_map()
            world._draw(world._lenses["main"])
            differences.append((cropped != shadow_map()).any())
    return differences


def test_cropping_the_shadow_map_loses_no_shadow_and_leaves_none_behind(egl_suite):
    assert not any(run_isolated(cropped_and_whole_shadow_maps_differ, egl_suite))


def first_frames_and_memory(suite, count):
    simulator = suite.make_simulator(["wrist"])
    frames, memory_mb = set(), []
    for _ in range(count):
        begin(suite, simulator, 0)
        frames.add(simulator.observe().images["wrist"].tobytes())
        memory_mb.append(psutil.Process().memory_info().rss / 1e6)
    return frames, memory_mb


def test_reloading_under_egl_neither_leaks_nor_changes_frames(egl_suite):
    frames, memory_mb = run_isolated(first_frames_and_memory, egl_suite, 48, timeout_s=600)
    assert len(frames) == 1
    assert max(memory_mb[32:]) - max(memory_mb[16:32]) < 60  # 16 leaked loads are 180 MB


def test_egl_is_placed_on_the_gpu_asked_for(egl_suite, monkeypatch):
    monkeypatch.setattr(egl_suite, "_egl_devices", {0: 0, 1: 31})
    with pytest.raises(ProcessError, match="Invalid render_device choice: 31"):
        run_isolated(egl_suite.make_simulator, ["main"], 1)


def what_a_blind_simulator_loads(suite):
    simulator = suite.make_simulator([])
    begin(suite, simulator, 0)
    libraries = " ".join(each.path for each in psutil.Process().memory_maps())
    return simulator.observe().images, "libEGL" in libraries, {"gym", "cv2", "git"} & set(sys.modules)


def test_no_camera_means_no_renderer_and_stand_ins_do_not_linger(egl_suite):
    assert run_isolated(what_a_blind_simulator_loads, egl_suite) == ({}, False, set())


def test_any_finite_action_is_applied_until_the_step_limit(tmp_path):
    grippers = []

    def extreme(observation):
        grippers.append(observation.state[14])
        return [[3e38 * (observation.step == 3)] * 6 + [(0.0, 0.2, -7.0, 1.0, 1.0)[observation.step]]]

    options = {"step_limit": 5, "renderer": "tiny"}
    run = evaluate("calvin", extreme, episodes=1, suite_options=options, out=tmp_path, progress=False)
    assert grippers == [1, -1, 1, -1, 1]
    assert (run.records[0].score, run.records[0].steps) == (0, 5)
    assert run.header.suite.caveats == ("TinyRenderer images", "5 steps a subtask")
