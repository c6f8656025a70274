"""Telling which kind of demonstrations a path holds."""

from pathlib import Path

from udvla_bench.demonstrations.calvin import CalvinDemonstrations, is_calvin
from udvla_bench.demonstrations.dataset import Demonstrations
from udvla_bench.demonstrations.libero import LiberoDemonstrations, find_task_files
from udvla_bench.demonstrations.stored import EPISODES_FOLDER, MANIFEST_FILE, StoredDemonstrations
from udvla_bench.errors import UsageError


def open_demonstrations(path: str | Path) -> Demonstrations:
    """Open what `collect` wrote, a CALVIN dataset, or a LIBERO file or folder of them.

    Of a CALVIN dataset's root, the `training` folder is read.
    """
    path = Path(path).expanduser()
    if not path.exists():
        raise UsageError(f"{path} does not exist. Record demonstrations with `udvla-bench collect`.")
    if (path / MANIFEST_FILE).exists() or (path / EPISODES_FOLDER).is_dir():
        return StoredDemonstrations(path)
    for folder in (path / "training", path):
        if is_calvin(folder):
            return CalvinDemonstrations(folder)
    if files := find_task_files(path):
        return LiberoDemonstrations(files)
    raise UsageError(
        f"{path} holds no demonstrations. Give a folder from `udvla-bench collect` (with {MANIFEST_FILE}), "
        "an unpacked CALVIN dataset, or LIBERO's .hdf5 files."
    )
