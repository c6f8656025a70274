"""What the numbers of an action or a state mean, and the one function that converts between meanings."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import PositiveInt

from udvla_bench.core.errors import UsageError
from udvla_bench.core.options import Frozen

if TYPE_CHECKING:
    from scipy.spatial.transform import Rotation

Floats = NDArray[np.float64]
RotationFormat = Literal["euler", "rotation_vector", "quaternion_wxyz", "quaternion_xyzw", "6d", "yaw"]

_NO_ROTATION: dict[RotationFormat, tuple[int, ...]] = {
    "euler": (0, 0, 0),
    "rotation_vector": (0, 0, 0),
    "quaternion_wxyz": (1, 0, 0, 0),
    "quaternion_xyzw": (0, 0, 0, 1),
    "6d": (1, 0, 0, 0, 1, 0),
    "yaw": (0,),
}


class Part(Frozen):
    """Neighbouring values with one meaning. A convention is a sequence of parts, in the vector's order.

    Make one with `position`, `rotation`, `gripper` or `other`. `arm` tells the parts of several arms apart.
    """

    name: str
    size: PositiveInt
    arm: str = ""
    relative: bool = False
    """Whether the values are a change, and not a target or a reading."""
    frame: str | None = None
    """As in "world", "base" or "tool". A policy that gives None takes the suite's."""
    unit: float = 1.0
    """The metres or radians that a value of 1 stands for."""
    format: RotationFormat | None = None
    closed: float | None = None
    open: float | None = None
    threshold: float | None = None

    @classmethod
    def position(
        cls, *, relative: bool = False, unit: float = 1, frame: str | None = None, arm: str = ""
    ) -> "Part":
        return cls(name="position", size=3, arm=arm, relative=relative, frame=frame, unit=unit)

    @classmethod
    def rotation(
        cls,
        format: RotationFormat,
        *,
        relative: bool = False,
        unit: float = 1,
        frame: str | None = None,
        arm: str = "",
    ) -> "Part":
        """Euler angles are roll, pitch and yaw about fixed axes. "6d" is the matrix's first two columns."""
        size = len(_NO_ROTATION.get(format, ()))
        return cls(
            name="rotation", size=size or 1, arm=arm, relative=relative, frame=frame, unit=unit, format=format
        )

    @classmethod
    def gripper(cls, *, closed: float, open: float, threshold: float | None = None, arm: str = "") -> "Part":
        """With a `threshold`, a value above it means the higher of the two ends, and any other the lower."""
        if closed == open:
            raise UsageError("A gripper's closed and open values must differ.")
        return cls(name="gripper", size=1, arm=arm, closed=closed, open=open, threshold=threshold)

    @classmethod
    def other(cls, name: str, size: int, *, relative: bool = False, unit: float = 1, arm: str = "") -> "Part":
        """Joint angles, or anything else that converts by its unit alone."""
        return cls(name=name, size=size, arm=arm, relative=relative, unit=unit)

    @property
    def title(self) -> str:
        return f"{self.arm} {self.name}".strip()

    def to_rotation(self, values: Floats) -> "Rotation":
        """From (n, size) values of this rotation part."""
        from scipy.spatial.transform import Rotation

        if self.format == "6d":
            first = values[:, :3] / np.linalg.norm(values[:, :3], axis=1, keepdims=True)
            third = np.cross(first, values[:, 3:])
            third /= np.linalg.norm(third, axis=1, keepdims=True)
            return Rotation.from_matrix(np.stack([first, np.cross(third, first), third], axis=2))
        if self.format in ("quaternion_wxyz", "quaternion_xyzw"):
            return Rotation.from_quat(values, scalar_first=self.format == "quaternion_wxyz")
        if self.format == "rotation_vector":
            return Rotation.from_rotvec(values * self.unit)
        return Rotation.from_euler("z" if self.format == "yaw" else "xyz", values * self.unit)

    def from_rotation(self, rotation: "Rotation") -> Floats:
        if self.format == "6d":
            return rotation.as_matrix()[:, :, :2].transpose(0, 2, 1).reshape(-1, 6)
        if self.format in ("quaternion_wxyz", "quaternion_xyzw"):
            return rotation.as_quat(canonical=True, scalar_first=self.format == "quaternion_wxyz")
        if self.format == "rotation_vector":
            return rotation.as_rotvec() / self.unit
        return rotation.as_euler("xyz")[:, -self.size :] / self.unit


Convention = Sequence[Part]


def size_of(convention: Convention) -> int:
    return sum(part.size for part in convention)


def with_columns(convention: Convention) -> list[tuple[Part, slice]]:
    """Each part with its place in the vector."""
    ends = np.cumsum([part.size for part in convention]).tolist()
    return [(part, slice(end - part.size, end)) for part, end in zip(convention, ends, strict=True)]


def convert(values: ArrayLike, source: Convention, target: Convention) -> Floats:
    """(..., size) values in another convention. Parts that `target` lacks are dropped.

    Raises `UsageError` where that would take knowledge of the robot, such as its pose.
    """
    array = np.asarray(values, dtype=np.float64)
    if array.shape[-1:] != (size_of(source),):
        raise ValueError(f"the values have shape {array.shape}, and their convention has {size_of(source)}")
    rows = array.reshape(-1, size_of(source))
    parts = [_convert_part(rows[:, columns], old, new) for old, columns, new in match_parts(source, target)]
    return np.hstack(parts).reshape(*array.shape[:-1], size_of(target))


def match_parts(source: Convention, target: Convention) -> list[tuple[Part, slice, Part]]:
    """For each part of `target`: the part that it comes from, that one's columns, and itself."""
    offered = {part.title: (part, columns) for part, columns in with_columns(source)}
    if len(offered) < len(source):
        raise UsageError("two parts have the same name; give each its arm")
    for new in target:
        if new.title not in offered:
            raise UsageError(f"there is no {new.title}, only: {', '.join(offered) or 'undescribed values'}")
        if obstacle := _obstacle(offered[new.title][0], new):
            raise UsageError(f"the {new.title} {obstacle}")
    return [(*offered[new.title], new) for new in target]


def holding_still(convention: Convention, previous: ArrayLike) -> Floats:
    """The action that stops the robot after `previous`: no change, and the same targets and grippers."""
    action = np.array(previous, dtype=np.float64)
    for part, columns in with_columns(convention):
        if part.relative:
            action[columns] = _NO_ROTATION[part.format] if part.format else 0
    return action


def _obstacle(old: Part, new: Part) -> str | None:
    if old.relative != new.relative:
        return "is a change on one side and a target on the other"
    if old.frame and new.frame and old.frame != new.frame:
        return f"is in the {old.frame} frame on one side and in the {new.frame} frame on the other"
    if new.format == "yaw" and old.format != "yaw":
        return "would lose its roll and pitch"
    if not (old.format and new.format) and old.size != new.size:
        return f"has {old.size} values on one side and {new.size} on the other"
    return None


def _convert_part(values: Floats, old: Part, new: Part) -> Floats:
    if old.closed is not None and old.open is not None and new.closed is not None and new.open is not None:
        if old.threshold is not None:
            values = np.where(values > old.threshold, max(old.closed, old.open), min(old.closed, old.open))
        if (old.closed, old.open) == (new.closed, new.open):
            return values
        return new.closed + (values - old.closed) / (old.open - old.closed) * (new.open - new.closed)
    if old.format != new.format:
        return new.from_rotation(old.to_rotation(values))
    return values * (old.unit / new.unit)
