"""Reading a run folder."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import ValidationError

from udvla_bench.errors import UsageError, refuse_newer_format
from udvla_bench.options import describe_problems
from udvla_bench.records.schema import (
    EPISODES_FILE,
    FORMAT_VERSION,
    HEADER_FILE,
    EpisodeKey,
    EpisodeRecord,
    RunHeader,
)

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Run:
    """A run folder. Its episodes are read on first use."""

    folder: Path
    header: RunHeader

    @cached_property
    def records(self) -> list[EpisodeRecord]:
        """The result of each episode attempted so far, sorted by task, episode and repeat."""
        results: dict[EpisodeKey, EpisodeRecord] = {}
        for record in read_attempts(self.folder, self.header):
            key = record.key
            if key not in results or results[key].status == "error":
                results[key] = record
        return [results[key] for key in sorted(results)]

    @property
    def scored(self) -> list[EpisodeRecord]:
        return [record for record in self.records if record.status == "scored"]

    @property
    def complete(self) -> bool:
        return len(self.scored) == self.header.plan.size

    @property
    def episodes(self) -> "pd.DataFrame":
        """`records` as a frame, with a column for each metric and decode count."""
        import pandas as pd

        if not self.records:
            return pd.DataFrame(columns=list(EpisodeRecord.model_fields))
        return pd.json_normalize([record.model_dump() for record in self.records])


def load_run(folder: str | Path) -> Run:
    """Open a run folder. Raises `UsageError`, naming the file and line, if it is damaged or too new."""
    return Run(Path(folder), read_header(Path(folder)))


def read_header(folder: Path) -> RunHeader:
    path = folder / HEADER_FILE
    try:
        fields = json.loads(path.read_bytes())
    except OSError as error:
        raise UsageError(
            f"{folder} is not a run folder ({path}: {error.strerror}). Name a folder that `run` wrote."
        ) from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is damaged: {error}. Restore it from a copy.") from None
    refuse_newer_format(path, fields, FORMAT_VERSION)
    try:
        return RunHeader.model_validate(fields)
    except ValidationError as error:
        raise UsageError(f"{path} is damaged: {describe_problems(error)}. Restore it from a copy.") from None


def read_attempts(folder: Path, header: RunHeader) -> Iterator[EpisodeRecord]:
    """Every attempt, in the order written. A last line that a crash cut short is not one."""
    path = folder / EPISODES_FILE
    if not path.exists():
        return
    planned = {task: frozenset(ids) for task, ids in header.plan.episodes.items()}
    scores = range(header.suite.protocol.chain_length + 1)
    with path.open("rb") as file:
        for number, line in enumerate(file, start=1):
            if line.isspace():
                continue
            try:
                record = EpisodeRecord.model_validate_json(line)
            except ValidationError as error:
                if not line.endswith(b"\n"):
                    return
                raise _damaged_line(path, number, describe_problems(error)) from None
            if record.episode not in planned.get(record.task, ()) or record.repeat >= header.plan.repeats:
                raise _damaged_line(path, number, f"{record.task} episode {record.episode} is not planned")
            if record.status == "scored" and record.score not in scores:
                raise _damaged_line(path, number, f"the score must be 0 to {scores[-1]}")
            yield record


def _damaged_line(path: Path, number: int, problem: str) -> UsageError:
    return UsageError(f"{path}, line {number}: {problem}. Delete that line and resume the run.")
