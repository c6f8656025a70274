"""A run's episodes boiled down to the arrays and sums that statistics need."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from udvla_bench.errors import UsageError
from udvla_bench.records.run import Run, read_attempts
from udvla_bench.records.schema import HEADER_FILE, EpisodeKey, EpisodeRecord
from udvla_bench.stats.intervals import Floats, mean_interval
from udvla_bench.suite import Task

MAX_EPISODES = 10_000_000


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
    if plan.size > MAX_EPISODES or not plan.episodes.keys() <= {task.name for task in run.header.suite.tasks}:
        raise UsageError(
            f"{run.folder / HEADER_FILE} is damaged: its plan does not fit its tasks. Restore it from a copy."
        )
    tally = _Tally()
    for record in read_attempts(run.folder, run.header):
        tally.add(record)
    tasks = tuple(
        tally.task_results(task, tuple(sorted(set(plan.episodes[task.name]))), plan.repeats)
        for task in run.header.suite.tasks
        if plan.episodes.get(task.name)
    )
    return Results(tasks, tally.errors(), Counter(tally.attempted), Counter(tally.succeeded), tally.timing())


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


class _Tally:
    """Takes attempts one by one and keeps none, which is what makes a report over many runs quick."""

    def __init__(self) -> None:
        self.attempted: list[str] = []
        self.succeeded: list[str] = []
        self._outcomes: dict[str, dict[tuple[int, int], tuple[int | None, float | None]]] = defaultdict(dict)
        self._failed: set[EpisodeKey] = set()
        self._times: list[tuple[int, float, float]] = []
        self._decode: dict[str, float] = defaultdict(float)
        self._predicted = False

    def add(self, record: EpisodeRecord) -> None:
        outcomes, place = self._outcomes[record.task], (record.episode, record.repeat)
        if record.status == "error":
            self._failed.add(record.key)
        elif place not in outcomes:
            outcomes[place] = record.score, record.metrics.get("grasp")
            self.attempted += record.subtasks
            self.succeeded += record.subtasks[: record.score]
            self._times.append((record.chunks, record.policy_seconds, record.latency_seconds))
            for name, count in record.decode.items():
                self._decode[name] += count
            if record.predictions:
                self._predicted = True

    def errors(self) -> int:
        return sum((episode, repeat) not in self._outcomes[task] for task, episode, repeat in self._failed)

    def task_results(self, task: Task, episodes: tuple[int, ...], repeats: int) -> TaskResults:
        outcomes = self._outcomes[task.name]
        rows = [outcomes.get(place, (None, None)) for place in product(episodes, range(repeats))]
        scores, grasps = (np.array(column, float).reshape(-1, repeats) for column in zip(*rows, strict=True))
        return TaskResults(task, episodes, scores, np.clip(grasps, 0, 1))

    def timing(self) -> Timing:
        chunks, policy, latency = np.array(self._times, float).reshape(-1, 3).T
        per_chunk = policy[chunks > 0] / chunks[chunks > 0]
        totals = float(policy.sum()), float(latency.sum())
        return Timing(int(chunks.sum()), *totals, dict(self._decode), per_chunk, self._predicted)
