"""A run's episodes boiled down to the arrays and sums that statistics need."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from udvla_bench.errors import UsageError
from udvla_bench.records.run import Run
from udvla_bench.records.schema import HEADER_FILE, EpisodeRecord
from udvla_bench.stats.intervals import Floats, mean_interval
from udvla_bench.suite import Task


@dataclass(frozen=True)
class TaskResults:
    """Arrays are (episodes, repeats), with NaN where there is no figure."""

    task: Task
    episodes: tuple[int, ...]
    scores: Floats
    grasps: Floats

    def reaching(self, position: int) -> "TaskResults":
        """Scored 1 where at least `position` subtasks were done, and otherwise 0."""
        return replace(self, scores=np.clip(self.scores - (position - 1), 0, 1))


@dataclass(frozen=True)
class Timing:
    """Sums over the scored episodes."""

    chunks: int
    policy_seconds: float
    latency_seconds: float
    decode: dict[str, float]
    chunk_seconds: Floats
    """Each timed episode's mean policy time for one chunk."""
    predicted: bool
    """Whether frames were predicted too, which takes longer."""


@dataclass(frozen=True)
class Results:
    tasks: tuple[TaskResults, ...]
    """The planned ones, in the suite's order."""
    errors: int
    subtask_attempts: Counter[str]
    subtask_successes: Counter[str]
    timing: Timing

    @property
    def planned(self) -> int:
        return sum(task.scores.size for task in self.tasks)

    @property
    def unscored(self) -> int:
        return sum(int(np.isnan(task.scores).sum()) for task in self.tasks)


@dataclass(frozen=True)
class Estimate:
    """A mean with its 95% interval or, where `mean` is None, the bounds that unscored episodes leave."""

    mean: float | None
    low: float
    high: float


def read_results(run: Run) -> Results:
    plan = run.header.plan
    if not plan.size:
        raise UsageError(f"{run.folder} has no episodes. Name a folder that `run` wrote, not `speed`.")
    if not plan.episodes.keys() <= {task.name for task in run.header.suite.tasks}:
        raise UsageError(
            f"{run.folder / HEADER_FILE} is damaged: its plan does not fit its tasks. Restore it from a copy."
        )
    # A copy of the run holds the records, so that a thousand runs never keep theirs at once.
    records = replace(run).records
    scored = [record for record in records if record.status == "scored"]
    by_task = defaultdict(list)
    for record in scored:
        by_task[record.task].append(record)
    tasks = tuple(
        _task_results(task, tuple(sorted(plan.episodes[task.name])), plan.repeats, by_task[task.name])
        for task in run.header.suite.tasks
        if plan.episodes.get(task.name)
    )
    attempts = Counter(chain.from_iterable(record.subtasks for record in scored))
    successes = Counter(chain.from_iterable(record.subtasks[: record.score] for record in scored))
    return Results(tasks, len(records) - len(scored), attempts, successes, _timing(scored))


def task_weights(tasks: Iterable[Task]) -> list[float]:
    """Groups count equally, and so do the tasks of a group, whatever their episode counts."""
    groups = [task.group for task in tasks]
    sizes = Counter(groups)
    return [1 / (len(sizes) * sizes[group]) for group in groups]


def estimate(tasks: Sequence[TaskResults], values: Callable[[TaskResults], Floats]) -> Estimate:
    """The mean over `tasks` of `values`, which are in [0, 1] and NaN where unknown."""
    weights = task_weights(task.task for task in tasks)
    episodes = [values(task) for task in tasks]
    if any(np.isnan(task).any() for task in episodes):
        return Estimate(None, *mean_bounds(episodes, weights))
    return Estimate(*map(float, mean_interval([task.mean(-1) for task in episodes], weights)))


def mean_bounds(tasks: Sequence[Floats], weights: Sequence[float]) -> tuple[float, float]:
    """The mean if every unknown value were 0, and if every one were 1."""
    low, high = (np.dot(weights, [np.nan_to_num(task, nan=fill).mean() for task in tasks]) for fill in (0, 1))
    return float(low), float(high)


def _task_results(
    task: Task, episodes: tuple[int, ...], repeats: int, scored: list[EpisodeRecord]
) -> TaskResults:
    rows = {episode: row for row, episode in enumerate(episodes)}
    places = [rows[record.episode] * repeats + record.repeat for record in scored]
    scores, grasps = np.full((2, len(episodes), repeats), np.nan)
    scores.put(places, np.array([record.score for record in scored], float))
    grasps.put(places, [record.metrics.get("grasp", np.nan) for record in scored])
    return TaskResults(task, episodes, scores, np.clip(grasps, 0, 1))


def _timing(scored: list[EpisodeRecord]) -> Timing:
    decode: dict[str, float] = defaultdict(float)
    for record in scored:
        for name, count in record.decode.items():
            decode[name] += count
    timed = [record for record in scored if record.chunks and record.policy_seconds > 0]
    return Timing(
        chunks=sum(record.chunks for record in scored),
        policy_seconds=sum(record.policy_seconds for record in timed),
        latency_seconds=sum(record.latency_seconds for record in timed),
        decode=dict(decode),
        chunk_seconds=np.array([record.policy_seconds / record.chunks for record in timed]),
        predicted=any(record.predictions for record in scored),
    )
