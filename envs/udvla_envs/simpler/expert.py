"""A scripted pick and place. It decides from the scene at each step, so it recovers from other actions."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.transform import Rotation

from udvla_bench import Actions
from udvla_envs.simpler.backend import Pose, Scene
from udvla_envs.simpler.tasks import BridgeTask

Point = NDArray[np.float64]

_OPEN, _CLOSE = 1.0, -1.0
_UP = np.array([0.0, 0.0, 1.0])
_DOWNWARD = Rotation.from_euler("y", np.pi / 2)
_MAX_MOVE_M = 0.03
_MAX_TURN_RAD = 0.3
_HOVER_M = 0.05
_PATIENCE_STEPS = 8
"""How long the fingers may close on nothing before another try."""


@dataclass(frozen=True)
class _Handling:
    """How one object is moved. Lengths are in metres."""

    grip_along: float
    grip_above: float
    """Where the fingers close, from the object's origin: along its long axis, and upward."""
    carry_above: float
    release_above: float
    """Heights of the object's origin over the target's."""
    tolerance: float
    """How far off the target's centre it may be released."""
    symmetry_rad: float = np.pi


_HANDLING = {
    "spoon": _Handling(0.02, 0.005, carry_above=0.05, release_above=0.02, tolerance=0.015),
    "carrot": _Handling(0, 0, carry_above=0.07, release_above=0.027, tolerance=0.01),
    "stack": _Handling(
        0, 0.002, carry_above=0.06, release_above=0.033, tolerance=0.005, symmetry_rad=np.pi / 2
    ),
    "eggplant": _Handling(-0.003, 0.003, carry_above=0.11, release_above=0.06, tolerance=0.01),
}


class Expert:
    """The expert of one episode."""

    def __init__(self, task: BridgeTask) -> None:
        self._handling = _HANDLING[task.name]
        self._closing_steps = 0

    def act(self, scene: Scene) -> Actions:
        to_target = scene.target[:3] - scene.source[:3]
        turn = np.zeros(3)
        if scene.holding:
            self._closing_steps = 1
            goal, fingers = self._carry(scene, to_target)
        elif self._is_placed(to_target):
            goal, fingers = self._withdraw(scene), _OPEN
        else:
            turn = self._turn_to_grip(scene)
            goal, fingers = self._pick(scene, turn)
        move = _limit(goal - scene.commanded[:3], _MAX_MOVE_M)
        return np.array([*move, *_limit(turn, _MAX_TURN_RAD), fingers], dtype=np.float32)

    def _is_placed(self, to_target: Point) -> bool:
        return bool(np.linalg.norm(to_target[:2]) < 4 * self._handling.tolerance and to_target[2] < 0)

    def _turn_to_grip(self, scene: Scene) -> Point:
        """The rotation vector to the nearest downward orientation whose fingers straddle the object."""
        commanded = _rotation(scene.commanded)
        present = _heading(commanded * _DOWNWARD.inv())
        period = self._handling.symmetry_rad
        yaw = present + (_heading(_rotation(scene.source)) - present + period / 2) % period - period / 2
        return (Rotation.from_euler("z", yaw) * _DOWNWARD * commanded.inv()).as_rotvec()

    def _pick(self, scene: Scene, turn: Point) -> tuple[Point, float]:
        heading = _heading(_rotation(scene.source))
        along = self._handling.grip_along * np.array([np.cos(heading), np.sin(heading), 0])
        grip = scene.source[:3] + along + self._handling.grip_above * _UP
        offset = scene.gripper[:3] - grip
        aside, above = np.linalg.norm(offset[:2]), offset[2]
        if 0 < self._closing_steps < _PATIENCE_STEPS and np.linalg.norm(offset) < 0.025:
            self._closing_steps += 1
            return grip, _CLOSE
        self._closing_steps = 0
        lined_up = aside < 0.012 and np.linalg.norm(turn) < 0.15 and scene.openness > 0.8
        if not lined_up:
            # Rise first where a sideways move would sweep the object away.
            over = grip if above > 0.6 * _HOVER_M else scene.gripper
            return np.array([*over[:2], grip[2] + _HOVER_M]), _OPEN
        if aside < 0.006 and above < 0.007:
            self._closing_steps = 1
            return grip, _CLOSE
        return grip, _OPEN

    def _carry(self, scene: Scene, to_target: Point) -> tuple[Point, float]:
        handling = self._handling
        on_target = scene.gripper[:3] + to_target
        aside, above = np.linalg.norm(to_target[:2]), -to_target[2]
        if aside < handling.tolerance and above < handling.release_above + 0.004:
            return on_target + handling.release_above * _UP, _OPEN
        if aside < 2 * handling.tolerance:
            return on_target + handling.release_above * _UP, _CLOSE
        over = on_target if above > handling.carry_above - 0.02 else scene.gripper
        return np.array([*over[:2], on_target[2] + handling.carry_above]), _CLOSE

    def _withdraw(self, scene: Scene) -> Point:
        if scene.openness < 0.8:
            return scene.commanded[:3]
        return np.array([*scene.commanded[:2], scene.target[2] + self._handling.carry_above + 0.02])


def _rotation(pose: Pose) -> Rotation:
    return Rotation.from_quat(pose[3:], scalar_first=True)


def _heading(rotation: Rotation) -> float:
    """Where the rotated x axis points, seen from above."""
    x, y, _ = rotation.apply([1, 0, 0])
    return float(np.arctan2(y, x))


def _limit(vector: Point, length: float) -> Point:
    return vector * length / max(float(np.linalg.norm(vector)), length)
