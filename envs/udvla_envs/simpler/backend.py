"""What the adapter needs from either simulator."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from udvla_bench import Actions
from udvla_bench.toolkit import Image
from udvla_envs.simpler.tasks import BridgeTask, ObjectPoses

CAMERA = "3rd_view_camera"
_FINGER_RANGE_M = (0.015, 0.037)

Pose = NDArray[np.float64]
"""Position in metres, then a quaternion as w, x, y, z, in the robot's base frame."""


@dataclass(frozen=True)
class Scene:
    """The privileged state of one moment."""

    gripper: Pose
    commanded: Pose
    """The gripper pose that the controller aims at. Actions are added to this one."""
    source: Pose
    target: Pose
    joints: NDArray[np.float64]
    """Six arm joints in radians, then two fingers in metres."""
    holding: bool

    @property
    def openness(self) -> float:
        """From 0, closed, to 1."""
        return float(np.interp(self.joints[-2:].mean(), _FINGER_RANGE_M, (0, 1)))


class Backend(ABC):
    """One live environment, stepped below its `step` and `reset` so that only `draw` renders."""

    env: Any = None

    @abstractmethod
    def reset(self, task: BridgeTask, start: int | ObjectPoses) -> None:
        """Begin at the simulator's own episode id, or at a layout."""

    @abstractmethod
    def step(self, action: Actions) -> bool:
        """Apply a translation, a rotation vector and an opening. Returns the success flag."""

    @abstractmethod
    def draw(self) -> Image:
        """The frame that the simulator's own observation would hold now."""

    @abstractmethod
    def scene(self) -> Scene: ...

    @property
    def has_grasped(self) -> bool:
        """Whether the source was in the fingers at any step so far."""
        return bool(self.env.episode_stats["is_src_obj_grasped"])


def as_array(pose: Any) -> Pose:
    """A SAPIEN pose as seven numbers."""
    return np.concatenate([pose.p, pose.q], dtype=np.float64)
