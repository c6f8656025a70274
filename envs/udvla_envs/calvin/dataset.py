"""CALVIN's dataset layout: a file for each step, and annotations that name ranges of steps."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from udvla_bench import Trajectory, UsageError, load_suite
from udvla_bench.toolkit import Demonstrations, check_trajectory, fingerprint_files, naming_damage
from udvla_envs.calvin.inert_pickle import InertArray, load_saved_dict

_ANNOTATIONS = ("lang_annotations/auto_lang_ann.npy", "auto_lang_ann.npy")
_CAMERA_KEYS = {"main": "rgb_static", "wrist": "rgb_gripper"}
_STEP_FILE = re.compile(r"episode_(\d+)\.npz")
_FINGERPRINTED_STEPS = 64
_REMEDY = "Unpack it again from CALVIN's archive."


class _Annotation(NamedTuple):
    subtask: str
    instruction: str
    first: int
    last: int


def find_annotations(folder: Path) -> Path | None:
    return next((folder / name for name in _ANNOTATIONS if (folder / name).is_file()), None)


def open_dataset(path: Path) -> Demonstrations | None:
    """Of a dataset's root, the `training` folder is read."""
    for folder in (path / "training", path):
        if find_annotations(folder) or any(folder.glob("episode_*.npz")):
            return CalvinDemonstrations(folder)
    return None


class CalvinDemonstrations(Demonstrations):
    """The annotated ranges of a `training` or `validation` folder, with relative actions."""

    def __init__(self, folder: Path) -> None:
        annotations_path = find_annotations(folder) or folder / _ANNOTATIONS[0]
        self.folder = folder
        self.annotations = _read_annotations(annotations_path)
        self._digits = self._check_steps()
        self.protocol = load_suite("calvin").protocol
        self.split = _split(folder)
        first = self._step_path(self.annotations[0].first)
        with naming_damage(first, _REMEDY), np.load(first) as step:
            self.cameras = {name: step[key].shape[:2] for name, key in _CAMERA_KEYS.items() if key in step}
        # Hashing all of the steps would read up to 650 GB.
        sampled = self.annotations[:: max(1, len(self) // _FINGERPRINTED_STEPS)]
        self.fingerprint = fingerprint_files([annotations_path, *(self._step_path(a.first) for a in sampled)])

    def __len__(self) -> int:
        return len(self.annotations)

    def _check_steps(self) -> int:
        """Refuse a folder that lacks an annotated step, and return the width of the files' numbers."""
        with os.scandir(self.folder) as entries:
            numbers = [match[1] for entry in entries if (match := _STEP_FILE.fullmatch(entry.name))]
        digits = min(map(len, numbers), default=7)
        present = set(map(int, numbers))
        for annotation in self.annotations:
            for number in range(annotation.first, annotation.last + 1):
                if number not in present:
                    raise UsageError(f"{self.folder / _step_name(number, digits)} is missing. {_REMEDY}")
        return digits

    def _step_path(self, number: int) -> Path:
        return self.folder / _step_name(number, self._digits)

    def _read(self, numbers: range, cameras: Sequence[str]) -> Iterator[Trajectory]:
        keys = ["rel_actions", "robot_obs", *(_CAMERA_KEYS[camera] for camera in cameras)]
        for number in numbers:
            subtask, instruction, first, last = self.annotations[number]
            steps = [self._load_step(step, keys) for step in range(first, last + 1)]
            with naming_damage(f"One of {self._step_path(first)} to {self._step_path(last).name}", _REMEDY):
                stacked = {key: np.stack([step[key] for step in steps]) for key in keys}
                trajectory = Trajectory(
                    subtask=subtask,
                    instruction=instruction,
                    actions=stacked["rel_actions"][:-1].astype(np.float32),
                    labelled=np.ones(last - first, dtype=bool),
                    frame_steps=np.arange(len(steps)),
                    images={camera: stacked[_CAMERA_KEYS[camera]] for camera in cameras},
                    states=stacked["robot_obs"].astype(np.float64),
                )
                check_trajectory(trajectory, self)
            yield trajectory

    def _load_step(self, number: int, keys: Sequence[str]) -> dict[str, np.ndarray]:
        path = self._step_path(number)
        with naming_damage(path, _REMEDY), np.load(path) as step:
            return {key: step[key] for key in keys}


def _step_name(number: int, digits: int) -> str:
    return f"episode_{number:0{digits}d}.npz"


def _read_annotations(path: Path) -> list[_Annotation]:
    def listed(values: Any) -> list[Any]:
        return values.tolist() if isinstance(values, InertArray) else list(values)

    with naming_damage(path, _REMEDY):
        saved = load_saved_dict(path)
        columns = saved["language"]["task"], saved["language"]["ann"], saved["info"]["indx"]
        annotations = [
            _Annotation(str(task), str(text), *map(int, listed(span)))
            for task, text, span in zip(*map(listed, columns), strict=True)
        ]
        if not annotations or any(annotation.last <= annotation.first for annotation in annotations):
            raise ValueError("it has no annotations, or one with no steps")
        return annotations


def _split(folder: Path) -> str | None:
    """From the archive's name: `scene_info.npy` was wrong in early downloads of every split."""
    folder = folder.absolute()
    match = re.fullmatch(r"task_([A-D]+)_D", folder.parent.name)
    if match is None:
        return None
    return f"{match[1] if folder.name == 'training' else 'D (validation)'}->D"
