"""Checks each backend's Python packages, without importing them."""

import importlib.util
from importlib import metadata
from pathlib import Path

import numpy as np

from udvla_bench import UsageError
from udvla_bench.toolkit import fingerprint_files, require_extra

_MS3_VERSION = "3.0.1"


def ms2_folder() -> Path | None:
    """Where the original simulator's package is, if it is installed."""
    spec = importlib.util.find_spec("mani_skill2_real2sim")
    return Path(spec.origin).resolve().parent if spec and spec.origin else None


def require_ms2() -> Path:
    """The folder of a usable original simulator."""
    folder = ms2_folder()
    if folder is None:
        raise UsageError(
            "The ms2 backend needs mani_skill2_real2sim, which is not installed. "
            "Under Python 3.10 or 3.11, run `pip install -e . 'numpy<2' 'setuptools<81'` in a checkout of "
            "https://github.com/simpler-env/ManiSkill2_real2sim, or use the port: -S backend=ms3"
        )
    if not np.__version__.startswith("1."):
        raise UsageError(
            f"The ms2 backend corrupts joint positions and crashes under numpy {np.__version__}. "
            "Run: pip install numpy==1.26.4 'opencv-python<4.12'"
        )
    _require_version("ms2", "sapien", "2.2.2")
    if importlib.util.find_spec("pkg_resources") is None:
        raise UsageError("The ms2 backend's SAPIEN imports pkg_resources. Run: pip install 'setuptools<81'")
    return folder


def ms2_versions(folder: Path) -> dict[str, str]:
    """Its version number has never changed and forks are common, so the source is hashed."""
    source = fingerprint_files(sorted(folder.rglob("*.py")))
    return {"mani_skill2_real2sim": source, "sapien": metadata.version("sapien")}


def require_ms3() -> dict[str, str]:
    """The versions of a usable port. The adapter steps it below its public methods, hence one release."""
    require_extra("simpler", "mani_skill", "sapien")
    _require_version("ms3", "mani-skill", _MS3_VERSION)
    sapien = metadata.version("sapien")
    if not sapien.startswith("3."):
        raise UsageError(f"The ms3 backend needs sapien 3, not {sapien}. Run: pip install sapien==3.0.3")
    return {"mani-skill": _MS3_VERSION, "sapien": sapien}


def _require_version(backend: str, package: str, wanted: str) -> None:
    try:
        found = metadata.version(package)
    except metadata.PackageNotFoundError:
        found = "none"
    if found != wanted:
        raise UsageError(
            f"The {backend} backend needs {package} {wanted}, and found {found}. "
            f"Run: pip install {package}=={wanted}"
        )
