"""Reading a dictionary that `numpy.save` pickled, without running anything that the file names."""

import pickle
from pathlib import Path
from typing import Any

import numpy as np


def load_saved_dict(path: Path) -> dict[str, Any]:
    """The dictionary, with NumPy scalars as Python values and arrays as `InertArray`s."""
    with path.open("rb") as file:
        np.lib.format.read_magic(file)
        np.lib.format.read_array_header_1_0(file)
        (saved,) = _Unpickler(file).load().tolist()
    return dict(saved)


class _InertDtype:
    def __init__(self, code: str, *_flags: object) -> None:
        self.code = code

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.code = state[1] + self.code

    def decode(self, content: bytes) -> np.ndarray:
        return np.frombuffer(content, self.code)  # refuses object dtypes


class InertArray:
    """Stands in for an array. NumPy's own `__setstate__` trusts its arguments, so it never sees them."""

    def __init__(self, *_arguments: object) -> None: ...

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        _, self.shape, self.dtype, self.is_fortran, self.content = state

    def tolist(self) -> list[Any]:
        if isinstance(self.content, list):
            return self.content
        order: Any = "F" if self.is_fortran else "C"
        return self.dtype.decode(self.content).reshape(self.shape, order=order).tolist()


def _scalar(dtype: _InertDtype, content: bytes) -> Any:
    return dtype.decode(content).item()


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        stand_ins = {
            "_reconstruct": InertArray,
            "ndarray": InertArray,
            "dtype": _InertDtype,
            "scalar": _scalar,
        }
        if module.partition(".")[0] != "numpy" or name not in stand_ins:
            raise pickle.UnpicklingError(f"it names {module}.{name}, which is not plain data")
        return stand_ins[name]
