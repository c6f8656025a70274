"""The errors that users see as one short message, and the exit codes that go with them."""

import difflib
import importlib.util
from collections.abc import Iterable
from enum import IntEnum


class ExitCode(IntEnum):
    FOUND_FAULT = 1
    BAD_INPUT = 2
    INCOMPLETE = 3


class UsageError(Exception):
    """Bad input or a missing prerequisite. The message names the cause and the remedy."""


def unknown_name(kind: str, name: str, known: Iterable[str]) -> UsageError:
    """The error for a misspelt name, with the nearest known one."""
    choices = list(known)
    by_lower_case = {choice.lower(): choice for choice in choices}
    nearest = difflib.get_close_matches(name.lower(), by_lower_case, n=1, cutoff=0.5)
    hint = f" Did you mean '{by_lower_case[nearest[0]]}'?" if nearest else ""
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
    return " ".join(one_line(text).split())[:500]


def describe_download_failure(error: BaseException) -> str:
    """The reason in a few words, and never the URL, which may be signed."""
    # The Hub's client reports a refusal or a dead network as a miss in its cache, with that as the cause.
    cause = error.__cause__ or error
    if type(cause).__name__ == "OfflineModeIsEnabled":
        return "HF_HUB_OFFLINE is set, and the cache lacks some of the files"
    if status := getattr(getattr(cause, "response", None), "status_code", None):
        return f"HTTP {status}"
    return getattr(cause, "strerror", None) or type(cause).__name__


def one_line(text: str) -> str:
    """The text with a space for each line break, terminal escape or other character that does not print."""
    return text if text.isprintable() else "".join(char if char.isprintable() else " " for char in text)


def printable(text: str) -> str:
    """As `one_line`, but keeping the line breaks."""
    return "\n".join(map(one_line, text.split("\n")))
