"""The original simulator, ManiSkill2_real2sim on SAPIEN 2."""

import os
from functools import cache
from pathlib import Path

import cv2
import mani_skill2_real2sim.envs  # noqa: F401 (registers the tasks)
import numpy as np
import sapien.core as sapien
from mani_skill2_real2sim.utils.registration import REGISTERED_ENVS
from numpy.typing import NDArray

from udvla_bench import Actions
from udvla_bench.toolkit import Image
from udvla_envs.simpler.backend import CAMERA, Backend, Scene, as_array
from udvla_envs.simpler.tasks import BridgeTask, ObjectPoses


class Ms2Backend(Backend):
    def __init__(self, device: str | None, scene_root: Path) -> None:
        # Or SAPIEN warns at every episode that the new renderer shares the context of this one.
        os.environ.setdefault("MS2_RENDERER_LOG_LEVEL", "error")
        # The first renderer chooses the device. While it lives, so do the Vulkan context and its meshes
        # and shaders; drivers fail when every episode makes a context of its own.
        self._renderer = sapien.SapienRenderer(offscreen_only=True, device=device or "")
        self._scene_root = scene_root

    def reset(self, task: BridgeTask, start: int | ObjectPoses) -> None:
        if self.env is not None:
            self.env.close()
        # A new environment for each episode, as in the official evaluation.
        env = self.env = REGISTERED_ENVS[f"{task.env_id}-v0"].make(
            obs_mode="none",
            prepackaged_config=True,
            scene_root=str(self._scene_root),
            model_ids=[task.source, task.target],
        )
        if isinstance(start, ObjectPoses):
            env._xy_configs = [np.array([start.source, start.target])]
            env._quat_configs = [start.quaternions()]
            start = 0
        env.reset(options={"obj_init_options": {"episode_id": start}})

    def step(self, action: Actions) -> bool:
        self.env.step_action(action)
        return bool(self.env.evaluate()["success"])

    def draw(self) -> Image:
        env = self.env
        camera = env._cameras[CAMERA].camera
        env.update_render()
        camera.take_picture()
        scenery = {"arena", *env.rgb_always_overlay_objects}
        bodies = [actor for actor in env.get_actors() if actor.name not in scenery]
        ids = camera.get_uint32_texture("Segmentation")[..., 1]
        drawn = np.isin(ids, [body.id for body in bodies + env.agent.robot.get_links()])
        frame = _photo(env.rgb_overlay_path, camera.width, camera.height).copy()
        frame[drawn] = _to_bytes(camera.get_float_texture("Color")[drawn][:, :3])
        return frame

    def scene(self) -> Scene:
        env = self.env
        to_base = env.agent.robot.pose.inv()
        return Scene(
            gripper=as_array(to_base * env.tcp.pose),
            commanded=as_array(env.agent.controller.controllers["arm"]._target_pose),
            source=as_array(to_base * env.episode_source_obj.pose),
            target=as_array(to_base * env.episode_target_obj.pose),
            joints=env.agent.robot.get_qpos().astype(np.float64),
            holding=bool(env.consecutive_grasp),
        )


@cache
def _photo(path: str, width: int, height: int) -> Image:
    """The background, through the simulator's float types, whose rounding shows in its frames."""
    colours = cv2.cvtColor(cv2.imread(path), cv2.COLOR_BGR2RGB) / 255
    return _to_bytes(cv2.resize(colours, (width, height)).astype(np.float32))


def _to_bytes(colours: NDArray[np.float32]) -> Image:
    return np.clip(colours * 255, 0, 255).astype(np.uint8)
