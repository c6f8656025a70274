"""The one interface through which every kind of demonstration data is read."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from udvla_bench.core.errors import UsageError, unknown_name
from udvla_bench.core.suite import Actions, Protocol


@dataclass(frozen=True)
class Trajectory:
    """One subtask carried out: T >= 1 actions, and F frames from before the first to after the last."""

    subtask: str
    instruction: str
    actions: Actions
    """(T, dim), as applied, in the suite's native units."""
    labelled: NDArray[np.bool_]
    """(T,). False where the action was noise, which a policy must not learn."""
    frame_steps: NDArray[np.int64]
    """(F,), rising from 0 to T: how many actions came before each frame. Every step, unless the
    data was collected with a frame stride."""
    images: Mapping[str, NDArray[np.uint8]]
    """(F, height, width, 3) by camera, oriented as policies see them at evaluation."""
    states: NDArray[np.float64]
    """(F, state size)."""


class Demonstrations(ABC):
    """A data set on disk. Opening it checks that its files are there, and reads few of them."""

    protocol: Protocol
    """That of the suite whose action convention and state the data follow."""
    cameras: dict[str, tuple[int, int]]
    """(height, width) of the stored frames, which need not be the protocol's."""
    split: str | None
    """What a policy trained on this has seen, as in "ABC->D". None where the files do not tell."""
    fingerprint: str
    """Changes with the content, and not with the location."""

    @abstractmethod
    def __len__(self) -> int:
        """The number of trajectories."""

    def read(self, cameras: Sequence[str] | None = None, part: slice = slice(None)) -> Iterator[Trajectory]:
        """Stream the trajectories numbered in `part`, always in the same order.

        Only `cameras` are decoded: all by default, and none for a quick pass over the actions.
        Raises `UsageError`, naming the file, on reaching a damaged one.
        """
        wanted = tuple(self.cameras if cameras is None else cameras)
        for camera in wanted:
            if camera not in self.cameras:
                raise unknown_name("recorded camera", camera, self.cameras)
        return self._read(range(len(self))[part], wanted)

    @abstractmethod
    def _read(self, numbers: range, cameras: Sequence[str]) -> Iterator[Trajectory]: ...


@contextmanager
def naming_damage(path: Path | str, remedy: str) -> Iterator[None]:
    """Turn whatever goes wrong while `path` is decoded into a `UsageError` that names it."""
    try:
        yield
    except UsageError:
        raise
    except FileNotFoundError:
        raise UsageError(f"{path} is missing. {remedy}") from None
    except Exception as error:  # zip, zlib, pickle and HDF5 each have their own ways to fail
        raise UsageError(f"{path} is damaged ({type(error).__name__}: {error}). {remedy}") from None


def check_trajectory(trajectory: Trajectory, data: Demonstrations) -> Trajectory:
    """Raise ValueError unless the arrays of another program's file fit `data` and each other."""
    steps, frames = len(trajectory.labelled), len(trajectory.frame_steps)
    expected: dict[str, tuple[np.ndarray, tuple[int, int]]] = {
        "actions": (trajectory.actions, (steps, data.protocol.action.size)),
        "states": (trajectory.states, (frames, len(data.protocol.state))),
    }
    for name, (values, shape) in expected.items():
        if values.shape != shape or not np.isfinite(values).all():
            raise ValueError(f"{name} should be finite and of shape {shape}; their shape is {values.shape}")
    for camera, images in trajectory.images.items():
        size = (frames, *data.cameras[camera], 3)
        if images.shape != size or images.dtype != np.uint8:
            raise ValueError(f"{camera} frames should be uint8 {size}, not {images.dtype} {images.shape}")
    return trajectory
