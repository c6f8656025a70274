"""How LeRobot names what a suite's cameras and robot give."""

import re
import sys
from collections.abc import Iterable, Sequence

from udvla_bench import UsageError
from udvla_bench.toolkit import require_extra

STATE, ACTION = "observation.state", "action"
CAMERA_KEYS = {"main": "observation.images.image", "wrist": "observation.images.image2"}
"""Those of `lerobot-eval` on LIBERO, which exported data sets get too."""

_WRIST = re.compile(r"image2|wrist|gripper|hand")


def require_lerobot() -> None:
    if sys.version_info < (3, 12):
        raise UsageError("LeRobot needs Python 3.12 or later. There, run: pip install '.[lerobot]'")
    require_extra("lerobot", "lerobot")


def keys_by_camera(keys: Iterable[str], cameras: Sequence[str], remedy: str) -> dict[str, str]:
    """Which image feature is which camera, where their names leave no doubt."""
    found: dict[str, str] = {}
    for key in (used := [key for key in keys if "empty_camera" not in key]):
        camera = "wrist" if _WRIST.search(key.lower()) else "main"
        if camera in found or camera not in cameras:
            raise UsageError(
                f"The images {', '.join(used)} do not plainly match the cameras {', '.join(cameras)}. "
                f"{remedy}"
            )
        found[camera] = key
    return found
