"""Writing a run folder, so that no crash loses or mixes what it holds."""

import os
from contextlib import ExitStack
from pathlib import Path
from typing import IO

from pydantic import ValidationError

from udvla_bench.core.errors import UsageError
from udvla_bench.core.files import unwritable, write_model
from udvla_bench.records.folders import RUN_FOLDER, set_aside
from udvla_bench.records.rollouts import RolloutRecord
from udvla_bench.records.run import media_name, read_header
from udvla_bench.records.schema import (
    EPISODES_FILE,
    HEADER_FILE,
    LOGS_FOLDER,
    REPORT_FILE,
    ROLLOUTS_FILE,
    SPEED_FILE,
    VERIFIED_FILE,
    VIDEOS_FOLDER,
    EpisodeKey,
    EpisodeRecord,
    Header,
    RunHeader,
)

RECORD_FILES = (
    EPISODES_FILE,
    ROLLOUTS_FILE,
    SPEED_FILE,
    VERIFIED_FILE,
    VIDEOS_FOLDER,
    REPORT_FILE,
    HEADER_FILE,
)
"""All that makes up a record. The header is last, so that a move cut short leaves no episodes without one."""
_TAIL_BYTES = 1 << 20


class RunWriter:
    """The one writer of a run folder. Its lock goes with the process, however that ends."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.path = folder.absolute()  # A policy in this process may change the working folder.
        self._open_files = ExitStack()
        self._open_files.enter_context(RUN_FOLDER.claim(folder))
        self._unsynced = self._is_torn = False

    def stored_header(self) -> Header | None:
        if (self.path / HEADER_FILE).exists():
            return read_header(self.path)
        if (episodes := self.path / EPISODES_FILE).exists() and episodes.stat().st_size:
            raise UsageError(
                f"{self.folder} has episodes but no {HEADER_FILE}. Restore it, or choose another --out."
            )
        return None

    def set_aside(self, *, until_replaced: bool = False) -> Path:
        """Move the record into superseded/, so that a new one can begin."""
        paths = [self.path / name for name in (LOGS_FOLDER, *RECORD_FILES)]
        return set_aside(paths, self.path, until_replaced=until_replaced)

    def begin(self, header: RunHeader) -> None:
        """Store the header, and get ready to add episodes after those that are there."""
        write_model(self.path / HEADER_FILE, header)
        try:
            self._episodes, self._rollouts = (
                self._open_files.enter_context((self.path / name).open("a+b", buffering=0))
                for name in (EPISODES_FILE, ROLLOUTS_FILE)
            )
            self._mend_last_line()
        except OSError as error:
            raise unwritable(self.folder, error) from None

    def append(
        self,
        record: EpisodeRecord,
        rollout: RolloutRecord | None = None,
        video: bytes | None = None,
        predictions: bytes | None = None,
    ) -> None:
        """Store an attempt, after all that it refers to. Raises `OSError` if the disk is full."""
        places: dict[str, object] = {}
        if rollout:
            content = rollout.pack()
            places["rollout_bytes"] = self._rollouts.seek(0, os.SEEK_END), len(content)
            _write_all(self._rollouts, content)
        if video:
            places["video"] = store_media(self.path, record.key, ".mp4", video)
        if predictions:
            places["predictions"] = store_media(self.path, record.key, ".png", predictions)
        line = record.model_copy(update=places).model_dump_json(
            exclude_none=record.status == "scored", exclude={"retries"}
        )
        if self._is_torn:
            self._mend_last_line()
        self._is_torn = self._unsynced = True
        _write_all(self._episodes, line.encode() + b"\n")
        self._is_torn = False

    def log_error(self, record: EpisodeRecord, details: str) -> None:
        text = f"--- {record.task} episode {record.episode}: {record.error}\n{details}\n"
        append_log(self.path, "errors", text.encode(errors="replace"))

    def sync(self) -> None:
        """Make what was appended outlast a power cut. It already outlasts the process."""
        if self._unsynced:
            self._unsynced = False
            os.fsync(self._rollouts.fileno())
            os.fsync(self._episodes.fileno())

    def close(self) -> None:
        with self._open_files:
            self.sync()

    def __enter__(self) -> "RunWriter":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _mend_last_line(self) -> None:
        size = self._episodes.seek(0, os.SEEK_END)
        self._episodes.seek(max(0, size - _TAIL_BYTES))
        if unended := self._episodes.read().rpartition(b"\n")[2]:
            try:
                EpisodeRecord.model_validate_json(unended)
            except ValidationError:
                self._episodes.truncate(size - len(unended))
            else:
                self._episodes.write(b"\n")


def store_media(folder: Path, key: EpisodeKey, suffix: str, content: bytes) -> str:
    """Returns the file's path inside the run folder."""
    name = media_name(key, suffix)
    (folder / VIDEOS_FOLDER).mkdir(exist_ok=True)
    (partial := (folder / name).with_suffix(".partial")).write_bytes(content)
    partial.replace(folder / name)
    return name


def append_log(folder: Path, name: str, content: bytes) -> None:
    if content:
        (folder / LOGS_FOLDER).mkdir(exist_ok=True)
        with (folder / LOGS_FOLDER / f"{name}.log").open("ab") as log:
            log.write(content)


def _write_all(file: IO[bytes], content: bytes) -> None:
    while content:
        content = content[file.write(content) :]
