"""Both cameras, drawn by casting MuJoCo's rays, so that no GL is needed."""

import itertools

import mujoco
import numpy as np
from numpy.typing import NDArray

from udvla_bench.toolkit import Image
from udvla_envs.tabletop.world import World

Floats = NDArray[np.float64]

# Geom groups, as scene.xml describes them.
_SEEN_BY_WRIST = np.array([1, 1, 0, 0, 0, 0], np.uint8)
_FIXED = np.array([1, 0, 0, 1, 0, 0], np.uint8)
_EVERYTHING = np.ones(6, np.uint8)

_WRIST_HEIGHT = 0.8
_GAUGE_PIXELS = 8
_MAIN_POSITION = np.array([0.13, -0.56, 0.52])
_MAIN_FOCUS = np.array([0.0, 0.04, 0.05])
_MAIN_FOCAL_HEIGHTS = 1.75
_LIGHT_POSITION = np.array([-0.5, -0.7, 2.0])
_AMBIENT = 0.55
_CORNERS = np.array(list(itertools.product((-1.0, 1.0), repeat=3)))


class WristCamera:
    """Rides high above the hand, neither rising nor turning with it, and looks past the hand and what it
    carries at flat colours on black. Its lens magnifies the centre, where a grip needs precision.

    Three grey stripes in the lower left corner are gauges of the hand's height, yaw and opening, for
    policies that take images alone.
    """

    def __init__(self, world: World, size: tuple[int, int]) -> None:
        self._world = world
        self._size = size
        down, across = (_pixel_centres(2 * side) for side in size)
        y, x = np.meshgrid(-_lens(down), _lens(across), indexing="ij")
        rays = np.stack([x, y, np.full_like(x, -_WRIST_HEIGHT)], axis=-1)
        # Each pixel is the mean of 2 x 2 rays; with those as the first axis, that is a sum of four slabs.
        self._rays = rays.reshape(size[0], 2, size[1], 2, 3).transpose(1, 3, 0, 2, 4).reshape(-1, 3)
        self._gauges = [world.model.joint(name) for name in ("z", "yaw", "left_finger")]

    def draw(self) -> Image:
        state = self._world.state
        origin = np.array([state.hand.x, state.hand.y, _WRIST_HEIGHT])
        geoms, _ = _cast(self._world, origin, self._rays, _SEEN_BY_WRIST, ignored=state.carried)
        quarters = np.zeros((self._world.model.ngeom + 1, 3), np.uint8)
        quarters[:-1] = self._world.model.geom_rgba[:, :3] * 63
        image = quarters.take(geoms, axis=0).reshape(4, *self._size, 3).sum(axis=0, dtype=np.uint8)
        stripes = np.array_split(image[-_GAUGE_PIXELS:, :_GAUGE_PIXELS], len(self._gauges))
        for stripe, joint in zip(stripes, self._gauges, strict=True):
            stripe[:] = np.interp(self._world.data.qpos[joint.qposadr[0]], joint.range, (0, 255))
        return image


class MainCamera:
    """A fixed view of the whole table, shaded and with shadows."""

    def __init__(self, world: World, size: tuple[int, int]) -> None:
        self._world = world
        self._size = np.array(size)
        forward = _unit(_MAIN_FOCUS - _MAIN_POSITION)
        right = _unit(np.cross(forward, (0, 0, 1)))
        self._axes = np.stack([np.cross(forward, right), right, forward])
        self._focal = _MAIN_FOCAL_HEIGHTS * size[0]
        pixels = (np.indices(size).transpose(1, 2, 0) + 0.5 - self._size / 2) / self._focal
        self._rays = _unit(pixels @ self._axes[:2] + forward)
        self._moving = np.flatnonzero(_FIXED[world.model.geom_group] == 0)
        self._backdrop: Image | None = None

    def draw(self) -> Image:
        if self._backdrop is None:
            self._backdrop = self._shade(self._rays.reshape(-1, 3), _FIXED).reshape(self._rays.shape)
        image = self._backdrop.copy()
        changed = self._pixels_near_moving_geoms()
        image[changed] = self._shade(self._rays[changed], _EVERYTHING)
        return image

    def _pixels_near_moving_geoms(self) -> NDArray[np.bool_]:
        """Rectangles around each moving geom and around its shadow, the only pixels that need new rays."""
        model, data = self._world.model, self._world.data
        frames = data.geom_xmat[self._moving].reshape(-1, 3, 3)
        offsets = (_CORNERS * model.geom_size[self._moving, None]) @ frames.transpose(0, 2, 1)
        corners = data.geom_xpos[self._moving, None] + offsets
        from_light = corners - _LIGHT_POSITION
        shadows = corners - from_light * corners[..., 2:] / from_light[..., 2:]
        seen = (np.concatenate([corners, shadows], axis=1) - _MAIN_POSITION) @ self._axes.T
        pixels = (seen[..., :2] / seen[..., 2:] * self._focal + self._size / 2).clip(0, self._size)
        changed = np.zeros(tuple(self._size), np.bool_)
        for first, last in zip(pixels.min(axis=1).astype(int), pixels.max(axis=1).astype(int), strict=True):
            changed[first[0] : last[0] + 1, first[1] : last[1] + 1] = True
        return changed

    def _shade(self, rays: Floats, groups: NDArray[np.uint8]) -> Image:
        model, data = self._world.model, self._world.data
        geoms, distances = _cast(self._world, _MAIN_POSITION, rays, groups)
        points = _MAIN_POSITION + rays * distances[:, None]
        frames = data.geom_xmat.reshape(-1, 3, 3)
        local = np.einsum("nij,ni->nj", frames.take(geoms, 0), points - data.geom_xpos.take(geoms, 0))
        face = (np.abs(local) - model.geom_size.take(geoms, 0)).argmax(axis=1)
        outward = np.sign(local[np.arange(len(face)), face])
        facing = (_unit(_LIGHT_POSITION) @ frames)[geoms, face] * outward
        first_lit, _ = _cast(self._world, _LIGHT_POSITION, points - _LIGHT_POSITION, groups)
        brightness = _AMBIENT + (1 - _AMBIENT) * facing.clip(0) * (first_lit == geoms)
        return (model.geom_rgba[:, :3].take(geoms, 0) * (255 * brightness[:, None])).astype(np.uint8)


def _cast(
    world: World, origin: Floats, rays: Floats, groups: NDArray[np.uint8], ignored: str | None = None
) -> tuple[NDArray[np.int32], Floats]:
    """The geom that each ray meets first (-1 for none), and how many ray lengths away."""
    geoms, distances = np.empty(len(rays), np.int32), np.empty(len(rays))
    body = world.model.body(ignored).id if ignored else -1
    # MuJoCo 3.5 added a required argument for surface normals.
    normals = (None,) if mujoco.mj_version() >= 3_005_000 else ()
    mujoco.mj_multiRay(
        world.model,
        world.data,
        origin,
        rays.ravel(),
        groups,
        1,
        body,
        geoms,
        distances,
        *normals,
        len(rays),
        10,
    )
    return geoms, distances


def _pixel_centres(count: int) -> Floats:
    return (2 * np.arange(count) + 1) / count - 1


def _lens(offsets: Floats) -> Floats:
    """From the offset in the image, -1 to 1, to that on the table, in metres."""
    return 0.16 * offsets + 0.13 * offsets**3


def _unit(vectors: Floats) -> Floats:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)
