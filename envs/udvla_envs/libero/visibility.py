"""Which meshes can colour which pixels. Every test errs towards drawing, so frames do not change."""

import itertools
from dataclasses import astuple, dataclass

import mujoco
import numpy as np
from numpy.typing import NDArray

Points = NDArray[np.float64]

CUBE = np.array(list(itertools.product((-1.0, 1.0), repeat=3)))
_MARGIN_PIXELS = 2
_OPAQUE = 0.995


@dataclass(frozen=True)
class Window:
    """A rectangle of pixels, counted from the bottom left. The right and the top are exclusive."""

    left: int
    bottom: int
    right: int
    top: int


class Frustum:
    """What the camera of an abstract scene sees, on a square image."""

    def __init__(self, scene: mujoco.MjvScene, size: int) -> None:
        camera = mujoco.mjv_averageCamera(*scene.camera)
        self.position = camera.pos.astype(np.float64)
        self.whole = Window(0, 0, size, size)
        self._near = camera.frustum_near
        focal, centre = size / 2 * camera.frustum_near / camera.frustum_top, size / 2 * camera.forward
        right = np.cross(camera.forward, camera.up)
        self._projection = np.array([focal * right + centre, focal * camera.up + centre, camera.forward])

    def may_see(self, hulls: Points, window: Window) -> NDArray[np.bool_]:
        """For each set of corners, (..., n, 3), whether their hull can reach into the window."""
        x, y, depth = self._project(hulls)
        beyond_an_edge = [
            x < (window.left - _MARGIN_PIXELS) * depth,
            x > (window.right + _MARGIN_PIXELS) * depth,
            y < (window.bottom - _MARGIN_PIXELS) * depth,
            y > (window.top + _MARGIN_PIXELS) * depth,
            depth < 0,
        ]
        return ~np.all(beyond_an_edge, axis=-1).any(axis=0)

    def window_around(self, corners: Points) -> Window | None:
        """A window that holds all that shows of the corners' hull. None if nothing does."""
        left, bottom, right, top = self.edges_around(corners[None])[0].tolist()
        return Window(left, bottom, right, top) if left < right else None

    def edges_around(self, hulls: Points) -> NDArray[np.int64]:
        """The four edges of such a window for each of (hulls, n, 3). All are 0 where nothing shows."""
        x, y, depth = self._project(hulls)
        pixels = np.stack([x, y], axis=1) / np.maximum(depth, self._near)[:, None]
        edges = np.hstack([pixels.min(axis=2) - _MARGIN_PIXELS, pixels.max(axis=2) + _MARGIN_PIXELS + 1])
        edges[depth.min(axis=1) < self._near] = astuple(self.whole)
        edges[~self.may_see(hulls, self.whole)] = 0
        return np.clip(edges, 0, self.whole.right).astype(np.int64)

    def _project(self, points: Points) -> Points:
        """Column and row, both times the depth, and the depth."""
        return np.moveaxis((points - self.position) @ self._projection.T, -1, 0)


class Mirror:
    """The one surface in which MuJoCo draws reflections: a plane, or the top of a box such as the stove."""

    def __init__(self, geom: mujoco.MjvGeom) -> None:
        rotation = geom.mat.reshape(3, 3).astype(np.float64)
        is_box = geom.type == mujoco.mjtGeom.mjGEOM_BOX
        self._normal = rotation[:, 2]
        self._centre = geom.pos + is_box * geom.size[2] * self._normal
        self._corners = self._centre + (CUBE[::2] * geom.size * [1, 1, 0]) @ rotation.T if is_box else None

    @classmethod
    def among(cls, geoms: tuple[mujoco.MjvGeom, ...]) -> "Mirror | None":
        flat = (int(mujoco.mjtGeom.mjGEOM_PLANE), int(mujoco.mjtGeom.mjGEOM_BOX))
        shiny = (geom for geom in geoms if geom.type in flat and geom.reflectance and geom.rgba[3] >= _OPAQUE)
        return next(map(cls, shiny), None)

    def window(self, sight: Frustum) -> Window | None:
        return sight.whole if self._corners is None else sight.window_around(self._corners)

    def reflect(self, points: Points) -> Points:
        return points - 2 * ((points - self._centre) @ self._normal)[..., None] * self._normal


def bounding_corners(model: mujoco.MjModel, meshes: list[mujoco.MjvGeom]) -> Points:
    """The corners of a box around each mesh, (meshes, 8, 3)."""
    boxes = model.geom_aabb[[mesh.objid for mesh in meshes]]
    corners = boxes[:, None, :3] + CUBE * boxes[:, None, 3:]
    rotations = np.reshape([mesh.mat for mesh in meshes], (-1, 3, 3))
    return corners @ rotations.transpose(0, 2, 1) + np.array([mesh.pos for mesh in meshes])[:, None]
