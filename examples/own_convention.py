"""One policy for every suite. It speaks metres, Euler angles and an opening from 0 to 1."""

import numpy as np

from udvla_bench import Needs, Part


def act(observation):
    """Lower the hand by 5 cm with the gripper open, and then close it."""
    if observation.step == 0:
        return np.tile([0, 0, -0.005, 0, 0, 0, 1], (10, 1))
    return np.tile([0, 0, 0, 0, 0, 0, 0], (50, 1))


act.interleaves = True
act.needs = Needs(
    cameras=(),
    action=[
        Part.position(relative=True),
        Part.rotation("euler", relative=True),
        Part.gripper(closed=0, open=1),
    ],
    state=[Part.position(), Part.rotation("euler"), Part.gripper(closed=0, open=1)],
)
