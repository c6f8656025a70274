"""The errors that users see as one short message, and the exit codes that go with them."""

import difflib
import importlib.util
from collections.abc import Iterable, Sequence
from enum import IntEnum
from pathlib import Path


class ExitCode(IntEnum):
    REGRESSION = 1
    BAD_INPUT = 2
    INCOMPLETE = 3


class UsageError(Exception):
    """Bad input or a missing prerequisite. The message names the cause and the remedy."""


class ChangedRun(UsageError):
    """A run folder holds a run of another identity."""

    def __init__(self, folder: Path, changes: Sequence[str]) -> None:
        self.changes = "; ".join(changes[:6])
        super().__init__(
            f"{folder} holds another run. Changed: {self.changes}. "
            "Undo that to resume it, or choose another --out."
        )


def unknown_name(kind: str, name: str, known: Iterable[str]) -> UsageError:
    """The error for a misspelt name, with the nearest known one."""
    choices = list(known)
    nearest = difflib.get_close_matches(name.lower(), choices, n=1, cutoff=0.5)
    hint = f" Did you mean '{nearest[0]}'?" if nearest else ""
    listing = ", ".join(choices[:20]) + (", ..." if len(choices) > 20 else "")
    return UsageError(f"Unknown {kind} '{name}'.{hint} Known: {listing or 'none'}.")


def require_extra(extra: str, *modules: str) -> None:
    """Refuse to go on unless the top-level `modules`, which `extra` installs, are there. Imports nothing."""
    for module in modules:
        if importlib.util.find_spec(module) is None:
            raise UsageError(
                f"{module} is not installed. In the udvla-bench folder, run: pip install '.[{extra}]'"
            )


def describe_exception(error: BaseException) -> str:
    """The type and message on one line of bounded length."""
    text = str(error) if isinstance(error, UsageError) else f"{type(error).__name__}: {error}"
    return " ".join(text.split())[:500]


def describe_download_failure(error: BaseException) -> str:
    """The reason in a few words, and never the URL, which may be signed."""
    # The Hub's client reports a refusal or a dead network as a miss in its cache, with that as the cause.
    cause = error.__cause__ or error
    if type(cause).__name__ == "OfflineModeIsEnabled":
        return "HF_HUB_OFFLINE is set, and the cache lacks some of the files"
    if status := getattr(getattr(cause, "response", None), "status_code", None):
        return f"HTTP {status}"
    return getattr(cause, "strerror", None) or type(cause).__name__


def refuse_newer_format(path: Path, fields: object, newest: int) -> None:
    """Call on a stored file's parsed content before validating it, as a newer one would look damaged."""
    version = fields.get("format_version") if isinstance(fields, dict) else None
    if isinstance(version, int) and version > newest:
        raise UsageError(
            f"{path} has format {version}, and this release reads {newest}. Upgrade udvla-bench."
        )
