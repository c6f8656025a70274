"""Finding the runs that a command names, and writing what it makes of them."""

import os
from collections.abc import Iterable
from pathlib import Path

from udvla_bench.errors import UsageError
from udvla_bench.records.run import Run, load_run
from udvla_bench.records.schema import EPISODES_FILE, HEADER_FILE
from udvla_bench.records.speed import SPEED_FILE


def find_runs(paths: Iterable[Path]) -> list[Run]:
    """The run in each folder or, where it is none, every run below it."""
    return [load_run(folder) for path in paths for folder in _run_folders(path)]


def write_text(path: Path, text: str) -> None:
    if path.name in (HEADER_FILE, EPISODES_FILE, SPEED_FILE):
        raise UsageError(f"{path} is the name of a run's own record. Choose another.")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")


def _run_folders(path: Path) -> list[Path]:
    found, visited = [], set()
    for name, subfolders, files in os.walk(path, followlinks=True):
        folder = Path(name)
        if (real := folder.resolve()) in visited:
            subfolders.clear()
            continue
        visited.add(real)
        # Episodes without a header are a damaged run, which must be named and not passed over.
        if HEADER_FILE in files or (EPISODES_FILE in files and (folder / EPISODES_FILE).stat().st_size):
            found.append(folder)
            subfolders.clear()
        subfolders[:] = sorted(child for child in subfolders if not child.startswith("."))
    if not found:
        problem = (
            "holds no run" if path.is_dir() else "is not a folder" if path.exists() else "does not exist"
        )
        raise UsageError(f"{path} {problem}. Name a folder that `run` wrote, or one above it.")
    return found
