"""Hashes of content, and seeds that are the same in every process."""

import hashlib
import json
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

_BLOCK_BYTES = 1 << 20


def fingerprint(*values: object) -> str:
    """A short hash of JSON-like values."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:16]


def fingerprint_files(paths: Iterable[Path]) -> str:
    """A short hash of the files' content, in the order given. Names and dates do not count."""
    with ThreadPoolExecutor() as pool:
        return fingerprint(*pool.map(_hash_file, paths))


def derive_seed(*values: object) -> int:
    """A seed below 2**32 that depends on the JSON-like values alone."""
    return int(fingerprint(*values)[:8], 16)


def _hash_file(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(_BLOCK_BYTES):
            digest.update(block)
    return digest.hexdigest()
