"""Which pixels can differ from a camera's last frame. Objects at rest keep their poses to the bit."""

from dataclasses import dataclass

import mujoco
import numpy as np
from numpy.typing import NDArray

from udvla_envs.libero.visibility import CUBE, Frustum, Points


@dataclass(frozen=True)
class Arrangement:
    """All that decides a frame of one scene, if it has no shadows and no mirror."""

    view: bytes
    """The camera and the lights."""
    geoms: NDArray[np.float64]
    """A row for each: what it is, its pose, its size and its colour."""
    edges: NDArray[np.int64]
    """Of the window that each can colour."""

    @classmethod
    def of(cls, scene: mujoco.MjvScene, sight: Frustum, mesh_hulls: Points) -> "Arrangement":
        cameras = [[each.pos, each.forward, each.up] for each in scene.camera]
        lights = [[each.pos, each.dir, each.diffuse] for each in scene.lights[: scene.nlight]]
        rows = np.array(
            [
                np.concatenate(((geom.type, geom.objid), geom.pos, geom.size, geom.rgba, geom.mat.ravel()))
                for geom in scene.geoms[: scene.ngeom]
            ]
        )
        kinds, centres, sizes, alphas = rows[:, 0], rows[:, 2:5], rows[:, 5:8], rows[:, 11]
        hulls = centres[:, None] + CUBE * np.abs(sizes).sum(axis=1)[:, None, None]
        hulls[kinds == int(mujoco.mjtGeom.mjGEOM_MESH)] = mesh_hulls
        edges = sight.edges_around(hulls)
        edges[kinds == int(mujoco.mjtGeom.mjGEOM_PLANE)] = 0, 0, sight.whole.right, sight.whole.top
        edges[(alphas <= 0) & (kinds != int(mujoco.mjtGeom.mjGEOM_MESH))] = 0  # robosuite's hidden markers
        return cls(np.array(cameras + lights).tobytes(), rows, edges)

    def changed_since(self, earlier: "Arrangement", size: int) -> NDArray[np.bool_]:
        """For each pixel, from the bottom left, whether it must be drawn again."""
        if self.view != earlier.view or self.geoms.shape != earlier.geoms.shape:
            return np.ones((size, size), bool)
        moved, changed = (self.geoms != earlier.geoms).any(axis=1), np.zeros((size, size), bool)
        for left, bottom, right, top in np.vstack([self.edges[moved], earlier.edges[moved]]):
            changed[bottom:top, left:right] = True
        return changed

    def meshes_reaching(self, pixels: NDArray[np.bool_]) -> NDArray[np.bool_]:
        edges = self.edges[self.geoms[:, 0] == int(mujoco.mjtGeom.mjGEOM_MESH)]
        return np.array([pixels[bottom:top, left:right].any() for left, bottom, right, top in edges], bool)
