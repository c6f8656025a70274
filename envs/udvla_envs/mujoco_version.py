"""Which MuJoCo is installed, found without importing it."""

from importlib import metadata

from udvla_bench import UsageError

_PARTS_OF_4 = ("mujoco-core", "mujoco-studio", "mujoco-studio-wasm")
"""MuJoCo 4 installs these beside itself. They stay behind when pip goes back to 3, and break its import."""


def mujoco_version() -> str:
    found = metadata.version("mujoco")
    core = next(iter(metadata.distributions(name=_PARTS_OF_4[0])), None)
    if core and core.version != found:
        raise UsageError(
            f"MuJoCo {found} is mixed with files of {core.version}. Run: {install_command(found)}"
        )
    return found


def install_command(version: str) -> str:
    """One that works whichever version is there now."""
    if not any(metadata.distributions(name=_PARTS_OF_4[0])):
        return f"pip install mujoco=={version}"
    return f"pip uninstall -y mujoco {' '.join(_PARTS_OF_4)} && pip install mujoco=={version}"
