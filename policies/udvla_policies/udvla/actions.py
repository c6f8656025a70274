"""Between a suite's actions and the normalised ones that the action tokenizer takes."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from udvla_policies.udvla.description import ActionFormat


def normalise(actions: ArrayLike, form: ActionFormat) -> NDArray[np.float64]:
    """(..., dim) actions, with the rotation as the model gives it, to the range -1 to 1."""
    low, high = np.array(form.low), np.array(form.high)
    return np.clip(2 * (np.asarray(actions) - low) / (high - low + 1e-8) - 1, -1, 1)


def unnormalise(normalised: ArrayLike, form: ActionFormat) -> NDArray[np.float64]:
    low, high = np.array(form.low), np.array(form.high)
    return (np.asarray(normalised) + 1) / 2 * (high - low) + low


def to_suite_actions(normalised: ArrayLike, form: ActionFormat) -> NDArray[np.float64]:
    """A decoded (horizon, dim) chunk as the simulator takes it."""
    actions = unnormalise(normalised, form)
    if form.gripper is not None:
        actions[:, -1] = np.where(actions[:, -1] > form.gripper.threshold, 1.0, -1.0)
    if form.euler_to_rotation_vector:
        from scipy.spatial.transform import Rotation

        actions[:, 3:6] = Rotation.from_euler("xyz", actions[:, 3:6]).as_rotvec()
    return actions
