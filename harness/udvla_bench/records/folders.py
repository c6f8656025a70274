"""The one rule for whether a command may write to a folder, and how what is there is kept."""

import fcntl
import shutil
import tempfile
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

from udvla_bench.core.errors import UsageError
from udvla_bench.core.files import read_fields, unwritable
from udvla_bench.core.process import kept_from_forks
from udvla_bench.records.schema import HEADER_FILE, RACE_FILE, now

SUPERSEDED_FOLDER = "superseded"
_TO_DELETE = "replaced"


@dataclass(frozen=True)
class FolderKind:
    """What one command writes.

    A folder is its own if it is empty, has its marker, or has one of its `signs`.
    """

    name: str
    signs: Mapping[str, str] = field(default_factory=dict)
    """Patterns of JSON files, each with a key that ours have. They identify a copy that lost the marker."""

    def marker(self, folder: Path) -> Path:
        return folder / f".udvla-{self.name}"

    def is_in(self, folder: Path) -> bool:
        if self.marker(folder).exists():
            return True
        for pattern, key in self.signs.items():
            for path in folder.glob(pattern):
                with suppress(UsageError):
                    if key in read_fields(path, ""):
                        return True
        return False

    def refuse_other(self, folder: Path) -> None:
        if folder.exists() and not folder.is_dir():
            raise UsageError(f"{folder} is a file. Name a new or empty folder.")
        others = sorted(path.name for path in folder.glob("[!.]*"))
        if others and not self.is_in(folder):
            raise UsageError(
                f"{folder} is no {self.name} folder, and holds other things, such as {others[0]}. "
                "Name a new or empty folder."
            )

    def claim(self, folder: Path) -> IO[bytes]:
        """Make the folder ours and lock it until the file returned is closed, or the process ends."""
        self.refuse_other(folder)
        try:
            folder.mkdir(parents=True, exist_ok=True)
            lock = kept_from_forks(self.marker(folder).open("ab", buffering=0))
        except OSError as error:
            raise unwritable(folder, error) from None
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            lock.close()
            if isinstance(error, BlockingIOError):
                raise UsageError(
                    f"Another process is writing {folder}. Wait for it, or name another folder."
                ) from None
            raise unwritable(folder, error) from None
        return lock


RUN_FOLDER = FolderKind("run", {HEADER_FILE: "identity"})
RACE_FOLDER = FolderKind("race", {RACE_FILE: "contestants"})
STUDY_FOLDER = FolderKind(
    "study", {f"runs/*/*/{HEADER_FILE}": "identity", "data/demonstrations.json": "format_version"}
)


def set_aside(paths: Iterable[Path], root: Path, name: str = "run", *, until_replaced: bool = False) -> Path:
    """Move those of `paths` that exist into a new folder under `root`/superseded, and return that.

    With `until_replaced`, `delete_replaced` removes them once their successor is complete.
    """
    (root / SUPERSEDED_FOLDER).mkdir(parents=True, exist_ok=True)
    prefix = f"{_TO_DELETE if until_replaced else 'old'}-{name}-{now():%Y%m%d-%H%M%S}-"
    kept = Path(tempfile.mkdtemp(prefix=prefix, dir=root / SUPERSEDED_FOLDER))
    shutil.copymode(root / SUPERSEDED_FOLDER, kept)
    for path in paths:
        if path.exists():
            shutil.move(path, kept / path.name)
    return kept


def delete_replaced(root: Path) -> None:
    for folder in root.glob(f"{SUPERSEDED_FOLDER}/{_TO_DELETE}-*"):
        shutil.rmtree(folder)
    with suppress(OSError):
        (root / SUPERSEDED_FOLDER).rmdir()
