"""The episodes that a run still owes, dealt to the pool's slots."""

import threading
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial

from udvla_bench.records.schema import EpisodeKey
from udvla_bench.running.pool import Job, Slot

FAILURES_IN_A_ROW = 8
"""A slot gives up after failing this many different episodes in a row. The run ends with its last slot."""


class Backlog:
    """Keeps each worker on one task while it lasts, as changing task rebuilds a scene.

    Episodes that have failed come last, so that they never keep the others from running.
    """

    def __init__(
        self,
        untried: Mapping[str, Iterator[EpisodeKey]],
        failed: Iterable[EpisodeKey],
        retries: int,
        play: Callable[[Slot, EpisodeKey], bool],
    ) -> None:
        """`untried` is by task. `play` makes one attempt, and returns whether it gave a score."""
        self._untried, self._failed = dict(untried), deque(failed)
        self._retries, self._play = retries, play
        self._failures: Counter[EpisodeKey] = Counter()
        self._failures_in_a_row: Counter[int] = Counter()
        self._workers_on: Counter[str] = Counter()
        self._lock = threading.Lock()

    @classmethod
    def of(cls, keys: Iterable[EpisodeKey], play: Callable[[Slot, EpisodeKey], bool]) -> "Backlog":
        """One attempt at each."""
        return cls(by_task(keys), (), 0, play)

    def take(self, slot: Slot) -> Job | None:
        with self._lock:
            if self._failures_in_a_row[slot.number] >= FAILURES_IN_A_ROW or not (key := self._next_key(slot)):
                return None
            self._workers_on[key[0]] += 1
        return partial(self._attempt, key)

    def _next_key(self, slot: Slot) -> EpisodeKey | None:
        """From the slot's present task, or else from the task with the fewest workers."""
        while self._untried:
            stays = slot.task in self._untried and not self._failures_in_a_row[slot.number]
            task = slot.task if stays and slot.task else min(self._untried, key=self._workers_on.__getitem__)
            if key := next(self._untried[task], None):
                return key
            del self._untried[task]
        return self._failed.popleft() if self._failed else None

    def _attempt(self, key: EpisodeKey, slot: Slot) -> None:
        scored, task = self._play(slot, key), key[0]
        slot.task = task
        with self._lock:
            self._workers_on[task] -= 1
            if scored:
                self._failures_in_a_row[slot.number] = 0
                return
            if task in self._untried:
                self._untried[task] = self._untried.pop(task)  # Other tasks go first.
            self._failures_in_a_row[slot.number] += key not in self._failures
            self._failures[key] += 1
            if self._failures[key] <= self._retries:
                self._failed.append(key)


def by_task(keys: Iterable[EpisodeKey]) -> dict[str, Iterator[EpisodeKey]]:
    grouped = defaultdict(list)
    for key in keys:
        grouped[key[0]].append(key)
    return {task: iter(listed) for task, listed in grouped.items()}
