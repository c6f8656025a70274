import importlib.util

import numpy as np
import pytest

from udvla_bench import Episode, load_suite

needs_libero = pytest.mark.skipif(
    importlib.util.find_spec("libero") is None, reason="LIBERO is not installed (see docs/libero.md)"
)
BOTH_CAMERAS = ("main", "wrist")


def prepared(name, **options):
    suite = load_suite(name, options)
    suite.prepare()
    return suite


def episode_of(group, task_id, episode_id):
    return Episode(load_suite(group).tasks[task_id], episode_id, seed=0)


def physics_state(simulator):
    data = simulator.scene.data
    return np.concatenate([[data.time], data.qpos, data.qvel])


def fixture_poses(simulator, names):
    bodies = [simulator.scene.model.body(f"{name}_main") for name in names]
    return np.array([[*body.pos, *body.quat] for body in bodies]).reshape(-1, 7)


def axis_angle(quaternion):
    """Of an xyzw quaternion, without folding the angle into half a turn."""
    return quaternion[:3] / np.linalg.norm(quaternion[:3]) * 2 * np.arccos(quaternion[3])
