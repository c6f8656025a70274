"""Correcting what a run says of itself, without playing anything."""

from pathlib import Path
from typing import Any, TypeVar

from udvla_bench.core.errors import UsageError
from udvla_bench.core.files import write_model
from udvla_bench.core.options import Label, Options, parse_options
from udvla_bench.records.folders import RUN_FOLDER
from udvla_bench.records.run import read_header
from udvla_bench.records.schema import HEADER_FILE, Amendment, Header, RunHeader

HeaderT = TypeVar("HeaderT", bound=Header)


class _Names(Options):
    label: Label | None
    split: Label | None


def amend_run(
    folder: Path, *, label: str | None = None, split: str | None = None, finished_only: bool = False
) -> None:
    """With `finished_only`, the plan goes back to what was complete before it was last extended."""
    parse_options(_Names, {"label": label, "split": split}, "amend")
    read_header(folder)
    with RUN_FOLDER.claim(folder):
        header = renamed(read_header(folder), label, split)
        if finished_only:
            if not (isinstance(header, RunHeader) and header.finished_plan):
                raise UsageError(
                    f"{folder} has no earlier complete plan. Run it with the episodes that you want."
                )
            header = header.model_copy(update={"plan": header.finished_plan})
        write_model(folder / HEADER_FILE, header)


def renamed(header: HeaderT, label: str | None, split: str | None) -> HeaderT:
    """None keeps what is there. A correction of the split is noted."""
    changes: dict[str, Any] = {"label": label or header.label}
    if split and split != (old := header.policy.training_split):
        changes["policy"] = header.policy.model_copy(update={"training_split": split})
        changes["amendments"] = (
            *header.amendments,
            Amendment(change=f"training split ({old!r} -> {split!r})"),
        )
    return header.model_copy(update=changes)
