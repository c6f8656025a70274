"""Steps the physics under robosuite's controller, to the same bits as robosuite's own loop.

That loop works out the dynamics three times in each substep, at one position and velocity. Here the
collisions and the other stages that depend on those alone run once.
"""

from collections.abc import Callable

import mujoco
import numpy as np
from numpy.typing import NDArray
from robosuite.utils.transform_utils import quat2axisangle

from udvla_envs.libero.scene import Scene

_SUBSTEPS = 25
_SENSED_SUBSTEP = 24
"""robosuite's sensor clock, which a reset and `set_init_state` each move on, fires one substep early."""
_VELOCITY_STAGE = int(mujoco.mjtStage.mjSTAGE_VEL)


class Arm:
    def __init__(self, scene: Scene) -> None:
        model, data, robot = scene.model, scene.data, scene.robot
        self._model, self._data, self._robot = model, data, robot
        self._qpos_ids = np.array(robot._ref_joint_pos_indexes)
        self._dof_ids = np.array(robot._ref_joint_vel_indexes)
        self._motor_ids = np.array(robot._ref_joint_actuator_indexes)
        self._min_torque, self._max_torque = robot.torque_limits
        self._finger_motor_ids = np.array(robot._ref_joint_gripper_actuator_indexes)
        low, high = model.actuator_ctrlrange[self._finger_motor_ids].T
        self._finger_middle, self._finger_reach = 0.5 * (high + low), 0.5 * (high - low)
        self._jacobian = np.zeros((6, model.nv))
        self._inertia = np.zeros((model.nv, model.nv))
        self._hand_quaternion = data.body(robot.robot_model.eef_name).xquat
        self.grip_position: NDArray[np.float64] = data.site_xpos[robot.eef_site_id]
        self.grip_rotation: NDArray[np.float64] = data.site_xmat[robot.eef_site_id].reshape(3, 3)
        """Live views of the point between the fingertips."""

    def step(self, action: NDArray[np.float64], sense: Callable[[], None] | None = None) -> None:
        """Apply an action for 50 ms. `sense` is called at the moment when LIBERO reads its sensors."""
        model, data, controller = self._model, self._data, self._robot.controller
        for substep in range(1, _SUBSTEPS + 1):
            mujoco.mj_step1(model, data)
            # The two solves under the old torques only move the warm start, by about 1e-12.
            # Contacts blow that up into millimetres, so they stay.
            mujoco.mj_forwardSkip(model, data, _VELOCITY_STAGE, 1)
            # False in an episode's first substep, which upstream steers by the pose before the start.
            if controller.new_update:
                mujoco.mj_forwardSkip(model, data, _VELOCITY_STAGE, 1)
                self._update_controller()
            if substep == 1:
                controller.set_goal(action[:6])
            self._drive(controller.run_controller(), self._robot.gripper.format_action(action[6:]))
            mujoco.mj_step2(model, data)
            if sense and substep == _SENSED_SUBSTEP:
                sense()

    def state(self) -> NDArray[np.float64]:
        """Position, axis-angle and the two fingers."""
        axis_angle = quat2axisangle(self._hand_quaternion[[1, 2, 3, 0]])
        return np.concatenate([self.grip_position, axis_angle, self.fingers])

    @property
    def fingers(self) -> NDArray[np.float64]:
        return self._data.qpos[self._robot._ref_gripper_joint_pos_indexes]

    def _update_controller(self) -> None:
        """The arrays keep the memory order that robosuite gives them, as BLAS rounds by it."""
        model, data, controller, dofs = self._model, self._data, self._robot.controller, self._dof_ids
        linear, angular, velocity = self._jacobian[:3], self._jacobian[3:], data.qvel
        mujoco.mj_jacSite(model, data, linear, angular, self._robot.eef_site_id)
        mujoco.mj_fullM(model, self._inertia, data.qM)
        controller.ee_pos, controller.ee_ori_mat = self.grip_position.copy(), self.grip_rotation.copy()
        controller.ee_pos_vel, controller.ee_ori_vel = linear.dot(velocity), angular.dot(velocity)
        controller.joint_pos, controller.joint_vel = data.qpos[self._qpos_ids], velocity[dofs]
        controller.J_pos, controller.J_ori = linear[:, dofs], angular[:, dofs]
        controller.J_full = self._jacobian[:, dofs]
        controller.mass_matrix = self._inertia[dofs][:, dofs]
        controller.new_update = False

    def _drive(self, torques: NDArray[np.float64], fingers: NDArray[np.float64]) -> None:
        controls = self._data.ctrl
        controls[self._motor_ids] = np.minimum(np.maximum(torques, self._min_torque), self._max_torque)
        controls[self._finger_motor_ids] = self._finger_middle + self._finger_reach * fingers
