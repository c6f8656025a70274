"""Our loop against LIBERO's own, bit for bit. The latter runs in a process that uses none of our set-up."""

import os

import numpy as np
import pytest

from tests.libero.support import BOTH_CAMERAS, axis_angle, episode_of, needs_libero, physics_state
from udvla_bench import load_suite
from udvla_bench.toolkit import run_isolated
from udvla_envs.libero.assets import find_assets
from udvla_envs.libero.task_files import TaskFiles

pytestmark = needs_libero


def plain_loop(folder, backend, options, episode, actions):
    (folder / "config.yaml").touch()
    os.environ.update(LIBERO_CONFIG_PATH=str(folder), MUJOCO_GL=backend, PYOPENGL_PLATFORM=backend)
    import libero.libero
    import torch
    from libero.libero.envs import OffScreenRenderEnv

    libero.libero._assets_path_cache = str(find_assets(None))
    size = options.image_size
    env = OffScreenRenderEnv(
        bddl_file_name=str(TaskFiles().definition(episode.task)), camera_heights=size, camera_widths=size
    )
    env.seed(options.env_seed)
    for _ in range(episode.id + 1):
        env.reset()
    sensed = env.set_init_state(torch.load(TaskFiles().starts(episode.task), weights_only=False)[episode.id])
    for _ in range(options.settle_steps):
        sensed = env.step([0] * 6 + [-1 if options.settle_gripper == "open" else 0])[0]
    rows = [(env.get_sim_state(), None, sensed)]
    for action in actions:
        sensed, _, success, _ = env.step(action.tolist())
        rows.append((env.get_sim_state(), success, sensed))
    return rows


def our_loop(suite, episode, actions, observed_steps):
    """With both cameras and with none, each after another episode has left its marks."""
    results = []
    for cameras in (BOTH_CAMERAS, ()):
        simulator = suite.make_simulator(cameras)
        simulator.reset(episode_of(episode.task.group, episode.task.id, 7))
        for action in actions[::-1]:
            simulator.step(action, False)
        np.random.seed(123)
        simulator.reset(episode)
        rows = [(physics_state(simulator), None, simulator.observe())]
        for step, action in enumerate(actions, start=1):
            success = simulator.step(action, step in observed_steps)
            view = simulator.observe() if step in observed_steps else None
            rows.append((physics_state(simulator), success, view))
        results.append(rows)
    return results


def reach_down(steps):
    """Out of range at times, with a gripper command that changes, and ending among the objects."""
    actions = np.random.default_rng(0).normal(0, 0.6, (steps, 7)) + np.array([0.5, 0, -1.5, 0, 0, 0, 0])
    actions[::5, 3:] = 0
    return actions.astype(np.float32)


@pytest.mark.parametrize(
    ("group", "task_id", "episode_id", "steps", "options"),
    [
        pytest.param("libero_10", 8, 1, 28, {}, id="lit-stove-with-joint-sampler"),
        pytest.param(
            "libero_90",
            24,
            0,
            3,
            {
                "env_seed": 7,
                "settle_steps": 2,
                "settle_gripper": "hold",
                "image_size": 128,
                "renderer": "osmesa",
            },
            id="other-protocol",
        ),
    ],
)
def test_fast_path_equals_the_plain_loop(group, task_id, episode_id, steps, options, tmp_path):
    suite = load_suite(group, options)
    backend = suite.prepare().renderer.partition(":")[0]
    episode, actions = episode_of(group, task_id, episode_id), reach_down(steps)
    observed_steps = {1, 2, *range(10, steps, 10), steps}

    plain = run_isolated(plain_loop, tmp_path, backend, suite.options, episode, actions, timeout_s=600)
    seeing, blind = run_isolated(our_loop, suite, episode, actions, observed_steps, timeout_s=600)

    for ours in (seeing, blind):
        np.testing.assert_array_equal([row[0] for row in ours], [row[0] for row in plain])
        assert [row[1] for row in ours] == [row[1] for row in plain]
    for step in {0} | observed_steps:
        sensed, view = plain[step][2], seeing[step][2]
        np.testing.assert_array_equal(view.images["main"], sensed["agentview_image"][::-1, ::-1])
        np.testing.assert_array_equal(view.images["wrist"], sensed["robot0_eye_in_hand_image"][::-1, ::-1])
        rotation = axis_angle(sensed["robot0_eef_quat"])
        state = [*sensed["robot0_eef_pos"], *rotation, *sensed["robot0_gripper_qpos"]]
        np.testing.assert_allclose(view.state, state, rtol=0, atol=1e-12)
        np.testing.assert_array_equal(blind[step][2].state, view.state)
        assert blind[step][2].images == {}
