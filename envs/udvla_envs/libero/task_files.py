"""The two files that LIBERO has for each task: its definition and its evaluated starts."""

import codecs
import pickle
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from udvla_bench import Task, UsageError
from udvla_envs.libero.upstream import package_folder

_ARRAY_PARTS = {
    ("numpy", "ndarray"): np.ndarray,
    ("numpy", "dtype"): np.dtype,
    # Its module has another name in numpy 2, so it is taken from the way that an array pickles.
    ("numpy.core.multiarray", "_reconstruct"): np.empty(0).__reduce__()[0],
    ("_codecs", "encode"): codecs.encode,
}


class TaskFiles:
    """Where each task's definition and evaluated starts are. By default, in the installed LIBERO."""

    def __init__(self, folder: Path | None = None, suffix: str = "") -> None:
        """`folder` holds bddl_files and init_files, and `suffix` follows the name of each suite in them."""
        self.folder, self._suffix = folder or package_folder("libero") / "libero", suffix

    def definition(self, task: Task) -> Path:
        return self.folder / "bddl_files" / (task.group + self._suffix) / f"{task.name}.bddl"

    def starts(self, task: Task) -> Path:
        path = self.folder / "init_files" / (task.group + self._suffix) / f"{task.name}.pruned_init"
        arrays = path.with_name(f"{path.name}.npz")
        return arrays if arrays.exists() else path


def read_starts(path: Path) -> NDArray[np.float64]:
    """A row of time, qpos and qvel for each episode. Of a pickle, only arrays load."""
    try:
        if path.suffix == ".npz":
            with np.load(path) as arrays:
                return arrays["states"]
        with zipfile.ZipFile(path) as archive:
            (member,) = (name for name in archive.namelist() if name.endswith("/data.pkl"))
            with archive.open(member) as file:
                return np.asarray(_ArrayUnpickler(file).load(), dtype=np.float64)
    except (OSError, KeyError, ValueError, EOFError, zipfile.BadZipFile, pickle.UnpicklingError) as error:
        raise UsageError(f"{path} cannot be read: {error}. Install or download it again.") from None


class _ArrayUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) not in _ARRAY_PARTS:
            raise pickle.UnpicklingError(f"it names {module}.{name}, which is no part of an array")
        return _ARRAY_PARTS[module, name]
