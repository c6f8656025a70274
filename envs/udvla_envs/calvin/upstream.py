"""Imports and builds calvin_env without the dataset or its unused dependencies. For simulator processes."""

import importlib
import importlib.util
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
from hydra.utils import instantiate
from omegaconf import OmegaConf


def make_env(root: Path, scene: str, cameras: Sequence[str], egl: bool) -> Any:
    """A `PlayTableSimEnv`, configured as the dataset's validation split configures it.

    `cameras` are upstream's names: "static", "gripper".
    """
    _import_package(root)
    conf = root / "conf"
    robot = OmegaConf.merge(
        OmegaConf.load(conf / "robot/panda.yaml"),
        OmegaConf.load(conf / "robot/panda_longer_finger.yaml"),
        # The robot indexes its settings on every step, which is slow on OmegaConf's lists.
        {"_convert_": "all"},
    )
    config = OmegaConf.create(
        {
            "data_path": "data",
            "use_vr": False,
            "env": OmegaConf.load(conf / "env/play_table_env.yaml"),
            "scene": OmegaConf.load(conf / f"scene/calvin_scene_{scene}.yaml"),
            "robot": robot,
            "cameras": {name: OmegaConf.load(conf / f"cameras/cameras/{name}.yaml") for name in cameras},
        }
    )
    return instantiate(config.env, use_egl=egl, use_scene_info=True)


def close_env(env: Any) -> None:
    env.close()
    # Its destructor closes again, and by then the client id is the next env's.
    env.ownsPhysicsClient = False


def make_oracle(root: Path) -> Any:
    """Upstream's `Tasks`, which judges success."""
    _import_package(root)
    return instantiate(OmegaConf.load(root / "conf/tasks/new_playtable_tasks.yaml"), _convert_="all")


@cache
def _import_package(root: Path) -> None:
    spec = importlib.util.spec_from_file_location("calvin_env", root / "calvin_env/__init__.py")
    assert spec and spec.loader
    sys.modules["calvin_env"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["calvin_env"])
    with _stand_ins(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        module: Any = importlib.import_module("calvin_env.envs.play_table_env")
    module.get_git_commit_hash = lambda path: "unknown"
    # It finds the EGL plugin with pkgutil.get_loader, which Python 3.14 removed.
    module.pkgutil = SimpleNamespace(get_loader=_loader_of)


def _loader_of(name: str) -> Any:
    spec = importlib.util.find_spec(name)
    return spec and spec.loader


@contextmanager
def _stand_ins() -> Iterator[None]:
    """Replace imports that evaluation does not need, even if installed: gym's seeding varies by version."""
    seeding = SimpleNamespace(np_random=lambda seed: (np.random.default_rng(seed), seed))
    utils = SimpleNamespace(seeding=seeding)
    stand_ins: dict[str, Any] = {
        "gym": SimpleNamespace(Env=object, utils=utils),
        "gym.utils": utils,
        "gym.utils.seeding": seeding,
        "rich.traceback": SimpleNamespace(install=lambda **options: None),
        **{name: SimpleNamespace() for name in ("cv2", "git", "quaternion")},
    }
    real = {name: sys.modules[name] for name in stand_ins if name in sys.modules}
    sys.modules.update(stand_ins)
    try:
        yield
    finally:
        for name in stand_ins:
            del sys.modules[name]
        sys.modules.update(real)
