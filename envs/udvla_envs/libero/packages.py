"""Checks the Python packages that LIBERO runs on, without importing them."""

import importlib
import sys
from importlib import metadata

from packaging.version import Version

from udvla_bench import UsageError
from udvla_bench.toolkit import ProcessError, require_extra, run_isolated
from udvla_envs.mujoco_version import install_command, mujoco_version

_MODULES = ("libero", "robosuite", "mujoco", "bddl", "numba", "cv2", "easydict", "termcolor")
_PINS = {"hf-libero": "0.1.4", "robosuite": "1.4.0"}
"""The reset and the step loop follow the insides of these releases."""
_SAME_SIMULATION = {("hf-libero", "0.1.6")}
"""LeRobot needs this release. Its simulation code and task files have the pinned one's checksums."""
_FIRST_MUJOCO_FOR_PYTHON_3_14, _FIRST_UNUSABLE_MUJOCO = (3, 8), (3, 10)


def check_packages(accepted_mujoco: str) -> dict[str, str]:
    """The versions that can change a score."""
    _check_python(accepted_mujoco)
    require_extra("libero", *_MODULES)
    for package, pinned in _PINS.items():
        if (found := _version(package)) != pinned and (package, found) not in _SAME_SIMULATION:
            raise UsageError(
                f"LIBERO needs {package} {pinned}, and found {found or 'none'}. "
                f"Run: pip install --no-deps {package}=={pinned}"
            )
    _check_mujoco(accepted_mujoco)
    _check_torchvision()
    return {**_PINS, "mujoco": accepted_mujoco}


def _check_python(accepted_mujoco: str) -> None:
    can_run = _FIRST_MUJOCO_FOR_PYTHON_3_14 <= Version(accepted_mujoco).release < _FIRST_UNUSABLE_MUJOCO
    if sys.version_info >= (3, 14) and not can_run:
        raise UsageError(
            "LIBERO's scores need MuJoCo 3.3.2, which has no build for Python 3.14 or later. In an "
            "environment of Python 3.13 or older, run: pip install '.[libero]'. A policy that needs this "
            "Python can stay here, behind udvla-bench serve."
        )


def _check_mujoco(accepted: str) -> None:
    found = mujoco_version()
    if Version(found).release >= _FIRST_UNUSABLE_MUJOCO:
        raise UsageError(f"LIBERO cannot run on MuJoCo {found}. Run: {install_command('3.3.2')}")
    if found != accepted:
        raise UsageError(
            f"MuJoCo {found} is installed, and the protocol asks for {accepted}. Versions differ in lighting "
            f"and contacts, and so in scores. Add -S mujoco={found}, or run: {install_command(accepted)}"
        )


def _check_torchvision() -> None:
    """hf-libero brings a torchvision that it never uses. If that does not fit torch, transformers breaks."""
    torch, torchvision = _version("torch"), _version("torchvision")
    if not torch or not torchvision or torch.partition("+")[2] == torchvision.partition("+")[2]:
        return
    try:
        run_isolated(_import_torchvision)
    except ProcessError:
        raise UsageError(
            f"torchvision {torchvision} does not load with torch {torch}, which stops transformers from "
            "loading models. LIBERO does not need it. Run: pip uninstall torchvision"
        ) from None


def _import_torchvision() -> None:
    importlib.import_module("torchvision")


def _version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None
