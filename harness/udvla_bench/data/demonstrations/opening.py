"""Telling which kind of demonstrations a path holds."""

import pkgutil
from pathlib import Path

from udvla_bench.core.benchmark import installed_benchmarks
from udvla_bench.core.entry_points import installed
from udvla_bench.core.errors import UsageError
from udvla_bench.data.demonstrations.dataset import Demonstrations
from udvla_bench.data.demonstrations.stored import EPISODES_FOLDER, MANIFEST_FILE, StoredDemonstrations


def open_demonstrations(path: str | Path) -> Demonstrations:
    """Open what `collect` wrote, or a data set that an installed benchmark or plugin can read."""
    path = Path(path).expanduser()
    if not path.exists():
        raise UsageError(f"{path} does not exist. Record demonstrations with `udvla-bench collect`.")
    if (path / MANIFEST_FILE).exists() or (path / EPISODES_FOLDER).is_dir():
        return StoredDemonstrations(path)
    readers = {name: entry.value for name, entry in installed("data format").items()}
    readers |= {
        each.title: each.dataset_reader for each in installed_benchmarks().values() if each.dataset_reader
    }
    for reader in readers.values():
        if (data := pkgutil.resolve_name(reader)(path)) is not None:
            return data
    raise UsageError(
        f"{path} holds no demonstrations. Give a folder from `udvla-bench collect` (with {MANIFEST_FILE}), "
        f"or the unpacked data set of {' or '.join(readers)}."
    )
