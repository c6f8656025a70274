"""The scripted expert. It keeps no state, so it recovers from any disturbance and its demonstrations
never depend on something that a camera cannot see."""

import numpy as np

from udvla_bench import Actions
from udvla_envs.tabletop.state import BLOCK_SIZE, BLOCKS, STEP_METRES, STEP_RADIANS, Pose, TableState
from udvla_envs.tabletop.tasks import Goal

_OPEN, _CLOSE = 1.0, -1.0
_TRAVEL_HEIGHT = 0.11
_GRIP_DEPTH = 0.01
"""How far the fingertips go below the centre of what they grip."""
_REACH_X, _REACH_Y = 0.04, 0.03
"""Offsets that one step corrects on the way down. Wide margins keep the expert's choices far from where
an imitator's small errors leave it."""
_STACK_METRES = 0.018
_ARRIVED_METRES = 0.015
_EMPTY_OPENING = 0.026


def expert_action(goal: Goal, state: TableState) -> Actions:
    if goal.skill == "light":
        return _press(state)
    if goal.skill in ("push", "slider"):
        return _push(goal, state)
    if goal.thing in state.gripped and state.opening < 1.75 * BLOCK_SIZE:
        return _move_gripped(goal, state)
    target = _grip_pose(state.things[goal.thing])
    ready = _has_arrived(state.hand, target) and state.opening > _EMPTY_OPENING
    return _approach(state, target, _CLOSE if ready else _OPEN)


def _press(state: TableState) -> Actions:
    button = state.things["button"]
    return _approach(state, button._replace(z=0.0), _CLOSE if _is_above(state.hand, button) else _OPEN)


def _push(goal: Goal, state: TableState) -> Actions:
    """Straddle the thing with open fingers, then sweep it along with the trailing one."""
    target = _grip_pose(state.things[goal.thing])
    if _has_arrived(state.hand, target):
        return _action(state.hand, target._replace(x=state.hand.x + goal.direction * STEP_METRES), _OPEN)
    return _approach(state, target, _OPEN)


def _move_gripped(goal: Goal, state: TableState) -> Actions:
    hand = state.hand
    if goal.skill == "lift":
        return _action(hand, hand._replace(z=hand.z + STEP_METRES), _CLOSE)
    low = hand._replace(z=BLOCK_SIZE / 2 - _GRIP_DEPTH)
    if goal.skill == "rotate":
        return _action(hand, low._replace(yaw=hand.yaw - goal.direction * STEP_RADIANS), _CLOSE)
    if goal.skill == "drawer":
        return _action(hand, low._replace(y=hand.y - goal.direction * STEP_METRES), _CLOSE)
    block, support = state.things[goal.thing], state.things[goal.onto]
    drop = block.z - goal.resting_height(support)
    target = Pose(hand.x + support.x - block.x, hand.y + support.y - block.y, hand.z - drop)
    centred = goal.skill == "place" or block.distance_across(support) < _STACK_METRES
    if centred and _has_arrived(hand, target):
        return _action(hand, target, _OPEN)
    return _approach(state, target, _CLOSE)


def _approach(state: TableState, target: Pose, gripper: float) -> Actions:
    """Rise clear of what is near, cross at travel height, and come down on `target` from above."""
    hand = state.hand
    if _is_above(hand, target):
        return _action(hand, target, gripper)
    waypoint = hand if hand.z < _clear_height(state) else target
    return _action(hand, waypoint._replace(z=_TRAVEL_HEIGHT), gripper)


def _clear_height(state: TableState) -> float:
    """The height from which the hand, and what it holds, can move sideways."""
    near = [
        state.things[name].z + BLOCK_SIZE / 2
        for name in BLOCKS
        if name not in state.gripped and state.hand.distance_across(state.things[name]) < 2.5 * BLOCK_SIZE
    ]
    return min(max([BLOCK_SIZE, *near]) + 1.2 * _GRIP_DEPTH, _TRAVEL_HEIGHT - _ARRIVED_METRES)


def _is_above(hand: Pose, target: Pose) -> bool:
    return (
        abs(hand.x - target.x) < _REACH_X
        and abs(hand.y - target.y) < _REACH_Y
        and abs(hand.yaw) < 1.5 * STEP_RADIANS
    )


def _has_arrived(hand: Pose, target: Pose) -> bool:
    return _is_above(hand, target) and hand.z < target.z + _ARRIVED_METRES


def _grip_pose(thing: Pose) -> Pose:
    return Pose(thing.x, thing.y, thing.z - _GRIP_DEPTH)


def _action(hand: Pose, target: Pose, gripper: float) -> Actions:
    """One step toward `target`, on a straight line across the table."""
    across = max(hand.distance_across(target), STEP_METRES)
    x, y = (target.x - hand.x) / across, (target.y - hand.y) / across
    z, yaw = (target.z - hand.z) / STEP_METRES, (target.yaw - hand.yaw) / STEP_RADIANS
    return np.array([x, y, z, 0, 0, yaw, gripper], np.float32).clip(-1, 1)
