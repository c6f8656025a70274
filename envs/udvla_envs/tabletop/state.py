"""What is where on the table: all that the goals and the expert read."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

BLOCKS = ("red", "green", "blue")
BLOCK_SIZE = 0.04
STEP_METRES = 0.03
STEP_RADIANS = 0.4
SLIDER_END = 0.05
DRAWER_END = 0.06


class Pose(NamedTuple):
    """Metres and radians. From the main camera, x points right, y away and z up."""

    x: float
    y: float
    z: float
    yaw: float = 0.0

    def distance_across(self, other: "Pose") -> float:
        """The larger of the offsets along x and y."""
        return max(abs(self.x - other.x), abs(self.y - other.y))


@dataclass(frozen=True)
class TableState:
    hand: Pose
    """Midway between the fingertips."""
    opening: float
    things: Mapping[str, Pose]
    """The centre of each block, the pad, the button, and the slider's and drawer's handles."""
    touched: frozenset[str]
    """The things that a finger touches."""
    gripped: frozenset[str]
    """The things that both fingers touch."""
    slider: float
    """From -SLIDER_END (left) to SLIDER_END."""
    drawer: float
    """From 0 (closed) to DRAWER_END."""
    light: bool

    @property
    def carried(self) -> str | None:
        """The block that the hand holds off the table."""
        lifted = (name for name in BLOCKS if self.things[name].z > 0.8 * BLOCK_SIZE)
        return next((name for name in lifted if name in self.gripped), None)
