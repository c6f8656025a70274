"""Writing a run folder, so that no crash loses or mixes what it holds."""

import fcntl
import os
import re
from pathlib import Path

from pydantic import ValidationError

from udvla_bench.errors import ChangedRun, UsageError
from udvla_bench.hashing import fingerprint
from udvla_bench.records.identity import identity_changes
from udvla_bench.records.run import read_header
from udvla_bench.records.schema import EPISODES_FILE, HEADER_FILE, EpisodeRecord, RunHeader

LOGS_FOLDER = "logs"
_MEDIA_FOLDER = "videos"
_TAIL_BYTES = 1 << 20


class RunWriter:
    """The one writer of a run folder. Its lock goes with the process, however that ends."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._unsynced = False
        try:
            folder.mkdir(parents=True, exist_ok=True)
            self._file = (folder / EPISODES_FILE).open("a+b", buffering=0)
        except OSError as error:
            raise self._unwritable(error) from None
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            self._file.close()
            if not isinstance(error, BlockingIOError):
                raise self._unwritable(error) from None
            raise UsageError(
                f"Another process is writing {folder}. Wait for it, or choose another --out."
            ) from None

    def begin(self, header: RunHeader, keep_label: bool = False) -> RunHeader:
        """Start the run, or continue the one that is here with both plans joined. Returns what is stored."""
        if (self.folder / HEADER_FILE).exists():
            header = self._continued(read_header(self.folder), header, keep_label)
        elif self._file.seek(0, os.SEEK_END):
            raise UsageError(
                f"{self.folder} has episodes but no {HEADER_FILE}. Restore it, or choose another --out."
            )
        try:
            write_atomically(self.folder / HEADER_FILE, header.model_dump_json(indent=1).encode() + b"\n")
            self._mend_last_line()
        except OSError as error:
            raise self._unwritable(error) from None
        return header

    def append(
        self, record: EpisodeRecord, video: bytes | None = None, predictions: bytes | None = None
    ) -> None:
        """Store an attempt, after the files that it names. Raises `OSError` if the disk is full."""
        if video:
            record = record.model_copy(update={"video": self._store_media(record, ".mp4", video)})
        if predictions:
            record = record.model_copy(update={"predictions": self._store_media(record, ".png", predictions)})
        line = record.model_dump_json(exclude_none=record.status == "scored").encode() + b"\n"
        while line:
            line = line[self._file.write(line) :]
        self._unsynced = True

    def log_error(self, record: EpisodeRecord, details: str) -> None:
        with (self.folder / LOGS_FOLDER / "errors.log").open("a", encoding="utf-8", errors="replace") as log:
            print(f"--- {record.task} episode {record.episode}: {record.error}\n{details}", file=log)

    def sync(self) -> None:
        """Make what was appended outlast a power cut. It already outlasts the process."""
        if self._unsynced:
            self._unsynced = False
            os.fsync(self._file.fileno())

    def close(self) -> None:
        with self._file:
            self.sync()

    def __enter__(self) -> "RunWriter":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _continued(self, old: RunHeader, new: RunHeader, keep_label: bool) -> RunHeader:
        if changes := identity_changes(old, new):
            raise ChangedRun(self.folder, changes)
        label = old.label if keep_label else new.label
        return old.model_copy(update={"plan": old.plan.joined(new.plan), "label": label})

    def _mend_last_line(self) -> None:
        size = self._file.seek(0, os.SEEK_END)
        self._file.seek(max(0, size - _TAIL_BYTES))
        if unended := self._file.read().rpartition(b"\n")[2]:
            try:
                EpisodeRecord.model_validate_json(unended)
            except ValidationError:
                self._file.truncate(size - len(unended))
            else:
                self._file.write(b"\n")

    def _store_media(self, record: EpisodeRecord, suffix: str, content: bytes) -> str:
        name = f"{_MEDIA_FOLDER}/{file_stem(record.task)}-{record.episode}-{record.repeat}{suffix}"
        (self.folder / _MEDIA_FOLDER).mkdir(exist_ok=True)
        (self.folder / name).write_bytes(content)
        return name

    def _unwritable(self, error: OSError) -> UsageError:
        return UsageError(
            f"Cannot write to {self.folder}: {error.strerror}. Fix that, or choose another --out."
        )


def write_atomically(path: Path, content: bytes) -> None:
    """Replace a file whole or not at all."""
    partial = path.with_name(f".{path.name}.partial")
    with partial.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)


def file_stem(text: str) -> str:
    """A safe file name from anyone's text. Different texts keep different names."""
    stem = re.sub(r"[^A-Za-z0-9_-]+", "_", text).strip("_-")[:120]
    return stem if stem == text else f"{stem}_{fingerprint(text)[:6]}"
