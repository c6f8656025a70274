"""Two policies on the same episodes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from udvla_bench.analysis.intervals import Floats, difference_interval, effective_size
from udvla_bench.analysis.results import Estimate, TaskResults, mean_score, task_weights
from udvla_bench.analysis.significance import detectable_drop, episodes_to_settle, sign_flip_test


class Flip(NamedTuple):
    """An episode whose score changed. Scores are means over its repeats."""

    task: str
    episode: int
    before: float
    after: float


@dataclass(frozen=True)
class Pairing:
    """The same tasks, episodes and repeats on both sides. Figures are shares of the full score."""

    before: Sequence[TaskResults]
    after: Sequence[TaskResults]
    chain_length: int

    @property
    def episode_count(self) -> int:
        return sum(len(task.episodes) for task in self.before)

    @cached_property
    def complete(self) -> bool:
        return not any(np.isnan(task).any() for task in self._differences)

    @cached_property
    def means(self) -> tuple[Estimate, Estimate]:
        return mean_score(self.before, self.chain_length), mean_score(self.after, self.chain_length)

    @cached_property
    def change(self) -> Estimate:
        """After less before."""
        if self.complete:
            return Estimate(*map(float, difference_interval(self._differences, self._weights)))
        (low_before, high_before), (low_after, high_after) = (
            (side.low, side.high) if side.mean is None else (side.mean, side.mean) for side in self.means
        )
        return Estimate(None, low_after - high_before, high_after - low_before)

    @cached_property
    def p_values(self) -> tuple[float, float]:
        """Of a drop, and of a change either way. Both are 1 while an episode is unscored."""
        if not self.complete:
            return 1.0, 1.0
        weighted = [
            task * weight / len(task) for task, weight in zip(self._differences, self._weights, strict=True)
        ]
        return sign_flip_test(np.concatenate(weighted))

    @cached_property
    def flips(self) -> list[Flip]:
        """Worst first."""
        flips = [
            Flip(
                old.task.name, old.episodes[row], float(old.scores[row].mean()), float(new.scores[row].mean())
            )
            for old, new, differences in zip(self.before, self.after, self._differences, strict=True)
            for row in np.flatnonzero(np.abs(differences) > 0)
        ]
        return sorted(flips, key=lambda flip: flip.after - flip.before)

    def detectable_drop(self, alpha: float) -> float:
        return detectable_drop(self._mean_square, self._size, alpha)

    def more_episodes(self, alpha: float) -> int | None:
        """How many more would settle a difference of the size seen. None if none was seen."""
        if self.change.mean is None or abs(self.change.mean) < 1e-12:
            return None
        growth = episodes_to_settle(self.change.mean, self._mean_square, alpha) / self._size
        return max(1, math.ceil(self.episode_count * (growth - 1)))

    def only(self, names: set[str]) -> "Pairing":
        before, after = (
            [task for task in side if task.task.name in names] for side in (self.before, self.after)
        )
        return Pairing(before, after, self.chain_length)

    @cached_property
    def _differences(self) -> list[Floats]:
        pairs = zip(self.before, self.after, strict=True)
        return [(new.scores - old.scores).mean(-1) / self.chain_length for old, new in pairs]

    @cached_property
    def _weights(self) -> list[float]:
        return task_weights(task.task for task in self.before)

    @property
    def _size(self) -> float:
        return effective_size([len(task) for task in self._differences], self._weights)

    @property
    def _mean_square(self) -> float:
        tasks = zip(self._differences, self._weights, strict=True)
        return self._size * sum(
            weight**2 * float(np.square(task).mean()) / len(task) for task, weight in tasks
        )


def shared_episodes(sides: Sequence[Sequence[TaskResults]]) -> list[list[TaskResults]]:
    """Each side cut to the tasks, episodes and repeats that all of them planned, in one order."""
    by_name = [{task.task.name: task for task in side} for side in sides]
    cut: list[list[TaskResults]] = [[] for _ in sides]
    for name in by_name[0]:
        tasks = [side[name] for side in by_name if name in side]
        episodes = tuple(sorted(set.intersection(*(set(task.episodes) for task in tasks))))
        if len(tasks) < len(sides) or not episodes:
            continue
        repeats = min(task.scores.shape[1] for task in tasks)
        for side, task in zip(cut, tasks, strict=True):
            place = np.searchsorted(task.episodes, episodes), slice(repeats)
            side.append(
                replace(task, episodes=episodes, scores=task.scores[place], grasps=task.grasps[place])
            )
    return cut
