"""msgpack with NumPy arrays, as policy servers spell it, within fixed limits."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import msgpack
import numpy as np

MAX_FRAME_BYTES = 128 << 20
MAX_DEPTH = 32
MAX_VALUES = 200_000
"""In all the lists and maps of a message. An array counts as a few, whatever its size."""
_MAX_CONTAINER_LENGTH = 16_384
_ARRAY_KINDS = "biufSU"


class BadMessage(Exception):
    """A message that breaks the protocol or its limits."""


@dataclass(frozen=True)
class Codec:
    array_keys: tuple[Any, Any, Any, Any]
    """The marker, data, dtype and shape."""

    def pack(self, message: dict[str, Any]) -> bytes:
        frame = msgpack.packb(message, default=self._pack_array)
        if len(frame) > MAX_FRAME_BYTES:
            raise BadMessage(
                f"A message of {len(frame) >> 20} MiB is over the limit of {MAX_FRAME_BYTES >> 20}"
            )
        return frame

    def unpack(self, frame: bytes | str) -> dict[str, Any]:
        if isinstance(frame, str):
            raise BadMessage("Expected a binary msgpack frame, and got text")
        reader = _Reader(self.array_keys)
        try:
            message = msgpack.unpackb(
                frame,
                object_hook=reader.read_map,
                list_hook=reader.read_list,
                max_array_len=_MAX_CONTAINER_LENGTH,
                max_map_len=_MAX_CONTAINER_LENGTH,
            )
        except msgpack.StackError:
            raise _too_deep() from None
        except (ValueError, TypeError, KeyError, OverflowError, SyntaxError) as error:
            raise BadMessage(f"Undecodable message ({type(error).__name__}: {str(error)[:200]})") from None
        if not isinstance(message, dict):
            raise BadMessage(f"Expected a map, and got {type(message).__name__}")
        return message

    def _pack_array(self, value: object) -> object:
        if isinstance(value, np.generic):
            return value.item()
        if not isinstance(value, np.ndarray):
            raise BadMessage(f"Cannot send a {type(value).__name__}")
        fields = True, value.tobytes(), _plain_dtype(value.dtype.str).str, value.shape
        return dict(zip(self.array_keys, fields, strict=True))


OPENPI = Codec((b"__ndarray__", b"data", b"dtype", b"shape"))


class _Reader:
    """The hooks for one message, which msgpack calls on each container after those inside it."""

    def __init__(self, array_keys: tuple[Any, Any, Any, Any]) -> None:
        self.array_keys = array_keys
        self.values = 0
        self.depths: dict[int, int] = {}

    def read_list(self, items: list[Any]) -> list[Any]:
        self._measure(items, items)
        return items

    def read_map(self, fields: dict[Any, Any]) -> Any:
        self._measure(fields, fields.values())
        marker, data, dtype, shape = self.array_keys
        if marker in fields:
            return np.frombuffer(fields[data], _plain_dtype(fields[dtype])).reshape(fields[shape]).copy()
        return fields[b"data"] if b"__npgeneric__" in fields else fields

    def _measure(self, container: list[Any] | dict[Any, Any], items: Iterable[Any]) -> None:
        self.values += 1 + len(container)
        if self.values > MAX_VALUES:
            raise BadMessage(f"A message holds over {MAX_VALUES} values. Send arrays, not lists")
        inner = [self.depths[id(item)] for item in items if isinstance(item, list | dict)]
        self.depths[id(container)] = depth = 1 + max(inner, default=0)
        if depth > MAX_DEPTH:
            raise _too_deep()


def _too_deep() -> BadMessage:
    return BadMessage(f"A message is nested over {MAX_DEPTH} levels deep")


def _plain_dtype(name: object) -> np.dtype:
    dtype = np.dtype(name) if isinstance(name, str) and len(name) <= 16 else None
    if dtype is None or dtype.kind not in _ARRAY_KINDS:
        raise BadMessage(f"Arrays of dtype {str(name)[:16]} are refused: send numbers, booleans or text")
    return dtype
