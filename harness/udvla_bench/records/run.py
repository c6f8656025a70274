"""Reading a run folder."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import numpy as np
from pydantic import ValidationError

from udvla_bench.core.errors import UsageError
from udvla_bench.core.files import file_stem, read_fields, unreadable, validate
from udvla_bench.core.options import describe_problems
from udvla_bench.core.selection import MAX_REPEATS
from udvla_bench.records.rollouts import RolloutRecord
from udvla_bench.records.schema import (
    EPISODES_FILE,
    FORMAT_VERSION,
    HEADER_FILE,
    ROLLOUTS_FILE,
    VIDEOS_FOLDER,
    EpisodeKey,
    EpisodeRecord,
    Header,
    Plan,
    RunHeader,
)

if TYPE_CHECKING:
    import pandas as pd

MAX_EPISODES = 10_000_000
_RESTORE = "Restore it from a copy."
RunT = TypeVar("RunT", bound="RunRecord")


@dataclass(frozen=True)
class RunRecord:
    """A folder of played episodes. They are read on first use."""

    folder: Path
    header: RunHeader

    def only(self: RunT, plan: Plan) -> RunT:
        """The same folder, as if `plan` were all that had been asked for."""
        return replace(self, header=self.header.model_copy(update={"plan": plan}))

    def read_results(self, *, planned_only: bool = True) -> dict[EpisodeKey, EpisodeRecord]:
        """Each attempted episode's result: its scored attempt or, without one, its last error."""
        plan = self.header.plan
        planned = {task: frozenset(ids) for task, ids in plan.episodes.items()}
        results: dict[EpisodeKey, EpisodeRecord] = {}
        for record in read_attempts(self.folder, self.header):
            if planned_only and (
                record.episode not in planned.get(record.task, ()) or record.repeat >= plan.repeats
            ):
                continue
            earlier = results.setdefault(record.key, record)
            if earlier is not record and earlier.status == "error":
                results[record.key] = record.model_copy(update={"retries": earlier.retries + 1})
        return results

    @cached_property
    def records(self) -> list[EpisodeRecord]:
        """The result of each planned episode attempted so far, sorted by task, episode and repeat."""
        results = self.read_results()
        videos = {f"{VIDEOS_FOLDER}/{path.name}" for path in self.folder.glob(f"{VIDEOS_FOLDER}/*.mp4")}
        for key, record in results.items() if videos else ():
            if not record.video and (filmed_later := media_name(key, ".mp4")) in videos:
                results[key] = record.model_copy(update={"video": filmed_later})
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
        return pd.json_normalize([record.model_dump(exclude={"rollout_bytes"}) for record in self.records])

    def rollout(self, record: EpisodeRecord) -> RolloutRecord | None:
        """The actions and states of one of `records`. None where the folder does not hold them."""
        path = self.folder / ROLLOUTS_FILE
        if record.rollout_bytes is None or not path.exists():
            return None
        start, length = record.rollout_bytes
        try:
            with path.open("rb") as file:
                file.seek(start)
                rollout = RolloutRecord.unpack(file.read(min(length, path.stat().st_size)))
            protocol = self.header.suite.protocol
            if (rollout.actions.shape[1], rollout.states.shape[1]) != (
                protocol.action.size,
                len(protocol.state),
            ):
                raise ValueError("its sizes are not the protocol's")
        except (ValueError, OSError) as error:
            raise unreadable(
                path, f"{record.task} episode {record.episode} is damaged ({error})", _RESTORE
            ) from None
        return rollout

    @property
    def steps(self) -> "pd.DataFrame":
        """A row for each step of the scored episodes, with its action and, at each call, the state."""
        import pandas as pd

        protocol, keys, rows = self.header.suite.protocol, [], []
        names = [
            "step",
            *(f"action.{n}" for n in range(protocol.action.size)),
            *(f"state.{n}" for n in protocol.state),
        ]
        for record in self.scored:
            if rollout := self.rollout(record):
                states = np.full((len(rollout.actions), len(protocol.state)), np.nan, np.float32)
                states[rollout.call_steps] = rollout.states
                rows.append(
                    np.column_stack([np.arange(len(states), dtype=np.float32), rollout.actions, states])
                )
                keys.append(record.key)
        places = pd.DataFrame(keys, columns=["task", "episode", "repeat"])
        values = pd.DataFrame(np.concatenate(rows) if rows else None, columns=names).astype({"step": int})
        return (
            places.loc[places.index.repeat([len(each) for each in rows])].reset_index(drop=True).join(values)
        )


def media_name(key: EpisodeKey, suffix: str) -> str:
    task, episode, repeat = key
    return f"{VIDEOS_FOLDER}/{file_stem(task)}-{episode}-{repeat}{suffix}"


def read_header(folder: Path) -> Header:
    """A `RunHeader`, or a plain `Header` where the folder holds a timing."""
    path = folder / HEADER_FILE
    if not path.is_file():
        raise UsageError(
            f"{folder} is not a run folder: it has no {HEADER_FILE}. Name a folder that `run` wrote."
        )
    fields = read_fields(path, _RESTORE, newest=FORMAT_VERSION)
    if fields.get("plan") == {"episodes": {}, "repeats": 1}:  # how format 1 stored a timing
        fields = {name: value for name, value in fields.items() if name in Header.model_fields}
    if "plan" not in fields:
        return validate(Header, fields, path, _RESTORE)
    header = validate(RunHeader, fields, path, _RESTORE)
    names = {task.name for task in header.suite.tasks}
    if not (0 < header.plan.size <= MAX_EPISODES and header.plan.episodes.keys() <= names):
        raise unreadable(path, "its plan does not fit its tasks", _RESTORE)
    return header


def read_attempts(folder: Path, header: RunHeader) -> Iterator[EpisodeRecord]:
    """Every attempt, in the order written. A last line that a crash cut short is not one."""
    path = folder / EPISODES_FILE
    if not path.exists():
        return
    planned = header.plan.episodes
    ends = {
        task.name: max(task.episodes, 1 + max(planned.get(task.name) or [0])) for task in header.suite.tasks
    }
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
            if record.episode >= ends.get(record.task, 0) or record.repeat >= max(
                MAX_REPEATS, header.plan.repeats
            ):
                raise _damaged_line(path, number, f"the suite has no {record.task} episode {record.episode}")
            if record.status == "scored" and record.score not in scores:
                raise _damaged_line(path, number, f"the score must be 0 to {scores[-1]}")
            yield record


def _damaged_line(path: Path, number: int, problem: str) -> UsageError:
    return unreadable(f"{path}, line {number}", problem, "Delete that line and resume the run.")
