"""A run's episodes boiled down to the arrays and sums that statistics need."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from udvla_bench.analysis.intervals import Floats, mean_interval
from udvla_bench.core.suite import Task
from udvla_bench.records.run import RunRecord
from udvla_bench.records.schema import EpisodeRecord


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
class Effort:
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
    retried: int
    """Scores that came after an error."""
    far_share: float
    """Of the steps, those whose action lay far outside the usual range."""
    still_gripper: bool
    """Whether some episodes failed, and no gripper was told to change in any."""
    subtask_attempts: Counter[str]
    subtask_successes: Counter[str]
    effort: Effort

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


def gather_results(run: RunRecord) -> Results:
    plan, records = run.header.plan, run.read_results()
    scored = [record for record in records.values() if record.status == "scored"]

    def of_task(task: Task) -> TaskResults:
        episodes = tuple(sorted(set(plan.episodes[task.name])))
        found = (records.get((task.name, *place)) for place in product(episodes, range(plan.repeats)))
        rows = [
            (record.score, record.metrics.get("grasp"))
            if record and record.status == "scored"
            else (None, None)
            for record in found
        ]
        scores, grasps = (
            np.array(column, float).reshape(-1, plan.repeats) for column in zip(*rows, strict=True)
        )
        return TaskResults(task, episodes, scores, np.clip(grasps, 0, 1))

    return Results(
        tasks=tuple(of_task(task) for task in run.header.suite.tasks if plan.episodes.get(task.name)),
        errors=len(records) - len(scored),
        retried=sum(record.retries > 0 for record in scored),
        far_share=sum(record.far_steps or 0 for record in scored)
        / (sum(record.steps for record in scored) or 1),
        still_gripper=all(record.still_gripper for record in scored)
        and any(record.score != run.header.suite.protocol.chain_length for record in scored),
        subtask_attempts=Counter(name for record in scored for name in record.subtasks),
        subtask_successes=Counter(name for record in scored for name in record.subtasks[: record.score]),
        effort=_effort(scored),
    )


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


def mean_score(tasks: Sequence[TaskResults], chain_length: int) -> Estimate:
    """As a share of the full score."""
    return estimate(tasks, lambda task: task.scores / chain_length)


def position_rates(tasks: Sequence[TaskResults], chain_length: int) -> list[Estimate]:
    """The share of chains that completed at least 1, 2, ... subtasks. Unscored chains stay unknown."""
    return [mean_score([task.reaching(n) for task in tasks], 1) for n in range(1, chain_length + 1)]


def mean_bounds(tasks: Sequence[Floats], weights: Sequence[float]) -> tuple[float, float]:
    """The mean if every unknown value were 0, and if every one were 1."""
    low, high = (np.dot(weights, [np.nan_to_num(task, nan=fill).mean() for task in tasks]) for fill in (0, 1))
    return float(low), float(high)


def _effort(scored: list[EpisodeRecord]) -> Effort:
    times = [(record.chunks, record.policy_seconds, record.latency_seconds) for record in scored]
    chunks, policy, latency = np.array(times, float).reshape(-1, 3).T
    decode: dict[str, float] = defaultdict(float)
    for record in scored:
        for name, count in record.decode.items():
            decode[name] += count
    return Effort(
        chunks=int(chunks.sum()),
        policy_seconds=float(policy.sum()),
        latency_seconds=float(latency.sum()),
        decode=dict(decode),
        chunk_seconds=policy[chunks > 0] / chunks[chunks > 0],
        predicted=any(record.predictions for record in scored),
    )
