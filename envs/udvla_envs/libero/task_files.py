"""The two files that the installed LIBERO has for each task: its definition and its evaluated starts."""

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


def definition_path(task: Task) -> Path:
    return package_folder("libero") / "libero" / "bddl_files" / task.group / f"{task.name}.bddl"


def starts_path(task: Task) -> Path:
    return package_folder("libero") / "libero" / "init_files" / task.group / f"{task.name}.pruned_init"


def read_starts(path: Path) -> NDArray[np.float64]:
    """A row of time, qpos and qvel for each episode. The file is a pickle, of which only arrays load."""
    try:
        with zipfile.ZipFile(path) as archive:
            (member,) = (name for name in archive.namelist() if name.endswith("/data.pkl"))
            with archive.open(member) as file:
                return np.asarray(_ArrayUnpickler(file).load(), dtype=np.float64)
    except (OSError, ValueError, EOFError, zipfile.BadZipFile, pickle.UnpicklingError) as error:
        raise UsageError(f"{path} cannot be read: {error}. Reinstall hf-libero.") from None


class _ArrayUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) not in _ARRAY_PARTS:
            raise pickle.UnpicklingError(f"it names {module}.{name}, which is no part of an array")
        return _ARRAY_PARTS[module, name]
