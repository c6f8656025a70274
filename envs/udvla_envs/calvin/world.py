"""calvin_env's simulation, stepped without the frames and readings that nobody asked for."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import pybullet

from udvla_bench.toolkit import Image
from udvla_envs.calvin.shadows import ShadowMap
from udvla_envs.calvin.starts import Start
from udvla_envs.calvin.tasks import COLOURS
from udvla_envs.calvin.upstream import close_env, make_env

CAMERA_NAMES = {"main": "static", "wrist": "gripper"}

# pybullet's EGL renderer keeps the textures of every load (11 MB) until it disconnects, and
# connecting costs several loads' time.
_LOADS_PER_CONNECTION = 16


class World:
    def __init__(self, root: Path, cameras: Sequence[str], egl: bool) -> None:
        self._root = root
        self._cameras = tuple(cameras)
        self._egl = egl and bool(cameras)
        self._connect("D")

    def reset(self, start: Start) -> None:
        """Start as a new env would. `env.reset` alone leaves solver state from the last episode."""
        if self._loads == _LOADS_PER_CONNECTION or start.scene != self._scene:
            close_env(self.env)
            self._connect(start.scene)
        if self._loads:
            # Loading scatters the blocks with this generator, and that still tells after they are moved.
            self.env.scene.np_random = np.random.default_rng(0)
            self.env.robot.gripper_action = 1
            self.env.load()
        self._loads += 1
        fixtures, *poses = np.split(start.scene_obs, 4)
        blocks = {f"block_{colour}": pose for colour, pose in zip(COLOURS, poses, strict=True)}
        # Each scene lists its blocks in an order of its own.
        ordered = [blocks[block.name] for block in self.env.scene.movable_objects]
        self.env.reset(start.robot_obs, np.concatenate([fixtures, *ordered]))

    def step(self, action: Any) -> None:
        """`env.step` without its observation and info."""
        self.env.robot.apply_action(action)
        for _ in range(self.env.action_repeat):
            pybullet.stepSimulation(self.env.cid)
        self.env.scene.step()

    def live_info(self) -> dict[str, Any]:
        """`env.get_info()` for the oracle, each part read only if it is looked up before the next step."""
        scene = self.env.scene

        def read_kind(kind: str) -> _OnDemand:
            parts = {part.name: part for part in getattr(scene, kind)}
            return _OnDemand(lambda name: parts[name].get_info())

        return _OnDemand(
            lambda key: _OnDemand(read_kind) if key == "scene_info" else self.env.robot.get_observation()[1]
        )

    def images(self) -> dict[str, Image]:
        images: dict[str, Image] = {}
        for name, camera in self._lenses.items():
            with self._shadows_for(is_first=not images):
                images[name] = self._draw(camera)
        return images

    def _shadows_for(self, *, is_first: bool) -> AbstractContextManager[None]:
        if not self._shadows:
            return nullcontext()
        if not is_first:
            return self._shadows.kept()
        places = [
            pybullet.getBasePositionAndOrientation(block.uid, physicsClientId=self.env.cid)[0]
            for block in self.env.scene.movable_objects
        ]
        return self._shadows.redrawn(np.linalg.norm(places, axis=1).max())

    def _connect(self, scene: str) -> None:
        self._scene = scene
        self.env = make_env(self._root, scene, [CAMERA_NAMES[name] for name in self._cameras], self._egl)
        self._lenses = dict(zip(self._cameras, self.env.cameras, strict=True))
        self.env.cameras = []
        self._loads = 0
        if self._egl:
            # A connection's first two images are lit differently from all later ones.
            for _ in range(2):
                self._draw(self._lenses[self._cameras[0]])
        self._shadows = ShadowMap() if self._egl else None

    def _draw(self, camera: Any) -> Image:
        """What `camera.render()` draws, without the segmentation pass and the depth conversion."""
        view = camera.viewMatrix if camera.name == "static" else self._wrist_view(camera)
        projection = pybullet.computeProjectionMatrixFOV(
            camera.fov, camera.aspect, camera.nearval, camera.farval
        )
        pixels = pybullet.getCameraImage(
            camera.width,
            camera.height,
            view,
            projection,
            flags=pybullet.ER_NO_SEGMENTATION_MASK,
            physicsClientId=self.env.cid,
        )[2]
        # A pybullet that pip compiled gives a tuple, which numpy alone reads several times slower.
        rgba = np.frombuffer(bytes(pixels), np.uint8).reshape(camera.height, camera.width, 4)
        return np.ascontiguousarray(rgba[..., :3])

    def _wrist_view(self, camera: Any) -> Any:
        eye, quaternion = pybullet.getLinkState(
            camera.robot_uid, camera.gripper_cam_link, physicsClientId=self.env.cid
        )[:2]
        _, forward, down = np.reshape(pybullet.getMatrixFromQuaternion(quaternion), (3, 3)).T
        return pybullet.computeViewMatrix(eye, eye + forward, -down)


class _OnDemand(dict[str, Any]):
    def __init__(self, read: Callable[[str], Any]) -> None:
        self._read = read

    def __missing__(self, key: str) -> Any:
        self[key] = self._read(key)
        return self[key]
