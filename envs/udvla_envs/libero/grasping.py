"""The geometry that the scripted expert plans on: where to take hold of an object, and what is in the way."""

from dataclasses import dataclass

import mujoco
import numpy as np
from numpy.typing import NDArray

from udvla_envs.libero.arm import Arm
from udvla_envs.libero.scene import Scene

Vector = NDArray[np.float64]

_YAWS = np.radians(np.arange(-90, 91, 15))
_OPENING = 0.075
"""The widest object that the fingers go around, in metres. A wider one is pinched at its rim."""
_RIM_INSET = 0.008
_DEPTH = 0.025
_LOWEST_GRIP = 0.011
_AMPLE_CLEARANCE = 0.012
_CORRIDOR = 0.12
_METRES_PER_RADIAN = 0.002
"""The clearance that is worth a turn of the wrist."""


@dataclass(frozen=True)
class Grasp:
    offset: Vector
    """From the object's origin to the point between the fingertips."""
    rotation: Vector
    """Of the hand: the fingers close along its first column and point along its last."""


class Surroundings:
    """The collision boxes of a scene's objects and fixtures, as they stand around one object."""

    def __init__(self, scene: Scene, arm: Arm, name: str) -> None:
        self._model, self._data, self._arm = scene.model, scene.data, arm
        body = scene.env.obj_body_id[name]
        self.position: Vector = scene.data.xpos[body]
        solid = (scene.model.geom_contype | scene.model.geom_conaffinity) > 0
        owners = scene.model.body_rootid[scene.model.geom_bodyid]
        self._own = np.flatnonzero(solid & (owners == body))
        self._others = np.flatnonzero(
            solid & (owners != body) & np.isin(owners, [*scene.env.obj_body_id.values()])
        )
        self._hand = [scene.model.geom(geom).id for geom in scene.robot.gripper.contact_geoms]

    def best_grasp(self) -> Grasp:
        """From above: across the narrow side, clear of the neighbours, with little turning of the wrist."""
        bottom, top = self.height_range()
        height = max(top - _DEPTH, bottom + _LOWEST_GRIP)
        clasps, pinches = [], []
        for yaw in _YAWS:
            across, along = np.array([-np.sin(yaw), np.cos(yaw), 0]), np.array([np.cos(yaw), np.sin(yaw), 0])
            rotation = np.column_stack([across, along, [0, 0, -1]])
            middle = np.mean(self._span(along)) * along + [0, 0, height]
            low, high = self._span(across)
            cost = _METRES_PER_RADIAN * abs(yaw)
            if high - low < _OPENING:
                clasps.append((cost + high - low, middle + (low + high) / 2 * across, rotation))
            for rim in (low + _RIM_INSET, high - _RIM_INSET):
                pinches.append((cost, middle + rim * across, rotation))
        _, point, rotation = min(clasps or pinches, key=lambda grip: grip[0] - self._clearance(*grip[1:]))
        return Grasp(point - self.position, rotation)

    def height_range(self) -> tuple[float, float]:
        return self._span(np.array([0.0, 0.0, 1.0]))

    def highest_between(self, start: Vector, end: Vector) -> float:
        """The top of the tallest other thing near the straight way from `start` to `end`."""
        centres = self._data.geom_xpos[self._others]
        reach = self._reach(self._others, np.eye(3))
        way = np.linspace(start[:2], end[:2], 12)[:, None]
        gaps = np.linalg.norm(np.maximum(abs(way - centres[:, :2]) - reach[:, :2], 0), axis=-1).min(axis=0)
        return float(np.max(centres[:, 2] + reach[:, 2], where=gaps < _CORRIDOR, initial=-np.inf))

    def _span(self, direction: Vector) -> tuple[float, float]:
        """The least and the most that the object reaches in a direction."""
        centres = self._data.geom_xpos[self._own] @ direction
        reach = self._reach(self._own, direction[None])[:, 0]
        return float(min(centres - reach)), float(max(centres + reach))

    def _reach(self, geoms: NDArray[np.intp], directions: Vector) -> Vector:
        """How far each box reaches from its centre in each direction."""
        axes = self._data.geom_xmat[geoms].reshape(-1, 3, 3)
        return np.einsum("gda,ga->gd", abs(directions @ axes), self._model.geom_size[geoms])

    def _clearance(self, point: Vector, rotation: Vector) -> float:
        """How near the hand would be to other things at this pose. Its geoms go there for a moment."""
        positions, rotations = self._data.geom_xpos, self._data.geom_xmat
        before = positions[self._hand], rotations[self._hand]
        turn = rotation @ self._arm.grip_rotation.T
        positions[self._hand] = point + (before[0] - self._arm.grip_position) @ turn.T
        rotations[self._hand] = (turn @ before[1].reshape(-1, 3, 3)).reshape(-1, 9)
        near = self._others[np.linalg.norm(positions[self._others] - point, axis=1) < 0.3]
        distances = [
            mujoco.mj_geomDistance(self._model, self._data, part, other, _AMPLE_CLEARANCE, None)
            for part in self._hand
            for other in near
        ]
        positions[self._hand], rotations[self._hand] = before
        return min(distances, default=_AMPLE_CLEARANCE)
