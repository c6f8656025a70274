"""Writing a run's rollouts, or demonstrations, as a LeRobot v3 data set."""

import os
from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from udvla_bench import Protocol, Trajectory, UsageError, load_run, open_demonstrations
from udvla_bench.toolkit import Progress, replayed_trajectories, unwritable
from udvla_policies.lerobot.features import ACTION, CAMERA_KEYS, STATE, require_lerobot
from udvla_policies.lerobot.reading import REPO_ID, SUITE_FILE, SuiteOfData


def export_dataset(
    source: Path, out: Path, *, failures: bool = False, videos: bool = True, workers: int | None = None
) -> int:
    """Returns the number of episodes written. `out` appears only when it is whole."""
    require_lerobot()
    if out.exists() and (out.is_file() or any(out.iterdir())):
        raise UsageError(f"{out} is not empty. Name a new folder.")
    if (source / "run.json").exists():
        run = load_run(source)
        protocol, cameras = run.header.suite.protocol, run.header.suite.protocol.cameras
        stated = SuiteOfData(suite=run.header.suite.name, suite_options=run.header.suite.options)
        # Its starts are the evaluated ones, which any table of a model trained on it must show.
        split: str | None = f"evaluated episodes of {run.header.suite.name}"
        trajectories = replayed_trajectories(source, failures=failures, workers=workers)
        total = sum(len(r.subtasks) if failures else r.score or 0 for r in getattr(run, "scored", ()))
    else:
        data = open_demonstrations(source)
        protocol, cameras, split, total = data.protocol, data.cameras, data.split, len(data)
        stated, trajectories = (
            SuiteOfData(suite=protocol.benchmark, suite_options=_absolute(protocol)),
            data.read(),
        )
    keys = {camera: CAMERA_KEYS.get(camera, f"observation.images.{camera}") for camera in cameras}
    try:
        out.absolute().parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=out.absolute().parent, prefix=".export-") as scratch:
            folder = Path(scratch, "data")
            features = _features(protocol, {keys[camera]: size for camera, size in cameras.items()}, videos)
            count = _write(folder, round(protocol.control_hz), features, keys, trajectories, total)
            described = stated.model_copy(update={"split": split, "cameras": keys})
            (folder / SUITE_FILE).write_text(described.model_dump_json(indent=1))
            folder.replace(out)
    except OSError as error:
        raise unwritable(out, error) from None
    return count


def _absolute(protocol: Protocol) -> dict[str, Any]:
    """CALVIN has two conventions, of which the suite's default is the relative one."""
    return {"actions": "absolute"} if protocol.action.convention == "calvin_absolute" else {}


def _features(protocol: Protocol, sizes: Mapping[str, tuple[int, int]], videos: bool) -> dict[str, Any]:
    kind, axes = "video" if videos else "image", ["height", "width", "channels"]
    return {
        **{key: {"dtype": kind, "shape": (*size, 3), "names": axes} for key, size in sizes.items()},
        STATE: {"dtype": "float32", "shape": (len(protocol.state),), "names": list(protocol.state)},
        ACTION: {"dtype": "float32", "shape": (protocol.action.size,), "names": None},
    }


def _write(
    folder: Path,
    fps: int,
    features: dict[str, Any],
    keys: Mapping[str, str],
    trajectories: Iterable[Trajectory],
    total: int,
) -> int:
    import datasets
    from lerobot.datasets import LeRobotDataset

    datasets.disable_progress_bars()
    os.environ.setdefault("SVT_LOG", "1")  # Or the encoder prints twenty lines for each video.
    dataset = LeRobotDataset.create(
        REPO_ID, fps, features, folder, video_backend="pyav", image_writer_threads=2
    )
    try:
        with Progress("Exporting", total, shown=True) as progress:
            for trajectory in trajectories:
                for steps in _labelled_spans(trajectory):
                    for step in steps:
                        images = {key: trajectory.images[camera][step] for camera, key in keys.items()}
                        robot = {
                            STATE: trajectory.states[step].astype(np.float32),
                            ACTION: trajectory.actions[step],
                        }
                        dataset.add_frame({**images, **robot, "task": trajectory.instruction})
                    dataset.save_episode(parallel_encoding=False)
                progress.advance()
    finally:
        dataset.finalize()
    if not dataset.meta.total_episodes:
        raise UsageError("There is no solved subtask to export. Add --failures for the others.")
    return int(dataset.meta.total_episodes)


def _labelled_spans(trajectory: Trajectory) -> Iterator[list[int]]:
    """LeRobot learns every action, so a burst of noise ends an episode and is left out."""
    if len(trajectory.frame_steps) <= len(trajectory.actions):
        raise UsageError(
            "LeRobot needs a frame for every step. Collect the data again without --frame-stride."
        )
    for is_label, steps in groupby(range(len(trajectory.actions)), trajectory.labelled.__getitem__):
        if is_label:
            yield list(steps)
