"""Between a suite's actions and the normalised ones that the action tokenizer takes."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from udvla_bench import ActionSpace, Part
from udvla_bench.toolkit import convert, with_columns
from udvla_policies.udvla.metadata import ActionFormat


def normalise(actions: ArrayLike, form: ActionFormat) -> NDArray[np.float64]:
    """(..., dim) actions, with the rotation as the model gives it, to the range -1 to 1."""
    low, high = np.array(form.low), np.array(form.high)
    return np.clip(2 * (np.asarray(actions) - low) / (high - low + 1e-8) - 1, -1, 1)


def unnormalise(normalised: ArrayLike, form: ActionFormat) -> NDArray[np.float64]:
    low, high = np.array(form.low), np.array(form.high)
    return (np.asarray(normalised) + 1) / 2 * (high - low) + low


def to_suite_actions(normalised: ArrayLike, form: ActionFormat, space: ActionSpace) -> NDArray[np.float64]:
    """A decoded (horizon, dim) chunk as the simulator takes it."""
    return convert(
        unnormalise(normalised, form),
        [_as_trained(part, form) for part in space.assumed_parts],
        space.assumed_parts,
    )


def resting_action(form: ActionFormat, space: ActionSpace) -> NDArray[np.float64]:
    """The middle of the training range, with the grippers open."""
    action = to_suite_actions(np.zeros(space.size), form, space)
    for part, columns in with_columns(space.assumed_parts):
        if part.open is not None and form.gripper:
            action[columns] = part.open
    return action


def _as_trained(part: Part, form: ActionFormat) -> Part:
    if part.name == "gripper" and form.gripper:
        gripper = form.gripper
        return Part.gripper(
            closed=-gripper.open, open=gripper.open, threshold=gripper.threshold, arm=part.arm
        )
    if part.format and form.euler_to_rotation_vector:
        return part.model_copy(update={"format": "euler"})
    return part
