"""The ManiSkill3 port, mani-skill 3.0.1."""

import gc
import logging
from typing import Any, ClassVar

import numpy as np
import sapien
import torch
from mani_skill.utils.registration import REGISTERED_ENVS
from scipy.spatial.transform import Rotation

from udvla_bench import Actions
from udvla_bench.toolkit import Image
from udvla_envs.simpler.backend import CAMERA, Backend, Scene, as_array
from udvla_envs.simpler.tasks import BridgeTask, ObjectPoses

# How the eggplant comes to rest in the original. Set down upright in the port, it rolls across the sink.
_EGGPLANT_REST_HEIGHT_M = 0.9385
_EGGPLANT_REST_TILT_RAD = np.radians([-8, -12])


class Ms3Backend(Backend):
    def __init__(self, device: str | None) -> None:
        # It repeats three harmless warnings at every reset.
        logging.getLogger("mani_skill ").setLevel(logging.ERROR)
        # Every reset runs the garbage collector, which would spend most of the reset on imported modules.
        gc.freeze()
        # While this lives, so do the Vulkan context and its meshes and shaders.
        self._render_system = sapien.render.RenderSystem(sapien.Device(device) if device else None)
        # The shader multiplies this table by an environment map, which is black in these scenes. Left to
        # compute the real one, a software renderer takes over ten seconds.
        self._blank_brdf = sapien.render.RenderTexture(np.zeros((1, 1, 4), np.uint8), 2, "R8G8B8A8Unorm")
        self._task: BridgeTask | None = None

    def reset(self, task: BridgeTask, start: int | ObjectPoses) -> None:
        if task != self._task:
            self._build(task)
        env = self.env
        env.xyz_configs, env.quat_configs = self._own_layouts
        if isinstance(start, ObjectPoses):
            self._place(task, start)
            start = 0
        # Without a new scene, the solver's state carries over from the last episode.
        env.reset(seed=0, options={"episode_id": start, "reconfigure": True})
        self._camera = env._sensors[CAMERA].camera._render_cameras[0]
        self._camera.set_texture("BRDFLUT", self._blank_brdf)

    def _place(self, task: BridgeTask, layout: ObjectPoses) -> None:
        """Make `layout` the port's only one."""
        positions = self.env.xyz_configs[:1].clone()
        positions[0, :, :2] = torch.tensor([layout.source, layout.target])
        if task.in_sink:
            positions[0, 0, 2] = _EGGPLANT_REST_HEIGHT_M
        self.env.xyz_configs = positions
        tilt = _EGGPLANT_REST_TILT_RAD if task.in_sink else (0, 0)
        self.env.quat_configs = torch.tensor(layout.quaternions(*tilt)[None])

    def _build(self, task: BridgeTask) -> None:
        if self.env is not None:
            self.env.close()
        self._task = None
        env_class = _isolated(REGISTERED_ENVS[f"{task.env_id}-v1"].cls, self._render_system.device)
        self.env = env_class(obs_mode="none", sim_backend="physx_cpu", render_backend="cpu")
        self._own_layouts = self.env.xyz_configs, self.env.quat_configs
        self._task = task

    def step(self, action: Actions) -> bool:
        action[3:6] = Rotation.from_rotvec(action[3:6]).as_euler("XYZ")
        env = self.env
        env.agent.set_action(torch.from_numpy(action)[None])
        # These tasks do nothing between physics steps, so the port's hooks are left out.
        advance = env.scene.px.step
        for _ in range(env._sim_steps_per_control):
            advance()
        return bool(env.evaluate()["success"])

    def draw(self) -> Image:
        env = self.env
        env.scene.update_render(update_human_render_cameras=False)
        self._camera.take_picture()
        ids = self._camera.get_picture("PositionSegmentation")[..., 3]
        drawn = np.isin(ids, env._segmentation_ids_to_keep.numpy())
        frame = env._rgb_overlay_images[CAMERA].numpy().copy()
        frame[drawn] = self._camera.get_picture("Color")[drawn][:, :3]
        return frame

    def scene(self) -> Scene:
        env = self.env
        robot = env.agent.robot
        to_base = robot.pose.sp.inv()
        return Scene(
            gripper=as_array(to_base * robot.links_map["ee_gripper_link"].pose.sp),
            commanded=as_array(env.agent.controller.controllers["arm"]._target_pose.sp),
            source=as_array(to_base * env.objs[env.source_obj_name].pose.sp),
            target=as_array(to_base * env.objs[env.target_obj_name].pose.sp),
            joints=robot.get_qpos()[0].numpy().astype(np.float64),
            holding=bool(env.consecutive_grasp),
        )


def _isolated(env_class: Any, render_device: Any) -> Any:
    """The port's task, made to draw nothing by itself and to share nothing with other tasks."""

    class Isolated(env_class):
        SUPPORTED_OBS_MODES = ("none",)
        # The port keeps both on a base class, where one task's photo and visible objects reach the next.
        _rgb_overlay_images: ClassVar[dict[str, Any]] = {}
        _objects_to_remove_from_greenscreen: ClassVar[list[Any]] = []

        def _setup_scene(self) -> None:
            # Choosing the device through `render_backend` would need a torch built with CUDA.
            self._render_device = render_device
            super()._setup_scene()

    return Isolated
