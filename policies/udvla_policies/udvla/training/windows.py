"""Cutting a trajectory into training windows: a frame, the next chunk of actions, and the frame after it."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from udvla_bench import Actions, Trajectory


class Windows(NamedTuple):
    current: NDArray[np.int64]
    future: NDArray[np.int64]
    """Both index the trajectory's frames."""
    chunks: Actions
    """(windows, horizon, dim)."""


def cut_windows(trajectory: Trajectory, horizon: int) -> Windows:
    """Every window without noise in it whose two frames were recorded.

    A window that outlasts the subtask repeats the last action, so that a policy learns to carry a
    motion through the goal rather than stop on its threshold. Its future is the last frame.
    """
    length, steps = len(trajectory.actions), trajectory.frame_steps
    starts = steps[:-1]
    actions = np.minimum(starts[:, None] + np.arange(horizon), length - 1)
    ends = np.minimum(starts + horizon, length)
    future = np.searchsorted(steps, ends)
    usable = trajectory.labelled[actions].all(axis=1) & (steps[future] == ends)
    return Windows(np.flatnonzero(usable), future[usable], trajectory.actions[actions[usable]])


def evenly(count: int, at_most: int) -> slice:
    """Takes `at_most` or fewer of `count` things, spread over all of them."""
    return slice(0, None, max(1, -(-count // at_most)))
