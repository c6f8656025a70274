"""The physics of the table, on MuJoCo."""

import math
from importlib.resources import files

import mujoco
import numpy as np

from udvla_bench import Actions
from udvla_envs.tabletop.chains import Arrangement
from udvla_envs.tabletop.state import BLOCKS, DRAWER_END, SLIDER_END, Pose, TableState

_PHYSICS_STEPS = 10
_FINGER_TRAVEL = 0.05
_PRESSED_METRES = 0.005
_LIGHT_COLOURS = {False: (0.4, 0.4, 0.4), True: (1.0, 0.95, 0.6)}
_THINGS = (*BLOCKS, "pad", "slider", "drawer", "button")


class World:
    state: TableState

    def __init__(self) -> None:
        self.model = mujoco.MjModel.from_xml_string((files(__package__) / "scene.xml").read_text())
        self.data = mujoco.MjData(self.model)
        self._qpos = {self.model.joint(i).name: self.data.joint(i).qpos for i in range(self.model.njnt)}
        self._things = {self.model.geom(name).id: name for name in _THINGS}
        self._fingers = [self.model.geom(name).id for name in ("left_finger", "right_finger")]
        self._light = False
        self._pressed = False

    def reset(self, layout: Arrangement) -> TableState:
        mujoco.mj_resetData(self.model, self.data)
        for name, (x, y, z, yaw) in layout.blocks.items():
            self._qpos[name][:] = (x, y, z, math.cos(yaw / 2), 0, 0, math.sin(yaw / 2))
        for name, value in layout.hand._asdict().items():
            self._qpos[name][0] = value
        self._qpos["left_finger"][0] = self._qpos["right_finger"][0] = _FINGER_TRAVEL
        self._qpos["slider"][0] = layout.fixtures["slider"] * SLIDER_END
        self._qpos["drawer"][0] = (layout.fixtures["drawer"] > 0) * DRAWER_END
        self._set_light(layout.fixtures["light"] > 0)
        self._pressed = False
        self.state = self._read_state()
        return self.state

    def step(self, action: Actions) -> TableState:
        x, y, z, _roll, _pitch, yaw, gripper = np.clip(action, -1, 1).tolist()
        fingers = 1 if gripper > 0 else -1
        self.data.ctrl[:] = (x, y, z, yaw, fingers, fingers)
        mujoco.mj_step(self.model, self.data, _PHYSICS_STEPS)
        pressed = bool(self._qpos["button"][0] > _PRESSED_METRES)
        if pressed and not self._pressed:
            self._set_light(not self._light)
        self._pressed = pressed
        self.state = self._read_state()
        return self.state

    def _set_light(self, on: bool) -> None:
        self._light = on
        for name in ("button", "lamp"):
            self.model.geom(name).rgba[:3] = _LIGHT_COLOURS[on]

    def _read_state(self) -> TableState:
        # mj_step leaves the geoms where they were before its last integration.
        mujoco.mj_kinematics(self.model, self.data)
        joint = {name: float(values[0]) for name, values in self._qpos.items()}
        ids = list(self._things)
        centres, frames = self.data.geom_xpos[ids].tolist(), self.data.geom_xmat[ids].tolist()
        contacts = self.data.contact.geom.tolist()
        left, right = (self._touching(finger, contacts) for finger in self._fingers)
        return TableState(
            hand=Pose(joint["x"], joint["y"], joint["z"], joint["yaw"]),
            opening=joint["left_finger"] + joint["right_finger"],
            things={
                name: Pose(x, y, z, _yaw(frame))
                for name, (x, y, z), frame in zip(_THINGS, centres, frames, strict=True)
            },
            touched=left | right,
            gripped=left & right,
            slider=joint["slider"],
            drawer=joint["drawer"],
            light=self._light,
        )

    def _touching(self, finger: int, contacts: list[list[int]]) -> frozenset[str]:
        geoms = {geom for pair in contacts if finger in pair for geom in pair}
        return frozenset(self._things[geom] for geom in geoms if geom in self._things)


def _yaw(frame: list[float]) -> float:
    """The heading of a box's x axis, or of its y axis where it has tipped onto an end."""
    axis = 0 if abs(frame[6]) < math.sqrt(0.5) else 1
    return math.atan2(frame[3 + axis], frame[axis])
