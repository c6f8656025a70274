"""What the page of one row shows, beyond its tables."""

import json
import shutil
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from udvla_bench.analysis.protocols import flatten
from udvla_bench.analysis.run import Run
from udvla_bench.analysis.seeds import Seeds
from udvla_bench.records.schema import EpisodeRecord
from udvla_bench.reporting.table import Column, Figure, Row, Table, only_if
from udvla_bench.reporting.tables.speed import hardware_name

MAX_CAUSES = 8
MAX_FAILURES = 500
MAX_ERROR_LENGTH = 300


@dataclass(frozen=True)
class Clip:
    """An episode's media, by their names beside the page."""

    title: str
    outcome: str
    succeeded: bool
    video: str | None
    predictions: str | None


Attempts = list[tuple[Run, EpisodeRecord]]


def attempts_of(pool: Seeds) -> Attempts:
    """Errors first, then by score."""
    attempts = [
        (run, record) for member in pool.members for run in member.runs for record in replace(run).records
    ]
    return sorted(attempts, key=lambda pair: pair[1].score or 0 if pair[1].status == "scored" else -1)


def cause_tables(pool: Seeds, attempts: Attempts) -> list[Table]:
    """The commonest ways in which episodes ended badly."""
    failed = _failed(pool, attempts)
    causes = Counter(_cause(record, pool) for _, record in failed)
    columns = (
        Column("What failed"),
        Column("Why"),
        Column("Times", 0),
        Column("Of all failures (%)", 0, scale=100),
    )
    rows = [
        Row((*cause, Figure(n), Figure(100 * n / len(failed)))) for cause, n in causes.most_common(MAX_CAUSES)
    ]
    title = f"What failed: {len(failed)} of {len(attempts)} {pool.first.scale.unit}"
    notes = only_if(len(causes) > len(rows), f"These are the commonest {len(rows)} of {len(causes)}.")
    return [Table(title, columns, tuple(rows), tuple(notes))] if rows else []


def failure_tables(pool: Seeds, attempts: Attempts) -> list[Table]:
    failed = _failed(pool, attempts)
    has_steps = any(record.steps for _, record in attempts)
    columns = (Column("Episode"), Column("Outcome"), *only_if(has_steps, Column("Steps", 0)))
    rows = [
        Row((_title(pool, run, record), _outcome(record, pool), *only_if(has_steps, Figure(record.steps))))
        for run, record in failed[:MAX_FAILURES]
    ]
    notes = only_if(
        len(failed) > len(rows), f"The first {len(rows)} are listed. The run's episodes.jsonl has all."
    )
    return (
        [Table(f"Failed episodes and errors ({len(failed)})", columns, tuple(rows), tuple(notes))]
        if rows
        else []
    )


def copy_clips(pool: Seeds, attempts: Attempts, folder: Path) -> list[Clip]:
    """Copy the episodes' videos and predicted frames into `folder`, so that the site stands alone."""
    clips = []
    for number, (run, record) in enumerate(attempts):
        video = _copy(run, record.video, folder / f"{number}.mp4")
        predictions = _copy(run, record.predictions, folder / f"{number}.png")
        if video or predictions:
            succeeded = record.score == pool.first.scale.chain_length
            clips.append(
                Clip(_title(pool, run, record), _outcome(record, pool), succeeded, video, predictions)
            )
    return clips


def details_of(pool: Seeds) -> dict[str, list[tuple[str, str]]]:
    """By heading, the names and values that say how it was run.

    Imported trials have only what they stated.
    """
    headers = [run.header for member in pool.members for run in member.runs]
    protocol = {name: value for name, value in pool.first.fields.items() if name not in ("state", "table")}
    if not pool.first.protocol.control_hz:
        protocol = {name: protocol[name] for name in ("benchmark", "chain_length")}
    sections: dict[str, list[dict[str, Any]]] = {
        "Protocol": [protocol],
        "Policy": [
            header.policy.model_dump(exclude={"caveats", "origin"}, exclude_defaults=True)
            | ({"seed": header.seed} if header.hardware else {})
            for header in headers
        ],
        "Machine": [
            header.model_dump(include={"workers", "batch_size", "packages"})
            | header.suite.model_dump(include={"renderer", "versions"})
            | {"date": f"{header.created:%Y-%m-%d}", "hardware": hardware_name(header.hardware)}
            for header in headers
            if header.hardware
        ],
    }
    return {heading: list(_merged(parts)) for heading, parts in sections.items() if parts}


def _merged(parts: list[dict[str, Any]]) -> Iterator[tuple[str, str]]:
    flat = [dict(flatten(part)) for part in parts]
    for name in dict.fromkeys(name for part in flat for name in part):
        values = [part[name] for part in flat if part.get(name) is not None]
        if values:
            yield name, "; ".join(dict.fromkeys(v if isinstance(v, str) else json.dumps(v) for v in values))


def _copy(run: Run, recorded: str | None, target: Path) -> str | None:
    """Runs come from other people too: only a file of the right kind, inside the run, is published."""
    if not recorded:
        return None
    try:
        source = (run.folder / recorded).resolve()
        if not (
            source.is_relative_to(run.folder.resolve())
            and source.suffix == target.suffix
            and source.is_file()
        ):
            return None
    except (OSError, ValueError, RuntimeError):
        return None
    shutil.copyfile(source, target)
    return target.name


def _failed(pool: Seeds, attempts: Attempts) -> Attempts:
    return [pair for pair in attempts if pair[1].score != pool.first.scale.chain_length]


def _title(pool: Seeds, run: Run, record: EpisodeRecord) -> str:
    repeat = only_if(pool.first.repeats != [1], f"repeat {record.repeat}")
    seed = only_if(len(pool.members) > 1, f"seed {run.header.seed}")
    return ", ".join([f"{record.task} {record.episode}", *repeat, *seed])


def _cause(record: EpisodeRecord, pool: Seeds) -> tuple[str, str]:
    """The task or subtask, and what is known of the reason."""
    if record.score is None:
        return record.task, _outcome(record, pool)
    what = record.subtasks[-1] if record.subtasks else record.task
    if "grasp" in record.metrics and not record.metrics["grasp"]:
        return what, "never grasped the object"
    if record.metrics.get("any_success"):
        return what, "was done, but no longer at the last step"
    if record.far_steps:
        return what, "ran out of steps, with actions far outside the range"
    return what, "ran out of steps" if record.chunks else "not recorded"


def _outcome(record: EpisodeRecord, pool: Seeds) -> str:
    scale = pool.first.scale
    if record.status == "error" or record.score is None:
        lines = (record.error or "").strip().splitlines() or ["no reason recorded"]
        return f"error: {lines[-1][:MAX_ERROR_LENGTH]}"
    if not scale.chained:
        return "succeeded" if record.score else "failed"
    failed = "".join(f", failed at {name}" for name in record.subtasks[record.score : record.score + 1])
    return f"{record.score} of {scale.chain_length} done{failed}"
