"""What the page of one row shows, beyond its tables."""

import json
import shutil
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from udvla_bench.analysis.protocols import flatten
from udvla_bench.analysis.run import Run
from udvla_bench.analysis.run_sets import RunSet
from udvla_bench.records.schema import EpisodeRecord
from udvla_bench.reporting.table import Column, Figure, Row, Table, only_if
from udvla_bench.reporting.tables.speed import hardware_name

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


def attempts_of(run_set: RunSet) -> Attempts:
    """Errors first, then by score."""
    attempts = [(run, record) for run in run_set.runs for record in replace(run).records]
    return sorted(attempts, key=lambda pair: pair[1].score or 0 if pair[1].status == "scored" else -1)


def failure_tables(run_set: RunSet, attempts: Attempts) -> list[Table]:
    chain_length = run_set.protocol.chain_length
    failed = [record for _, record in attempts if record.status == "error" or record.score != chain_length]
    columns = (Column("Episode"), Column("Outcome"), Column("Steps", 0))
    rows = [
        Row((_title(run_set, r), _outcome(r, chain_length), Figure(r.steps))) for r in failed[:MAX_FAILURES]
    ]
    notes = tuple(
        only_if(
            len(failed) > len(rows), f"The first {len(rows)} are listed. The run's episodes.jsonl has all."
        )
    )
    return [Table(f"Failed episodes and errors ({len(failed)})", columns, tuple(rows), notes)] if rows else []


def copy_clips(run_set: RunSet, attempts: Attempts, folder: Path) -> list[Clip]:
    """Copy the episodes' videos and predicted frames into `folder`, so that the site stands alone."""
    clips, chain_length = [], run_set.protocol.chain_length
    for number, (run, record) in enumerate(attempts):
        video = _copy(run, record.video, folder / f"{number}.mp4")
        predictions = _copy(run, record.predictions, folder / f"{number}.png")
        if video or predictions:
            outcome = _outcome(record, chain_length)
            clips.append(
                Clip(_title(run_set, record), outcome, record.score == chain_length, video, predictions)
            )
    return clips


def details_of(run_set: RunSet) -> dict[str, list[tuple[str, str]]]:
    """By heading, the names and values that say how it was run."""
    headers = [run.header for run in run_set.runs]
    sections: dict[str, list[dict[str, Any]]] = {
        "Protocol": [{name: value for name, value in run_set.fields.items() if name != "state"}],
        "Policy": [
            header.policy.model_dump(exclude={"caveats", "origin"}) | {"seed": header.seed}
            for header in headers
        ],
        "Machine": [
            header.model_dump(include={"workers", "batch_size", "packages"})
            | header.suite.model_dump(include={"renderer", "versions"})
            | {"date": f"{header.created:%Y-%m-%d}", "hardware": hardware_name(header.hardware)}
            for header in headers
        ],
    }
    return {heading: list(_merged(parts)) for heading, parts in sections.items()}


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


def _title(run_set: RunSet, record: EpisodeRecord) -> str:
    return f"{record.task} {record.episode}" + (f", repeat {record.repeat}" if run_set.repeats != [1] else "")


def _outcome(record: EpisodeRecord, chain_length: int) -> str:
    if record.status == "error" or record.score is None:
        lines = (record.error or "").strip().splitlines() or ["no reason recorded"]
        return f"error: {lines[-1][:MAX_ERROR_LENGTH]}"
    if chain_length == 1:
        return "succeeded" if record.score else "failed"
    failed = "".join(f", failed at {name}" for name in record.subtasks[record.score : record.score + 1])
    return f"{record.score} of {chain_length} done{failed}"
