"""A run's score so far, its throughput and the time left."""

import time
from array import array
from collections.abc import Iterable

from udvla_bench.analysis.intervals import running_interval
from udvla_bench.analysis.scale import Scale
from udvla_bench.core.progress import Progress
from udvla_bench.core.suite import Protocol
from udvla_bench.records.schema import EpisodeRecord
from udvla_bench.running.attempt import Attempt

_NEARLY_DONE = 0.9


class RunProgress:
    """Episodes under way count in part, so that the figures move with every chunk of a slow policy."""

    def __init__(self, protocol: Protocol, size: int, earlier: Iterable[EpisodeRecord], shown: bool) -> None:
        self._scale = Scale(protocol.chain_length)
        self._scores, self._total_steps = array("H"), 0
        for record in earlier:
            self._count(record)
        self._longest_subtask = max(protocol.step_limits.values())
        self._new_steps = self._errors = 0
        self._started = time.monotonic()
        self.under_way: set[Attempt] = set()
        self.bar = Progress(self._scale.unit.capitalize(), size, done=self.scored, shown=shown)

    @property
    def scored(self) -> int:
        return len(self._scores)

    def add(self, record: EpisodeRecord) -> None:
        self._new_steps += record.steps
        self._errors += record.score is None
        self._count(record)

    def show(self) -> None:
        if not self.bar.due:
            return
        steps = [attempt.steps for attempt in list(self.under_way)]
        usual = self._total_steps / self.scored if self.scored else self._longest_subtask
        parts = [f"{(self._new_steps + sum(steps)) / (time.monotonic() - self._started):.1f} steps/s"]
        if self.scored:
            mean, low, high = map(self._scale.text, running_interval(self._scores, self._scale.chain_length))
            parts.insert(0, f"{self._scale.measure} {mean} [{low}, {high}]")
        if self._errors:
            parts.append(f"{self._errors} errors")
        self.bar.update(
            self.scored + sum(min(count / usual, _NEARLY_DONE) for count in steps), ", ".join(parts)
        )

    def _count(self, record: EpisodeRecord) -> None:
        if record.score is not None:
            self._scores.append(record.score)
            self._total_steps += record.steps
