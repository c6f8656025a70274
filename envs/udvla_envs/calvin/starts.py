"""Turns a symbolic condition into the robot and scene vectors that an episode starts from."""

from math import pi
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from udvla_envs.calvin.tasks import COLOURS, Condition

_TOOL_POSE = (0.02586889, -0.2313129, 0.5712808, 3.09045411, -0.02908596, 1.50013585)
_FINGER_GAP = 0.07999963
_ARM_JOINTS = (-1.21779124, 1.03987629, 2.11978254, -2.34205014, -0.87015899, 1.64119093, 0.55344928)
_TABLE_SLOTS = ((0.0500000896, -0.120000177, 0.459990009), (0.229995412, -0.11999514, 0.45999001))
_SHELF_SLOTS = {
    "slider_left": (-0.240851662, 0.0924044687, 0.460990009),
    "slider_right": (0.070341633, 0.0924044687, 0.460990009),
}
# How far to the right of scene D's each scene has its free stretch of table, and its cabinet.
_SHIFTS_M = {"A": (-0.08, 0.0), "B": (-0.2, 0.18), "C": (0.0, 0.18), "D": (0.0, 0.0)}


class Start(NamedTuple):
    robot_obs: NDArray[np.float64]
    scene_obs: NDArray[np.float64]
    """Six values for the fixtures, then the poses of the red, blue and pink blocks."""
    scene: str = "D"


def condition_seed(condition: Condition) -> int:
    """What CALVIN gets from pyhash 0.9.3: FNV-1, but from a zero basis and over UTF-16."""
    seed = 0
    for byte in f"dict_values({list(condition)})".encode("utf-16-le"):
        seed = (seed * 16777619) % 2**32 ^ byte
    return seed


def evaluation_start(condition: Condition) -> Start:
    return _lay_out(condition, np.random.RandomState(condition_seed(condition)))


def training_start(condition: Condition, scene: str, rng: np.random.Generator) -> Start:
    """The condition in any scene, with the blocks turned anew and moved off their evaluated spots."""
    start = _lay_out(condition, rng)._replace(scene=scene)
    table_shift, shelf_shift = _SHIFTS_M[scene]
    for colour, pose in zip(COLOURS, start.scene_obs[6:].reshape(3, 6), strict=True):
        if getattr(condition, colour) == "table":
            pose[:2] += table_shift + rng.uniform(-0.03, 0.03), rng.uniform(-0.02, 0.02)
        else:
            pose[:2] += shelf_shift + rng.uniform(-0.02, 0.02), rng.uniform(-0.005, 0.005)
    return start


def _lay_out(condition: Condition, rng: np.random.RandomState | np.random.Generator) -> Start:
    first, second = (_TABLE_SLOTS[index] for index in rng.permutation(2))
    table_slots = {"red": first, "blue": second if condition.red == "table" else first, "pink": second}
    scene = [
        0.28 * (condition.slider == "left"),
        0.22 * (condition.drawer == "open"),
        0.0,
        0.088 * condition.lightbulb,
        condition.lightbulb,
        condition.led,
    ]
    for colour in COLOURS:
        position = _SHELF_SLOTS.get(getattr(condition, colour), table_slots[colour])
        scene += [*position, 0.0, 0.0, rng.uniform(pi / 2 - pi / 8, pi / 2 + pi / 8)]
    return Start(np.array([*_TOOL_POSE, _FINGER_GAP, *_ARM_JOINTS, 1.0]), np.array(scene))
