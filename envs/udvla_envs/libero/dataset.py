"""LIBERO's HDF5 files: one for each task, with a group for each demonstration."""

import hashlib
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from udvla_bench import Trajectory, UsageError, load_suite
from udvla_bench.toolkit import (
    Demonstrations,
    check_trajectory,
    fingerprint,
    naming_damage,
    require_extra,
    say,
)
from udvla_envs.libero.catalog import instruction_of

_CAMERA_KEYS = {"main": "obs/agentview_rgb", "wrist": "obs/eye_in_hand_rgb"}
_REMEDY = "Download it again."


def open_dataset(path: Path) -> Demonstrations | None:
    """One task's file, or those in a suite's folder, or in a folder of suites."""
    found = [path] if path.is_file() else [*path.glob("*.hdf5"), *path.glob("*/*.hdf5")]
    files = sorted(file for file in found if file.suffix == ".hdf5" and not file.name.startswith("."))
    return LiberoDemonstrations(files) if files else None


class LiberoDemonstrations(Demonstrations):
    def __init__(self, files: Sequence[Path]) -> None:
        require_extra("libero", "h5py")
        self.protocol = load_suite("libero").protocol
        self.cameras = {}
        self.demos: list[tuple[Path, str]] = []
        self.fingerprint = fingerprint([self._index(path) for path in files])
        if not self.demos:
            raise UsageError(f"No file beside {files[0]} has a demonstration. Name another folder.")
        suites = {path.absolute().parent.name for path in files}
        self.split = "+".join(sorted(suites)) if all(s.startswith("libero_") for s in suites) else None

    def __len__(self) -> int:
        return len(self.demos)

    def _index(self, path: Path) -> str:
        """List a file's demonstrations, and return a hash of its actions and a frame of each."""
        with naming_damage(path, _REMEDY), _open(path) as file:
            names = sorted(file["data"], key=lambda name: int(name.removeprefix("demo_")))
            digests = []
            for name in names:
                demo = file["data"][name]
                if len(demo["actions"]) < 2:
                    raise ValueError(f"{name} has fewer than two steps")
                sizes = {camera: demo[key].shape[1:3] for camera, key in _CAMERA_KEYS.items()}
                self.cameras = self.cameras or sizes
                if sizes != self.cameras:
                    raise ValueError(f"its frames are {sizes}, and those before are {self.cameras}")
                sample = demo["actions"][()].tobytes() + demo[_CAMERA_KEYS["main"]][0].tobytes()
                digests.append(hashlib.sha256(sample).hexdigest())
        if not names:  # Regenerated sets keep only the replays that succeed, which for some task is none.
            say(f"{path} has no demonstrations, and is passed over.")
        self.demos += [(path, name) for name in names]
        return fingerprint(path.name, digests)

    def _read(self, numbers: range, cameras: Sequence[str]) -> Iterator[Trajectory]:
        for path, demos in groupby((self.demos[number] for number in numbers), lambda demo: demo[0]):
            task = path.stem.removesuffix("_demo")
            with naming_damage(path, _REMEDY), _open(path) as file:
                for _, name in demos:
                    yield check_trajectory(_load(file["data"][name], task, cameras), self)


def _open(path: Path) -> Any:
    import h5py

    return h5py.File(path, "r")


def _load(demo: Any, task: str, cameras: Sequence[str]) -> Trajectory:
    actions = demo["actions"][:-1].astype(np.float32)  # no frame follows the last
    return Trajectory(
        subtask=task,
        # Evaluation words the instruction from the file's name, not as the file's attributes do.
        instruction=instruction_of(task),
        actions=actions,
        labelled=np.ones(len(actions), dtype=bool),
        frame_steps=np.arange(len(actions) + 1),
        # Stored as rendered; policies see both axes reversed.
        images={name: np.ascontiguousarray(demo[_CAMERA_KEYS[name]][()][:, ::-1, ::-1]) for name in cameras},
        states=np.hstack([demo["obs/ee_states"][()], demo["obs/gripper_states"][()]], dtype=np.float64),
    )
