import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest

from tests.libero.support import BOTH_CAMERAS, episode_of, needs_libero, physics_state, prepared
from udvla_bench import Episode, load_run
from udvla_bench.toolkit import run_isolated
from udvla_envs.libero.assets import find_assets
from udvla_envs.libero.task_files import TaskFiles, read_starts

pytestmark = needs_libero


def frames_with_and_without_culling(group, task_id, poses):
    simulator = prepared(group, settle_steps=0).make_simulator(BOTH_CAMERAS)
    simulator.reset(episode_of(group, task_id, 0))
    import mujoco

    scene, cameras, rng = simulator.scene, simulator._cameras, np.random.default_rng(task_id)
    start, pairs = scene.data.qpos[:7].copy(), []
    for _ in range(poses):
        scene.data.qpos[:7] = start + rng.normal(0, 0.3, 7)
        mujoco.mj_forward(scene.model, scene.data)
        cameras.expose()
        for name, frame in cameras.develop().items():
            everything = cameras._draw_pass(cameras._exposures[name], [], [], reflections=True)
            pairs.append((frame, everything[::-1, ::-1]))
    return pairs


def test_leaving_out_unseen_meshes_changes_no_pixel():
    for culled, everything in run_isolated(frames_with_and_without_culling, "libero_goal", 7, 10):
        np.testing.assert_array_equal(culled, everything)


def visit_tasks(task_ids):
    simulator = prepared("libero_90", settle_steps=0).make_simulator(["wrist"])
    visits = []
    for task_id in task_ids:
        simulator.reset(episode_of("libero_90", task_id, 0))
        visits.append((simulator.observe().images["wrist"], psutil.Process().memory_info().rss))
    return visits


def test_changing_tasks_leaves_nothing_behind():
    frames, memory = zip(*run_isolated(visit_tasks, [18, 19] * 3, timeout_s=600), strict=True)
    np.testing.assert_array_equal(frames[0], frames[4])
    assert (frames[0] != frames[1]).any()
    assert memory[5] - memory[1] < 200e6


def training_starts(seeds):
    suite = prepared("libero_spatial", settle_steps=0)
    simulator = suite.make_simulator([])
    np.random.seed(5)
    starts = []
    for seed in seeds:
        simulator.reset(Episode(suite.tasks[4], 1000 + seed, seed, training=True))
        starts.append(physics_state(simulator))
    gl_libraries = [name for name in sys.modules if name.startswith(("OpenGL", "glfw"))]
    return np.array(starts), np.random.random(), gl_libraries, simulator.scene.model.ntex


@pytest.fixture(scope="module")
def trained_blind():
    return run_isolated(training_starts, [0, 1, 2, 0])


def test_training_starts_follow_their_seed_and_resemble_the_evaluated_ones(trained_blind):
    starts = trained_blind[0]
    evaluated = read_starts(TaskFiles().starts(episode_of("libero_spatial", 4, 0).task))
    np.testing.assert_array_equal(starts[0], starts[3])
    assert len(np.unique(starts, axis=0)) == 3
    assert abs(starts[:, None] - evaluated).max(axis=-1).min() > 0.005
    positions = np.s_[1:49]
    assert abs(starts - evaluated.mean(axis=0))[:, positions].max() < 0.15


def test_resets_leave_numpys_global_generator_alone(trained_blind):
    assert trained_blind[1] == np.random.RandomState(5).random()


def test_without_cameras_no_gl_library_or_texture_is_loaded(trained_blind):
    assert trained_blind[2:] == ([], 0)


@pytest.mark.parametrize(("suite", "tasks"), [("libero_object", "7,8"), ("libero_spatial", "1,4")])
def test_expert_succeeds_from_the_command_line_without_prompting_or_touching_home(suite, tasks, tmp_path):
    (home := tmp_path / "home").mkdir()
    variables = {"HOME": str(home), "LIBERO_ASSETS": str(find_assets(None))}
    variables |= dict.fromkeys(["XDG_CACHE_HOME", "XDG_CONFIG_HOME"], str(tmp_path))
    command = [Path(sys.executable).with_name("udvla-bench"), "run", "--suite", suite, "--policy", "expert"]
    command += ["--tasks", tasks, "--episode-ids", "20", "--workers", "1", "--out", tmp_path / "run"]
    subprocess.run(command, env=os.environ | variables, stdin=subprocess.DEVNULL, check=True)
    run = load_run(tmp_path / "run")
    assert [record.score for record in run.records] == [1, 1]
    assert run.header.suite.versions["mujoco"] == "3.3.2"
    assert run.header.suite.caveats == ()
    assert list(home.iterdir()) == []


def frames_redrawn_and_whole(suite, task_id, steps):
    simulator, pairs = suite.make_simulator(["main"]), []
    for episode in range(2):
        simulator.reset(Episode(suite.tasks[task_id], episode, seed=0))
        for step in range(steps):
            simulator.step(simulator.expert_action(), True)
            if step % 12 in (0, 1):
                redrawn = simulator.observe().images["main"]
                simulator._cameras._last.clear()
                pairs.append((redrawn, simulator.observe().images["main"]))
    return np.array(pairs)


def test_redrawing_only_what_moved_changes_no_pixel_while_an_object_is_carried():
    pairs = run_isolated(
        frames_redrawn_and_whole, prepared("libero_object", image_size=128), 0, 90, timeout_s=600
    )
    np.testing.assert_array_equal(pairs[:, 0], pairs[:, 1])
    assert len({frame.tobytes() for frame in pairs[:, 0]}) == len(pairs)
