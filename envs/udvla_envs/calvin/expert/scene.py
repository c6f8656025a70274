"""The privileged state that the expert reads. Metres, in the world frame: x right, y back, z up."""

from typing import Any

import numpy as np
import pybullet
from numpy.typing import NDArray

Vector = NDArray[np.float64]

TABLE_Z = 0.44


class Block:
    def __init__(self, uid: int, robot_uid: int) -> None:
        self._uid = uid
        self._robot_uid = robot_uid
        self.size = np.array(pybullet.getCollisionShapeData(uid, -1)[0][3])

    @property
    def position(self) -> Vector:
        return np.array(pybullet.getBasePositionAndOrientation(self._uid)[0])

    @property
    def axes(self) -> Vector:
        """One row for each edge direction, in the order of `size`."""
        quaternion = pybullet.getBasePositionAndOrientation(self._uid)[1]
        return np.reshape(pybullet.getMatrixFromQuaternion(quaternion), (3, 3)).T

    @property
    def reach(self) -> Vector:
        """How far it extends from its centre along x, y and z."""
        return self.size @ np.abs(self.axes) / 2

    @property
    def held(self) -> bool:
        return len({contact[4] for contact in pybullet.getContactPoints(self._uid, self._robot_uid)}) > 1


class Scene:
    """Fixtures are located from the table's links, each of which moves with its joint."""

    def __init__(self, env: Any) -> None:
        self._table = env.scene.fixed_objects[0]
        self.slider, self.drawer = env.scene.doors
        self.blocks = {
            block.name.removeprefix("block_"): Block(block.uid, env.robot.robot_uid)
            for block in env.scene.movable_objects
        }

    @property
    def button(self) -> Vector:
        return self._locate("button_link", 0, 0, 0.024)

    @property
    def switch_tip(self) -> Vector:
        return self._locate("switch_link", 0, -0.049, 0.037)

    @property
    def slider_handle(self) -> Vector:
        return self._locate("slide_link", 0.14, -0.075, 0)

    @property
    def drawer_handle(self) -> Vector:
        """The gap between the handle and the drawer's front."""
        return self._locate("drawer_link", 0, -0.213, 0.053)

    @property
    def drawer_floor(self) -> Vector:
        return self._locate("drawer_link", 0, -0.06, 0.022)

    @property
    def shelf(self) -> Vector:
        """The middle of the cabinet's floor. The door covers either half."""
        return self._locate("plank_link", 0, 0, 0.021)

    def others(self, block: Block) -> list[Block]:
        return [other for other in self.blocks.values() if other is not block]

    def _locate(self, link: str, *offset: float) -> Vector:
        origin = pybullet.getLinkState(self._table.uid, self._table.info_dict["links"][link])[4]
        return np.add(origin, offset)
