"""`verified.json`: the note that `verify` leaves in a run whose every score it has confirmed."""

from contextlib import suppress
from datetime import datetime
from pathlib import Path

from udvla_bench.core.errors import UsageError
from udvla_bench.core.files import read_model, write_model
from udvla_bench.core.hashing import fingerprint_files
from udvla_bench.core.options import Frozen
from udvla_bench.records.schema import EPISODES_FILE, VERIFIED_FILE, now


class Verified(Frozen):
    episodes: str
    """A hash of `episodes.jsonl`, so that the note lapses when that changes."""
    date: datetime


def note_verification(folder: Path, *, confirmed: bool) -> None:
    """A reviewer's copy may be read-only, which is no fault."""
    with suppress(UsageError, OSError):
        if not confirmed:
            (folder / VERIFIED_FILE).unlink(missing_ok=True)
        elif not is_verified(folder):
            note = Verified(episodes=fingerprint_files([folder / EPISODES_FILE]), date=now())
            write_model(folder / VERIFIED_FILE, note)


def is_verified(folder: Path) -> bool:
    if not (folder / VERIFIED_FILE).exists():
        return False
    note = read_model(Verified, folder / VERIFIED_FILE, "Delete it, and run `verify` again.")
    return note.episodes == fingerprint_files([folder / EPISODES_FILE])
