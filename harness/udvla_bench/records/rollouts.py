"""An episode's applied actions and sensed states, and their bytes in `rollouts.bin`."""

import struct
import zlib
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

_SHAPES = struct.Struct("<4I")
_MAX_VALUES = 1 << 26


@dataclass(frozen=True)
class RolloutRecord:
    actions: NDArray[np.float32]
    """(steps, dim), as applied, in the suite's native units."""
    call_steps: NDArray[np.int32]
    """(calls,): how many actions came before each call of the policy."""
    states: NDArray[np.float32]
    """(calls, state size): the robot's state at each call."""

    def chunks(self) -> list[NDArray[np.float32]]:
        """The actions that were applied after each call."""
        return np.split(self.actions, self.call_steps[1:])

    def pack(self) -> bytes:
        """Four sizes, then the arrays under zlib. Like bytes of neighbouring steps stand together."""
        columns = [
            self.actions.T,
            np.diff(self.call_steps, prepend=0).astype("<i4").view("<f4"),
            self.states.T,
        ]
        words = np.concatenate([part.ravel() for part in columns], dtype="<f4")
        planes = words.view(np.uint8).reshape(-1, 4).T
        return _SHAPES.pack(*self.actions.shape, *self.states.shape) + zlib.compress(planes.tobytes(), 3)

    @classmethod
    def unpack(cls, content: bytes) -> "RolloutRecord":
        """Raises `ValueError` if the bytes are damaged."""
        try:
            steps, action_size, calls, state_size = _SHAPES.unpack_from(content)
            counts = [steps * action_size, calls, calls * state_size]
            unpacker = zlib.decompressobj()
            planes = unpacker.decompress(content[_SHAPES.size :], 4 * min(sum(counts), _MAX_VALUES) + 1)
        except (struct.error, zlib.error) as error:
            raise ValueError(str(error)) from None
        if not unpacker.eof or len(planes) != 4 * sum(counts):
            raise ValueError("its length is wrong")
        words = np.frombuffer(planes, np.uint8).reshape(4, -1).T.copy().view("<f4")[:, 0]
        actions, gaps, states = np.split(words, np.cumsum(counts[:2]))
        return cls(
            np.ascontiguousarray(actions.reshape(action_size, steps).T),
            gaps.view("<i4").cumsum(dtype=np.int32),
            np.ascontiguousarray(states.reshape(state_size, calls).T),
        )
