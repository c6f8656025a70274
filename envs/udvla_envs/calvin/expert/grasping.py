"""Picking blocks up and setting them down."""

from math import atan2, cos, pi, sin

import numpy as np

from udvla_envs.calvin.expert.arm import FORWARD, Arm, Motion
from udvla_envs.calvin.expert.fixtures import DRAWER_OPEN_M, SLIDER_LEFT_M, move_drawer, move_slider
from udvla_envs.calvin.expert.scene import TABLE_Z, Block, Scene, Vector

UP = np.array([0.0, 0.0, 1.0])

_WIDEST_GRASP_M = 0.06
_CABINET_PITCH = -0.5
_CABINET_HALF_M = 0.14
"""From the middle of the cabinet to the middle of either opening."""


def in_cabinet(block: Block) -> bool:
    return bool(block.position[1] > 0.01)


def in_drawer(block: Block) -> bool:
    return bool(block.position[2] < TABLE_Z)


def pick_up(arm: Arm, scene: Scene, block: Block, turn: float = 0.0) -> Motion:
    """Close the fingers on a block. `turn` is the change of yaw that will follow."""
    pitch, yaw = 0.0, _grasp_yaw(block, FORWARD - turn / 2)
    if in_cabinet(block):
        yield from _uncover(arm, scene, left=bool(block.position[0] < scene.shelf[0]))
        entry = _cabinet_yaw(scene, block.position)
        pitch, yaw = _CABINET_PITCH, float(np.clip(yaw, entry - 0.25, entry + 0.25))
    elif in_drawer(block):
        yield from open_drawer_fully(arm, scene)
        pitch = -0.25
    arm.aim(pitch=pitch, yaw=yaw, is_open=True)
    offset = (block.reach[2] - 0.017) * UP + _sidestep(arm, scene, block)
    yield from arm.hover(block.position + offset + 0.06 * UP)
    if in_cabinet(block) or in_drawer(block):
        yield from arm.move(block.position + offset + 0.055 * _along_hand(arm), tolerance=0.012)
    yield from arm.move(block.position + offset)
    yield from arm.grip(is_open=False)


def set_down(arm: Arm, block: Block, spot: Vector, drop: float = 0.004) -> Motion:
    """Release the held block just above `spot`, a point on a surface."""
    arm.pitch = _levelling_pitch(arm, block)
    yield from arm.hover(_tool_goal(arm, block, spot + 0.03 * UP))
    yield from _lower(arm, block, spot + drop * UP)


def put_in_drawer(arm: Arm, scene: Scene, block: Block) -> Motion:
    arm.aim(is_open=False)
    spots = [scene.drawer_floor + np.array([x, 0, 0]) for x in (0, -0.09, 0.09)]
    yield from set_down(arm, block, roomiest(scene, block, spots), drop=0.012)


def put_in_cabinet(arm: Arm, scene: Scene, block: Block) -> Motion:
    side = 1 if scene.slider.get_state() > SLIDER_LEFT_M / 2 else -1
    middle = scene.shelf + np.array([side * _CABINET_HALF_M, -0.005, 0])
    spot = roomiest(scene, block, [middle + np.array([x, 0, 0]) for x in (0, -0.04, -0.075, 0.075)])
    arm.aim(pitch=_CABINET_PITCH, yaw=_cabinet_yaw(scene, spot), is_open=False)
    yield from arm.hover(spot)
    yield from arm.pass_through(_tool_goal(arm, block, spot + 0.04 * _along_hand(arm)))
    yield from _lower(arm, block, spot + 0.005 * UP)


def open_drawer_fully(arm: Arm, scene: Scene) -> Motion:
    if scene.drawer.get_state() < DRAWER_OPEN_M - 0.05:
        yield from move_drawer(arm, scene, to_open=True)
        yield from arm.withdraw()


def roomiest(scene: Scene, block: Block, spots: list[Vector]) -> Vector:
    """The first spot that is clear of the button and the other blocks, or else the farthest from them."""
    obstacles = np.array([scene.button, *(other.position for other in scene.others(block))])

    def room(spot: Vector) -> float:
        return min(0.095, np.linalg.norm(obstacles - spot, axis=1).min())

    return max(spots, key=room)


def _uncover(arm: Arm, scene: Scene, left: bool) -> Motion:
    if abs(scene.slider.get_state() - (0 if left else SLIDER_LEFT_M)) > 0.04:
        yield from move_slider(arm, scene, to_left=not left)
        yield from arm.withdraw()


def _cabinet_yaw(scene: Scene, spot: Vector) -> float:
    """The hand is nearly as wide as an opening, so it reaches the corners at an angle."""
    x = spot[0] - scene.shelf[0]
    return FORWARD - 6 * (x - np.sign(x) * _CABINET_HALF_M)


def _lower(arm: Arm, block: Block, spot: Vector) -> Motion:
    yield from arm.move(_tool_goal(arm, block, spot), tolerance=0.005)
    yield from arm.grip(is_open=True)


def _tool_goal(arm: Arm, block: Block, spot: Vector) -> Vector:
    """Where the tool is when the held block rests on `spot`."""
    return spot + block.reach[2] * UP + arm.position - block.position


def _along_hand(arm: Arm) -> Vector:
    """The direction from the fingertips to the wrist."""
    return np.array([sin(arm.pitch) * cos(arm.yaw), sin(arm.pitch) * sin(arm.yaw), cos(arm.pitch)])


def _grasp_yaw(block: Block, preferred: float) -> float:
    """The yaw nearest to `preferred` at which the fingers close on two of the block's upright faces."""
    axes = block.axes
    level = np.argsort(np.abs(axes[:, 2]))[:2]
    across = [atan2(axes[i, 1], axes[i, 0]) + pi / 2 for i in level if block.size[i] < _WIDEST_GRASP_M]
    return preferred + min(((yaw - preferred + pi / 2) % pi - pi / 2 for yaw in across), key=abs)


def _sidestep(arm: Arm, scene: Scene, block: Block) -> Vector:
    """Off centre, so that a finger does not come down on a close neighbour and press it through the table."""
    across = np.array([sin(arm.yaw), -cos(arm.yaw), 0])
    gap = min((block.position - other.position for other in scene.others(block)), key=np.linalg.norm)
    beside = np.linalg.norm(gap) < 0.09 and abs(gap[2]) < 0.02
    return across * np.sign(gap @ across) * 0.011 * beside


def _levelling_pitch(arm: Arm, block: Block) -> float:
    """The pitch at which the held block is level."""
    normal = max(block.axes, key=lambda axis: abs(axis[2]))
    x, y, z = normal * np.sign(normal[2])
    *_, pitch, yaw = arm.pose
    return pitch - atan2(x * cos(yaw) + y * sin(yaw), z)
