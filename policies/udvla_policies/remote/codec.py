"""How the two kinds of server spell arrays, and a digest of their greetings."""

import hashlib
from typing import Any

from udvla_bench.toolkit import OPENPI, Codec

VLA_EVAL = Codec(("__ndarray__", "data", "dtype", "shape"))


def digest(greeting: dict[str, Any]) -> str:
    return hashlib.sha256(OPENPI.pack(greeting)).hexdigest()
