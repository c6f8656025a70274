"""Draws LIBERO's frames, pixel for pixel, without the meshes that cannot show in them."""

from collections.abc import Sequence
from typing import Any

import mujoco
import numpy as np
from numpy.typing import NDArray

from udvla_bench.toolkit import Image
from udvla_envs.libero.catalog import CAMERAS
from udvla_envs.libero.changes import Arrangement
from udvla_envs.libero.scene import Scene
from udvla_envs.libero.visibility import Frustum, Mirror, bounding_corners

_MAX_GEOMS = 1000
_COLLISION_GROUP = 0
_NO_MESH = -1


class Cameras:
    """`expose` notes where everything is, which costs little. Only `develop` draws."""

    def __init__(self, scene: Scene, names: Sequence[str], size: int, gl_context: Any) -> None:
        self._model, self._data, self._size, self._gl_context = scene.model, scene.data, size, gl_context
        self._options = mujoco.MjvOption()
        self._options.geomgroup[_COLLISION_GROUP] = 0
        self._exposures = {name: mujoco.MjvScene(scene.model, _MAX_GEOMS) for name in names}
        scene.model.vis.global_.offwidth = scene.model.vis.global_.offheight = size
        self._last: dict[str, tuple[Arrangement, Image]] = {}
        self._has_shadows = bool(scene.model.light_castshadow.any())
        if not self._has_shadows:
            scene.model.vis.quality.shadowsize = 0
        gl_context.make_current()
        self._buffers = mujoco.MjrContext(scene.model, mujoco.mjtFontScale.mjFONTSCALE_50)

    def expose(self) -> None:
        camera = mujoco.MjvCamera()
        camera.type = mujoco.mjtCamera.mjCAMERA_FIXED
        for name, exposure in self._exposures.items():
            camera.fixedcamid = self._model.camera(CAMERAS[name]).id
            mujoco.mjv_updateScene(
                self._model, self._data, self._options, None, camera, mujoco.mjtCatBit.mjCAT_ALL, exposure
            )

    def develop(self) -> dict[str, Image]:
        """The frames of the last exposure, turned 180 degrees from OpenGL's as policies expect."""
        self._gl_context.make_current()
        mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, self._buffers)
        return {name: self._draw(name)[::-1, ::-1].copy() for name in self._exposures}

    def close(self) -> None:
        self._gl_context.make_current()
        self._buffers.free()

    def _draw(self, camera: str) -> Image:
        """A mirror makes MuJoCo draw every mesh twice, so its part of the frame gets a pass of its own."""
        exposure = self._exposures[camera]
        geoms = exposure.geoms[: exposure.ngeom]
        meshes = [geom for geom in geoms if geom.type == mujoco.mjtGeom.mjGEOM_MESH]
        hulls = bounding_corners(self._model, meshes)
        sight = Frustum(exposure, self._size)
        mirror = Mirror.among(geoms)
        window = mirror.window(sight) if mirror else None
        frame = np.empty((self._size, self._size, 3), np.uint8)
        if window != sight.whole:
            frame = self._draw_changes(camera, meshes, Arrangement.of(exposure, sight, hulls)).copy()
        if mirror and window:
            wanted = sight.may_see(hulls, window) | sight.may_see(mirror.reflect(hulls), window)
            part = np.s_[window.bottom : window.top, window.left : window.right]
            frame[part] = self._draw_pass(exposure, meshes, wanted, reflections=True)[part]
        return frame

    def _draw_changes(self, camera: str, meshes: list[mujoco.MjvGeom], now: Arrangement) -> Image:
        """The frame without reflections. Pixels that nothing has moved across are those of the last one."""
        changed = np.ones((self._size, self._size), bool)
        if (last := self._last.get(camera)) and not self._has_shadows:
            changed = now.changed_since(last[0], self._size)
        frame = self._draw_pass(
            self._exposures[camera], meshes, now.meshes_reaching(changed), reflections=False
        )
        if last:
            np.copyto(frame, last[1], where=~changed[..., None])
        self._last[camera] = now, frame
        return frame

    def _draw_pass(
        self,
        exposure: mujoco.MjvScene,
        meshes: list[mujoco.MjvGeom],
        wanted: NDArray[np.bool_],
        *,
        reflections: bool,
    ) -> Image:
        hidden = [(mesh, mesh.dataid) for mesh, shown in zip(meshes, wanted, strict=True) if not shown]
        for mesh, _ in hidden:
            mesh.dataid = _NO_MESH
        exposure.flags[mujoco.mjtRndFlag.mjRND_REFLECTION] = reflections
        viewport = mujoco.MjrRect(0, 0, self._size, self._size)
        mujoco.mjr_render(viewport, exposure, self._buffers)
        for mesh, dataid in hidden:
            mesh.dataid = dataid
        frame = np.empty((self._size, self._size, 3), np.uint8)
        mujoco.mjr_readPixels(frame, None, viewport, self._buffers)
        return frame
