"""Closed-loop motions. Each is a generator of one command a step, and ends even if the arm is blocked."""

from collections.abc import Iterator
from itertools import takewhile
from math import pi
from typing import Any, NamedTuple

import numpy as np
import pybullet
from numpy.typing import ArrayLike

from udvla_envs.calvin.expert.scene import Vector

STEP_M = 0.02
STEP_RAD = 0.05
"""What a relative action of 1 adds to the target pose."""

FORWARD = pi / 2
"""The yaw at which the fingers close along x, and a negative pitch points them at the cabinet."""

CRUISE_Z = 0.545
CRUISE_Y = -0.075
"""The tool clears every block above this height, and every fixture in front of this line."""

_GRIP_STEPS = 3
_SETTLING_STEPS = 8
_REACHED = 1e-6
_ANGLE_TOLERANCE = 0.08


class Command(NamedTuple):
    target: Vector
    """Position and Euler angles, at most one step from the present target."""
    is_open: bool


Motion = Iterator[Command]


def wrap(angle: Any) -> Any:
    return (angle + pi) % (2 * pi) - pi


class Arm:
    """Steers from the robot's own target, and so corrects any action applied in the expert's place."""

    def __init__(self, robot: Any) -> None:
        self._robot = robot
        self.pitch = 0.0
        self.yaw = FORWARD
        self.is_open = True
        self._goal = self.position

    @property
    def target(self) -> Vector:
        return np.concatenate([self._robot.target_pos, self._robot.target_orn])

    @property
    def pose(self) -> Vector:
        position, quaternion = pybullet.getLinkState(self._robot.robot_uid, self._robot.tcp_link_id)[:2]
        return np.array([*position, *pybullet.getEulerFromQuaternion(quaternion)])

    @property
    def position(self) -> Vector:
        return self.pose[:3]

    def aim(self, *, pitch: float = 0.0, yaw: float = FORWARD, is_open: bool) -> None:
        """Set how the hand is held in the motions that follow."""
        self.pitch, self.yaw, self.is_open = pitch, yaw, is_open

    def toward(self, goal: ArrayLike, speed: float = 1.0) -> Command:
        self._goal = np.asarray(goal, dtype=float)
        target = self.target
        shift, turn = self._goal - target[:3], self._turn_from(target)
        target[:3] += shift / max(1.0, np.abs(shift).max() / (speed * STEP_M))
        target[3:] += np.clip(turn, -STEP_RAD, STEP_RAD)
        return Command(target, self.is_open)

    def move(self, goal: ArrayLike, tolerance: float = 0.006) -> Motion:
        """Go straight to `goal`, and finish turning there."""
        for command in self._approach(goal, turning=True):
            yield command
            pose = self.pose
            arrived = np.abs(self._goal - pose[:3]).max() < tolerance
            if arrived and np.abs(self._turn_from(pose)).max() < _ANGLE_TOLERANCE:
                return

    def pass_through(self, goal: Vector) -> Motion:
        """Get near `goal` without slowing down or waiting for the hand to turn."""
        return takewhile(
            lambda _: np.abs(goal - self.position).max() > STEP_M, self._approach(goal, turning=False)
        )

    def hold(self) -> Motion:
        for _ in range(_GRIP_STEPS):
            yield self.toward(self._goal)

    def grip(self, *, is_open: bool) -> Motion:
        self.is_open = is_open
        yield from self.hold()

    def withdraw(self) -> Motion:
        """Leave for the free space above the front of the table, the hand as it is."""
        x, y, z = self.position
        if y > CRUISE_Y + 0.04:
            yield from self.pass_through(np.array([x, (y + CRUISE_Y) / 2, max(z + 0.02, 0.52)]))
        yield from self.pass_through(np.array([x, min(y, CRUISE_Y), max(z, CRUISE_Z)]))

    def hover(self, goal: Vector, tolerance: float = 0.012) -> Motion:
        """Cross the free space to its point nearest to `goal`."""
        yield from self.move([goal[0], min(goal[1], CRUISE_Y), max(goal[2], CRUISE_Z)], tolerance)

    def _approach(self, goal: ArrayLike, turning: bool) -> Motion:
        """Commands until the target has been on `goal` for as long as the arm needs to follow it."""
        waited = 0
        while waited < _SETTLING_STEPS:
            command = self.toward(goal)
            yield command
            turned = not turning or np.abs(self._turn_from(command.target)).max() < _REACHED
            waited += int(turned and np.abs(self._goal - command.target[:3]).max() < _REACHED)

    def _turn_from(self, pose: Vector) -> Vector:
        # Yaw is not wrapped about the present angle, as the wrist cannot turn all the way round.
        yaw = FORWARD + wrap(pose[5] - FORWARD)
        return np.array([wrap(pi - pose[3]), wrap(self.pitch - pose[4]), self.yaw - yaw])
