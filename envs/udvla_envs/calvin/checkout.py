"""Finds the user's copy of calvin_env, and tells from its content which commit it is."""

import importlib.util
import os
from pathlib import Path

from udvla_bench import UsageError
from udvla_bench.toolkit import fingerprint_files

ROOT_VARIABLE = "CALVIN_ENV_ROOT"
KNOWN_COMMITS = {"55c291cd2ee1c579": "797142c", "0edf91fe415ac534": "1431a46"}
"""By the fingerprint of the files that evaluation reads."""

_REMEDY = f"Get a checkout of https://github.com/mees/calvin_env and set {ROOT_VARIABLE} to its folder."
_MAIN_MODULE = "calvin_env/envs/play_table_env.py"
_USED_FILES = (
    _MAIN_MODULE,
    "calvin_env/envs/tasks.py",
    "calvin_env/robot/robot.py",
    "calvin_env/robot/mixed_ik.py",
    "calvin_env/scene/play_table_scene.py",
    "calvin_env/scene/objects/*.py",
    "calvin_env/camera/static_camera.py",
    "calvin_env/camera/gripper_camera.py",
    "conf/env/play_table_env.yaml",
    "conf/scene/calvin_scene_D.yaml",
    "conf/robot/panda.yaml",
    "conf/robot/panda_longer_finger.yaml",
    "conf/cameras/cameras/static.yaml",
    "conf/cameras/cameras/gripper.yaml",
    "conf/tasks/new_playtable_tasks.yaml",
    "data/blocks/*.urdf",
    "data/calvin_table_D/*/[!.]*",
    "data/franka_panda/panda_longer_finger.urdf",
    "data/franka_panda/meshes/*/[!.]*",
    "data/plane/[!.]*",
)


def find_checkout() -> Path:
    """The folder that holds calvin_env/, conf/ and data/: the one that is named, else the importable one."""
    if named := os.environ.get(ROOT_VARIABLE):
        folder, source = Path(named).expanduser().resolve(), f"{ROOT_VARIABLE} names"
    elif (spec := importlib.util.find_spec("calvin_env")) and spec.submodule_search_locations:
        folder, source = Path(next(iter(spec.submodule_search_locations))), "Python finds calvin_env in"
    else:
        raise UsageError(f"calvin_env was not found. {_REMEDY}")
    # The checkout itself, a checkout of mees/calvin with it as a submodule, or the package inside it.
    for root in (folder, folder / "calvin_env", folder.parent):
        if (root / _MAIN_MODULE).is_file():
            return root
    raise UsageError(f"{source} {folder}, which has no {_MAIN_MODULE}. {_REMEDY}")


def identify_commit(root: Path) -> str:
    """A known commit, or "modified-" and a hash. Archives have no git data, and edits do not show in it."""
    paths = []
    for pattern in _USED_FILES:
        matches = sorted(path for path in root.glob(pattern) if path.is_file())
        if not matches:
            raise UsageError(f"The calvin_env in {root} lacks {pattern}. {_REMEDY}")
        paths += matches
    content = fingerprint_files(paths)
    return KNOWN_COMMITS.get(content, f"modified-{content}")
