"""The tasks that move blocks."""

from collections.abc import Callable
from math import radians

import numpy as np

from udvla_envs.calvin.expert.arm import Arm, Motion, wrap
from udvla_envs.calvin.expert.grasping import (
    UP,
    in_cabinet,
    in_drawer,
    open_drawer_fully,
    pick_up,
    roomiest,
    set_down,
)
from udvla_envs.calvin.expert.scene import TABLE_Z, Block, Scene, Vector

_ROW_Y = -0.11
_PUSH_M = 0.108
_TURN = radians(72)
_ROTATION_DRIFT_M = 0.075
"""A turned block may end 0.1 m from where it began, which after unstacking is above the other block."""


def lift(arm: Arm, scene: Scene, block: Block) -> Motion:
    yield from pick_up(arm, scene, block)
    if in_cabinet(block):
        yield from arm.pass_through(arm.position + np.array([0, -0.035, 0.07]))
    else:
        yield from arm.pass_through(arm.position + 0.09 * UP)


def rotate(arm: Arm, scene: Scene, block: Block, start: Vector, start_axes: Vector, sign: int) -> Motion:
    """Turn it in the air and drop it: the task ends as it lands, and the next may need it untouched."""
    so_far = block.axes.T @ start_axes
    turn = wrap(sign * _TURN - np.arctan2(so_far[1, 0], so_far[0, 0]))
    yield from pick_up(arm, scene, block, turn)
    x, y, z = arm.position
    arm.yaw += turn
    yield from arm.move([x, min(y, -0.125), z + 0.015])
    if abs(x - start[0]) > _ROTATION_DRIFT_M:
        yield from arm.move([start[0] + np.sign(x - start[0]) * _ROTATION_DRIFT_M, start[1], z + 0.015])
    yield from arm.grip(is_open=True)


def push_sideways(arm: Arm, scene: Scene, block: Block, start: Vector, sign: int) -> Motion:
    goal = start + np.array([sign * 0.2, 0, 0])
    if abs(start[0] + sign * _PUSH_M - scene.button[0]) < 0.11:
        goal[1] = scene.button[1] + 0.08
    yield from _push(arm, block, goal, lambda: sign * (block.position[0] - start[0]) > _PUSH_M)


def carry_sideways(arm: Arm, scene: Scene, block: Block, start: Vector, sign: int) -> Motion:
    """Counts as a push once the block lands, and by then the robot is not touching it."""
    yield from pick_up(arm, scene, block)
    yield from arm.pass_through(arm.position + 0.05 * UP)
    yield from set_down(arm, block, np.array([start[0] + sign * 0.112, -0.075, TABLE_Z]), drop=0.015)


def push_into_drawer(arm: Arm, scene: Scene, block: Block) -> Motion:
    yield from open_drawer_fully(arm, scene)
    if abs(block.position[0] - scene.drawer_floor[0]) > 0.16:
        yield from move_to_table(arm, scene, block)
        yield from arm.withdraw()
    goal = scene.drawer_floor
    goal[0] = np.clip(block.position[0], goal[0] - 0.07, goal[0] + 0.07)
    yield from _push(arm, block, goal, lambda: in_drawer(block))


def stack(arm: Arm, scene: Scene, block: Block) -> Motion:
    base = min(
        scene.others(block), key=lambda other: (in_cabinet(other) or in_drawer(other), other.position[2])
    )
    yield from set_down(arm, block, base.position + base.reach[2] * UP, drop=0.002)


def move_to_table(arm: Arm, scene: Scene, block: Block) -> Motion:
    yield from pick_up(arm, scene, block)
    yield from arm.withdraw()
    spots = [np.array([scene.drawer_floor[0] + x, _ROW_Y, TABLE_Z]) for x in (-0.1, 0.05, -0.25)]
    yield from set_down(arm, block, roomiest(scene, block, spots))


def _push(arm: Arm, block: Block, goal: Vector, done: Callable[[], bool]) -> Motion:
    """Push with closed fingers, keeping them on the line from `goal` through the block."""

    def behind(distance: float) -> Vector:
        away = (block.position - goal) * [1, 1, 0]
        away /= np.linalg.norm(away)
        point = block.position + away * (np.abs(block.axes @ away) @ block.size / 2 + distance)
        return np.array([point[0], point[1], TABLE_Z + 0.022])

    arm.aim(pitch=-0.1, is_open=False)
    yield from arm.hover(behind(0.035))
    yield from arm.pass_through(behind(0.035) + 0.04 * UP)
    yield from arm.move(behind(0.035), tolerance=0.008)
    for _ in range(40):
        if done():
            break
        yield arm.toward(behind(-0.015), speed=0.6)
