"""Imports LIBERO and robosuite without their side effects on the user's terminal and files."""

import importlib
import importlib.util
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from types import ModuleType

from udvla_bench import UsageError


def package_folder(name: str) -> Path:
    """Where an installed top-level package is. Imports nothing."""
    spec = importlib.util.find_spec(name)
    assert spec is not None and spec.submodule_search_locations
    return Path(next(iter(spec.submodule_search_locations)))


def import_libero(assets: Path) -> None:
    """Make `libero.libero.envs` ready to build scenes from `assets`, loading no GL library."""
    if "robosuite" not in sys.modules:
        _ensure_numba_cache()
        _preset_robosuite_macros()
    with TemporaryDirectory() as folder:
        # Without this file LIBERO asks a question on stdin, and writes the answer to ~/.libero.
        Path(folder, "config.yaml").touch()
        with environment(LIBERO_CONFIG_PATH=folder, MUJOCO_GL="disable", MUJOCO_EGL_DEVICE_ID=None):
            try:
                importlib.import_module("libero.libero.envs")
            except ImportError as error:
                raise UsageError(
                    f"LIBERO cannot be imported: {error}. Install what is missing, as in docs/libero.md."
                ) from None
    # hf-libero ignores the `assets` key of its configuration, and downloads unless this is set.
    sys.modules["libero.libero"].__dict__["_assets_path_cache"] = str(assets)


@contextmanager
def environment(**variables: str | None) -> Iterator[None]:
    """Set environment variables, or unset those given as None, for the length of the block."""
    before = {name: os.environ.get(name) for name in variables}
    _assign(variables)
    try:
        yield
    finally:
        _assign(before)


def _assign(variables: dict[str, str | None]) -> None:
    for name, value in variables.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


def _ensure_numba_cache() -> None:
    """robosuite asks numba for a disk cache, which has no place if image and home are read-only."""
    if "NUMBA_CACHE_DIR" not in os.environ and not os.access(package_folder("robosuite"), os.W_OK):
        home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        if not os.access(home if home.exists() else home.parent, os.W_OK):
            os.environ["NUMBA_CACHE_DIR"] = mkdtemp(prefix="numba-")


def _preset_robosuite_macros() -> None:
    """robosuite reads its macros while it is imported, so they are loaded and changed ahead of it."""
    spec = importlib.util.spec_from_file_location(
        "robosuite.macros", package_folder("robosuite") / "macros.py"
    )
    assert spec is not None and spec.loader is not None
    macros = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(macros)
    # The log has one fixed path, which only the first user of a machine may write to.
    # "GPU rendering" forces EGL to load even where nothing is drawn.
    macros.__dict__.update(FILE_LOGGING_LEVEL=None, MUJOCO_GPU_RENDERING=False)
    sys.modules[spec.name] = macros
    sys.modules["robosuite.macros_private"] = ModuleType("robosuite.macros_private")
