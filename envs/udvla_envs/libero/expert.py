"""A scripted expert for the tasks that put one object in or on another. It reads the true poses."""

from collections.abc import Callable, Iterator

import numpy as np
from scipy.spatial.transform import Rotation

from udvla_bench import Actions
from udvla_envs.libero.arm import Arm
from udvla_envs.libero.grasping import Grasp, Surroundings, Vector
from udvla_envs.libero.scene import Scene

_OPEN, _CLOSE = -1.0, 1.0
_GAIN_PER_METRE = 22.0
_GAIN_PER_RADIAN = 1.5
_HEADROOM = 0.03
_HOVER = 0.06
_FINGER_STEPS = 9
_PATIENCE_STEPS = 40
_EMPTY_GAP = 0.002
_UP = np.array([0.0, 0.0, 1.0])


class Expert:
    """Every move steers by the present state, and a lost object is picked up again."""

    def __init__(self, scene: Scene, arm: Arm) -> None:
        ((_, name, destination),) = scene.env.parsed_problem["goal_state"]
        self._arm = arm
        self._object = Surroundings(scene, arm, name)
        self._destination = scene.env.object_states_dict[destination]
        self._actions = self._script()

    def act(self) -> Actions:
        return next(self._actions)

    def _script(self) -> Iterator[Actions]:
        while True:
            grasp = self._object.best_grasp()
            yield from self._pick(grasp)
            yield from self._carry(grasp)
            yield from self._work_fingers(grasp, _OPEN)

    def _pick(self, grasp: Grasp) -> Iterator[Actions]:
        def grip() -> Vector:
            return self._object.position + grasp.offset

        yield from self._move(lambda: grip() + _HOVER * _UP, grasp, tolerance=0.012)
        yield from self._move(grip, grasp, tolerance=0.006)
        yield from self._work_fingers(grasp, _CLOSE)

    def _carry(self, grasp: Grasp) -> Iterator[Actions]:
        """Rise over what is in the way, cross, and come down once above the destination."""
        while self._is_holding(grasp):
            position, goal = self._object.position, self._destination.get_geom_state()["pos"]
            error = goal - position
            rise = self._object.highest_between(position, goal) + _HEADROOM - self._object.height_range()[0]
            if np.linalg.norm(error[:2]) > 0.02:
                error[2] = rise
                error[:2] *= np.clip(1.5 - rise / _HEADROOM, 0, 1)
            else:
                error[2] = min(error[2], -0.02)
            yield self._steer(error, grasp, _CLOSE)

    def _is_holding(self, grasp: Grasp) -> bool:
        slip = np.linalg.norm(self._object.position + grasp.offset - self._arm.grip_position)
        return bool(np.ptp(self._arm.fingers) > _EMPTY_GAP and slip < 0.06)

    def _move(self, target: Callable[[], Vector], grasp: Grasp, tolerance: float) -> Iterator[Actions]:
        for _ in range(_PATIENCE_STEPS):
            error = target() - self._arm.grip_position
            if np.linalg.norm(error) < tolerance and np.linalg.norm(self._turn_to(grasp)) < 0.1:
                return
            # Come down late, so that the fingers do not sweep through what stands around.
            if error[2] < 0:
                error[2] *= np.clip(1.5 - np.linalg.norm(error[:2]) / _HOVER, 0, 1)
            yield self._steer(error, grasp, _OPEN)

    def _work_fingers(self, grasp: Grasp, gripper: float) -> Iterator[Actions]:
        for _ in range(_FINGER_STEPS):
            yield self._steer(np.zeros(3), grasp, gripper)

    def _steer(self, error: Vector, grasp: Grasp, gripper: float) -> Actions:
        move = _GAIN_PER_METRE * error
        move[:2] /= max(1, *abs(move[:2]))
        action = [*move, *(_GAIN_PER_RADIAN * self._turn_to(grasp)), gripper]
        return np.clip(action, -1, 1).astype(np.float32)

    def _turn_to(self, grasp: Grasp) -> Vector:
        return Rotation.from_matrix(grasp.rotation @ self._arm.grip_rotation.T).as_rotvec()
