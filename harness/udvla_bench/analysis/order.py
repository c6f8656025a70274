"""A plan's episodes in a seeded random order, of which any finished beginning is a fair sample."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from udvla_bench.analysis.intervals import Floats
from udvla_bench.analysis.results import task_weights
from udvla_bench.core.hashing import fingerprint
from udvla_bench.core.suite import Task
from udvla_bench.records.schema import EpisodeKey, Plan

BLOCK = 20
"""Episodes between two looks at the scores."""
_BLOCKS_TO_DOUBLE = 35
"""Blocks grow with what has been played, so that looking costs no more than playing."""

ScoreOf = Callable[[EpisodeKey], int | None]


@dataclass(frozen=True)
class Order:
    episodes: Sequence[tuple[str, int]]
    repeats: int
    weights: Floats
    """How much each counts in the suite's score, against the heaviest."""

    @classmethod
    def shuffled(cls, plan: Plan, tasks: Sequence[Task], seed: int | str) -> "Order":
        """Two episodes keep their order in every plan that has both."""
        planned = [task for task in tasks if plan.episodes.get(task.name)]
        weight_of = {
            task.name: weight / len(plan.episodes[task.name])
            for task, weight in zip(planned, task_weights(planned), strict=True)
        }
        episodes = [(name, episode) for name in weight_of for episode in plan.episodes[name]]
        episodes.sort(key=lambda episode: fingerprint("order", seed, *episode))
        weights = np.array([weight_of[name] for name, _ in episodes])
        return cls(episodes, plan.repeats, weights / weights.max())

    def __len__(self) -> int:
        return len(self.episodes)

    def block_ends(self, size: int = BLOCK) -> Iterator[int]:
        end = 0
        while end < len(self):
            end = min(len(self), end + max(size, end // _BLOCKS_TO_DOUBLE))
            yield end

    def keys(self, count: int) -> list[EpisodeKey]:
        """Every repeat of the first `count` episodes."""
        return [(*episode, repeat) for episode in self.episodes[:count] for repeat in range(self.repeats)]

    def plan(self, count: int) -> Plan:
        ids: dict[str, list[int]] = {}
        for task, episode in sorted(self.episodes[:count]):
            ids.setdefault(task, []).append(episode)
        return Plan(episodes={task: tuple(each) for task, each in ids.items()}, repeats=self.repeats)

    def finished(self, score_of: ScoreOf) -> Floats:
        """Each episode's mean score, up to the first that lacks one.

        Those beyond it are no fair sample: short episodes finish first, and some kinds err more than others.
        """
        means = []
        for episode in self.episodes:
            scores = [score_of((*episode, repeat)) for repeat in range(self.repeats)]
            if None in scores:
                break
            means.append(sum(filter(None, scores)) / self.repeats)
        return np.array(means, float)

    def weighted(self, values: Floats) -> Floats:
        """For the first episodes' values. Their mean over `mean_weight` estimates the suite's."""
        return values * self.weights[: len(values)]

    @property
    def mean_weight(self) -> float:
        return float(self.weights.mean())
