"""Working the drawer, the sliding door, the switch and the button, all with closed fingers."""

import numpy as np

from udvla_envs.calvin.expert.arm import Arm, Motion
from udvla_envs.calvin.expert.scene import Scene

DRAWER_OPEN_M = 0.22
SLIDER_LEFT_M = 0.28

_SWITCH_UP = np.array([0, 0.5, 0.866])
_SWITCH_OUT = np.array([0, -0.866, 0.5])


def move_drawer(arm: Arm, scene: Scene, to_open: bool) -> Motion:
    arm.aim(is_open=False)
    yield from arm.hover(scene.drawer_handle, tolerance=0.03)
    yield from arm.move(scene.drawer_handle)
    opening = DRAWER_OPEN_M + 0.015 if to_open else -0.005
    travel = np.array([0, scene.drawer.get_state() - opening, 0])
    yield from arm.move(scene.drawer_handle + travel, tolerance=0.012)
    yield from arm.pass_through(scene.drawer_handle + np.array([0, 0, 0.06]))


def move_slider(arm: Arm, scene: Scene, to_left: bool) -> Motion:
    arm.aim(pitch=-0.5, is_open=False)
    behind = np.array([1.0 if to_left else -1.0, 0, 0])
    yield from arm.hover(scene.slider_handle + 0.055 * behind)
    yield from arm.move(scene.slider_handle + 0.055 * behind, tolerance=0.012)
    travel = np.array([scene.slider.get_state() - SLIDER_LEFT_M * to_left, 0, 0])
    yield from arm.move(scene.slider_handle + travel + 0.025 * behind, tolerance=0.012)


def flip_switch(arm: Arm, scene: Scene, to_on: bool) -> Motion:
    arm.aim(pitch=-0.7, is_open=False)
    along = _SWITCH_UP if to_on else -_SWITCH_UP
    behind = scene.switch_tip - 0.04 * along - 0.01 * _SWITCH_OUT
    yield from arm.hover(behind + 0.05 * _SWITCH_OUT, tolerance=0.02)
    yield from arm.pass_through(behind + 0.03 * _SWITCH_OUT)
    yield from arm.move(behind, tolerance=0.01)
    yield from arm.move(behind + 0.095 * along, tolerance=0.012)


def press_button(arm: Arm, scene: Scene) -> Motion:
    arm.aim(is_open=False)
    yield from arm.hover(scene.button)
    yield from arm.move(scene.button - np.array([0, 0, 0.008]))
