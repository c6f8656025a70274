"""Our own format: `demonstrations.json`, and one zip of plain arrays for each episode."""

import hashlib
import io
import json
import zipfile
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate, groupby
from pathlib import Path

import numpy as np
from pydantic import Field, JsonValue, NonNegativeInt

from udvla_bench.core.entry_points import installed
from udvla_bench.core.errors import UsageError
from udvla_bench.core.files import read_model, write_atomically
from udvla_bench.core.hashing import fingerprint
from udvla_bench.core.options import Frozen
from udvla_bench.core.plugins import load_suite
from udvla_bench.core.suite import Protocol
from udvla_bench.data.demonstrations.dataset import Demonstrations, Trajectory, naming_damage
from udvla_bench.records.folders import FolderKind
from udvla_bench.records.schema import Amendment

FORMAT_VERSION = 2
MANIFEST_FILE = "demonstrations.json"
EPISODES_FOLDER = "episodes"
DEMONSTRATIONS_FOLDER = FolderKind("demonstrations", {MANIFEST_FILE: "recipe"})

_INDEX = "subtasks.json"
_REMEDY = "Delete it if it is there, and run the same `udvla-bench collect` again to record it anew."


class Recording(Frozen):
    """All that is known to decide what an episode's file holds."""

    suite: str
    suite_options: dict[str, JsonValue] | None = None
    code: str | None = None
    release: str | None = None
    """These three are as in a run's record. Format 1 has none of them."""
    protocol: Protocol
    versions: dict[str, str] = Field(default_factory=dict)
    renderer: str = "none"
    cameras: tuple[str, ...]
    noise: float
    max_burst: int
    noise_mix: tuple[float, ...]
    overrun: int
    frame_stride: int


class EpisodeFile(Frozen):
    name: str = Field(pattern=r"^[\w-]+\.npz$")
    size: NonNegativeInt
    sha256: str
    trajectories: NonNegativeInt
    steps: NonNegativeInt


class Manifest(Frozen):
    format_version: int = FORMAT_VERSION
    recipe: Recording
    split: str
    complete: bool
    files: tuple[EpisodeFile, ...]
    amendments: tuple[Amendment, ...] = ()


def read_manifest(folder: Path) -> Manifest:
    remedy = "Restore it, or collect again into an empty folder."
    return read_model(Manifest, folder / MANIFEST_FILE, remedy, newest=FORMAT_VERSION)


def write_episode(path: Path, trajectories: Sequence[Trajectory]) -> EpisodeFile:
    """Store the trajectories end to end, in bytes that depend on them alone."""
    index = [
        {"name": t.subtask, "instruction": t.instruction, "steps": len(t.actions), "frames": len(t.states)}
        for t in trajectories
    ]
    members = [_arrays(trajectory) for trajectory in trajectories]
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        # Unlike writestr, open gives every member the same date.
        with archive.open(_INDEX, "w") as member:
            member.write(json.dumps(index).encode())
        for name in members[0] if members else ():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, np.concatenate([arrays[name] for arrays in members]), allow_pickle=False)
    content = buffer.getvalue()
    write_atomically(path, content)
    return _describe(path.name, content, index)


def inspect_episode(path: Path) -> EpisodeFile | None:
    """The entry for a file that an interrupted collection left, or None unless it is whole."""
    try:
        with naming_damage(path, _REMEDY):
            content = path.read_bytes()
            archive = zipfile.ZipFile(io.BytesIO(content))
            return (
                None if archive.testzip() else _describe(path.name, content, json.loads(archive.read(_INDEX)))
            )
    except UsageError:
        return None


def same_arrays(first: Path, second: Path) -> bool:
    """Whether two episodes' files hold the same, however they were compressed."""
    with naming_damage(first, _REMEDY), zipfile.ZipFile(first) as one, zipfile.ZipFile(second) as other:
        return [member.CRC for member in one.infolist()] == [member.CRC for member in other.infolist()]


def is_present(folder: Path, file: EpisodeFile) -> bool:
    path = folder / EPISODES_FOLDER / file.name
    return path.is_file() and path.stat().st_size == file.size


class StoredDemonstrations(Demonstrations):
    def __init__(self, folder: Path, manifest: Manifest | None = None) -> None:
        """`manifest` may list fewer files than the folder's own."""
        manifest = manifest or read_manifest(folder)
        if not manifest.complete:
            raise UsageError(f"{folder} is unfinished. Run the same `udvla-bench collect` again to resume.")
        for file in manifest.files:
            if not is_present(folder, file):
                raise UsageError(f"{folder / EPISODES_FOLDER / file.name} is missing or damaged. {_REMEDY}")
        self.folder = folder
        self.files = manifest.files
        self.protocol = _with_parts(manifest.recipe.protocol)
        self.cameras = {camera: self.protocol.cameras[camera] for camera in manifest.recipe.cameras}
        self.split = manifest.split
        self.fingerprint = fingerprint(
            self.protocol.rules(), self.split, [file.sha256 for file in self.files]
        )
        self._starts = list(accumulate((file.trajectories for file in self.files), initial=0))

    def __len__(self) -> int:
        return self._starts[-1]

    def _read(self, numbers: range, cameras: Sequence[str]) -> Iterator[Trajectory]:
        for position, wanted in groupby(numbers, lambda number: bisect_right(self._starts, number) - 1):
            trajectories = self._load(self.files[position], cameras)
            yield from (trajectories[number - self._starts[position]] for number in wanted)

    def _load(self, file: EpisodeFile, cameras: Sequence[str]) -> list[Trajectory]:
        path = self.folder / EPISODES_FOLDER / file.name
        with naming_damage(path, _REMEDY):
            content = path.read_bytes()
            if hashlib.sha256(content).hexdigest() != file.sha256:
                raise ValueError(f"its checksum is not the one in {MANIFEST_FILE}")
            archive = np.load(io.BytesIO(content), allow_pickle=False)
            index = json.loads(archive[_INDEX])

            def split(name: str, unit: str) -> list[np.ndarray]:
                return np.split(archive[name], list(accumulate(entry[unit] for entry in index)))

            actions, labelled = split("actions", "steps"), split("labelled", "steps")
            frame_steps, states = split("frame_steps", "frames"), split("states", "frames")
            images = {camera: split(f"images/{camera}", "frames") for camera in cameras}
            return [
                Trajectory(
                    subtask=entry["name"],
                    instruction=entry["instruction"],
                    actions=actions[i],
                    labelled=labelled[i],
                    frame_steps=frame_steps[i],
                    images={camera: frames[i] for camera, frames in images.items()},
                    states=states[i],
                )
                for i, entry in enumerate(index)
            ]


def _arrays(trajectory: Trajectory) -> dict[str, np.ndarray]:
    return {
        "actions": trajectory.actions,
        "labelled": trajectory.labelled,
        "frame_steps": trajectory.frame_steps,
        "states": trajectory.states,
        **{f"images/{camera}": frames for camera, frames in trajectory.images.items()},
    }


def _describe(name: str, content: bytes, index: Sequence[dict]) -> EpisodeFile:
    return EpisodeFile(
        name=name,
        size=len(content),
        sha256=hashlib.sha256(content).hexdigest(),
        trajectories=len(index),
        steps=sum(entry["steps"] for entry in index),
    )


def _with_parts(protocol: Protocol) -> Protocol:
    """Format 1 names a convention without describing it. The installed suite still can."""
    if not protocol.action.parts and protocol.benchmark in installed("suite"):
        described = load_suite(protocol.benchmark).protocol
        if (described.action.convention, described.state) == (protocol.action.convention, protocol.state):
            return protocol.model_copy(
                update={"action": described.action, "state_parts": described.state_parts}
            )
    return protocol
