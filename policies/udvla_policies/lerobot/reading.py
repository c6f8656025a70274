"""LeRobot v3 data sets as demonstrations."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import JsonValue

from udvla_bench import Options, Trajectory, UsageError, load_suite
from udvla_bench.toolkit import Demonstrations, check_trajectory, fingerprint_files, naming_damage, read_model
from udvla_policies.lerobot.features import ACTION, STATE, keys_by_camera, require_lerobot

SUITE_FILE = "meta/udvla.json"
REPO_ID = "local/data"
"""LeRobot asks for one, even for a folder."""

_REMEDY = "Download or export it again, in LeRobot's format v3."


class SuiteOfData(Options):
    """What LeRobot's format does not say: whose conventions the actions and states follow."""

    suite: str
    suite_options: dict[str, JsonValue] = {}
    split: str | None = None
    cameras: dict[str, str] | None = None
    """The image feature of each camera, where the names do not tell."""


def open_dataset(path: Path) -> Demonstrations | None:
    return LerobotDemonstrations(path) if (path / "meta" / "info.json").is_file() else None


class LerobotDemonstrations(Demonstrations):
    def __init__(self, folder: Path) -> None:
        require_lerobot()
        from lerobot.datasets import LeRobotDatasetMetadata

        remedy = (
            f'Write its suite into {folder / SUITE_FILE}, as in {{"suite": "libero", "split": "LIBERO"}}.'
        )
        if not (folder / SUITE_FILE).exists():
            raise UsageError(f"A LeRobot data set does not say which benchmark it is of. {remedy}")
        stated = read_model(SuiteOfData, folder / SUITE_FILE, remedy)
        self.protocol, self.split = load_suite(stated.suite, stated.suite_options).protocol, stated.split
        self._folder = folder
        # LeRobot would look on the Hub for what a folder lacks.
        if not ((folder / "meta/tasks.parquet").exists() and any(folder.glob("meta/episodes/*/*.parquet"))):
            raise UsageError(f"{folder} lacks its list of tasks or episodes. {_REMEDY}")
        with naming_damage(folder, _REMEDY):
            self._meta: Any = LeRobotDatasetMetadata(REPO_ID, root=folder)
            self._keys = stated.cameras or keys_by_camera(
                self._meta.camera_keys,
                list(self.protocol.cameras),
                f'Name them under "cameras" in {SUITE_FILE}.',
            )
            self.cameras = {camera: _size(self._meta.features[key]) for camera, key in self._keys.items()}
            files = [path for part in ("meta", "data", "videos") for path in (folder / part).rglob("*")]
            self.fingerprint = fingerprint_files(sorted(filter(Path.is_file, files)))
            # The last action has no frame after it, so an episode of one step holds nothing.
            self._episodes = [
                number for number, length in enumerate(self._meta.episodes["length"]) if length > 1
            ]

    def __len__(self) -> int:
        return len(self._episodes)

    def _read(self, numbers: range, cameras: Sequence[str]) -> Iterator[Trajectory]:
        for number in numbers:
            with naming_damage(f"{self._folder}, episode {self._episodes[number]},", _REMEDY):
                yield check_trajectory(self._episode(self._episodes[number], cameras), self)

    def _episode(self, episode: int, cameras: Sequence[str]) -> Trajectory:
        import pandas as pd

        stored = [self._keys[camera] for camera in cameras if self._keys[camera] not in self._meta.video_keys]
        rows = pd.read_parquet(
            self._folder / self._meta.get_data_file_path(episode),
            columns=[ACTION, STATE, "timestamp", "task_index", *stored],
            filters=[("episode_index", "==", episode)],
        )
        task = str(self._meta.tasks.index[rows["task_index"].iloc[0]])
        return Trajectory(
            subtask=task,
            instruction=task,
            actions=np.stack(rows[ACTION].to_list())[:-1].astype(np.float32),
            labelled=np.ones(len(rows) - 1, bool),
            frame_steps=np.arange(len(rows)),
            images={camera: self._frames(episode, self._keys[camera], rows) for camera in cameras},
            states=np.stack(rows[STATE].to_list()).astype(np.float64),
        )

    def _frames(self, episode: int, key: str, rows: Any) -> np.ndarray:
        if key not in self._meta.video_keys:
            import imageio.v3 as iio

            return np.stack([iio.imread(image["bytes"], mode="RGB") for image in rows[key]])
        from lerobot.datasets.video_utils import decode_video_frames

        times = rows["timestamp"].astype(float) + self._meta.episodes[episode][f"videos/{key}/from_timestamp"]
        video = self._folder / self._meta.get_video_file_path(episode, key)
        frames = decode_video_frames(video, times.to_list(), 0.25 / self._meta.fps, "pyav", return_uint8=True)
        return np.ascontiguousarray(frames.permute(0, 2, 3, 1))


def _size(feature: dict[str, Any]) -> tuple[int, int]:
    """Data sets list the channels first or last."""
    first, second, third = feature["shape"]
    return (first, second) if third == 3 else (second, third)
