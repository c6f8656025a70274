"""The running score, throughput and time left, on stderr."""

import time
from array import array
from collections.abc import Iterable

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from udvla_bench.records.schema import EpisodeRecord, RunHeader

_LIVE_INTERVAL_S = 0.5
_LOG_INTERVAL_S = 30


class RunProgress:
    """A live bar on a terminal; elsewhere, as in a cluster's log, a line now and then."""

    def __init__(self, header: RunHeader, scores: Iterable[int], shown: bool) -> None:
        self._chain_length = header.suite.protocol.chain_length
        self._scores = array("H", scores)
        self._steps = 0
        self._errors = 0
        self._started = self._last_shown = time.monotonic()
        self._console = Console(stderr=True, quiet=not shown, markup=False, highlight=False)
        self._live = shown and self._console.is_terminal
        self._shown = shown
        self._bar = Progress(
            BarColumn(bar_width=20),
            MofNCompleteColumn(),
            TextColumn("{task.description}", markup=False),
            TimeRemainingColumn(),
            console=self._console,
            transient=True,
            refresh_per_second=2,
            speed_estimate_period=3600,
        )
        self._task = self._bar.add_task("starting", total=header.plan.size, completed=len(self._scores))

    @property
    def scored(self) -> int:
        return len(self._scores)

    def say(self, message: str) -> None:
        self._console.print(message, soft_wrap=True)

    def __enter__(self) -> "RunProgress":
        if self._live:
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._live:
            self._bar.stop()

    def add(self, record: EpisodeRecord) -> None:
        self._steps += record.steps
        if record.score is None:
            self._errors += 1
            self.say(f"{record.task} episode {record.episode}: {record.error}")
        else:
            self._scores.append(record.score)
        if not (self._shown and self._scores):
            return
        now = time.monotonic()
        if now - self._last_shown >= (_LIVE_INTERVAL_S if self._live else _LOG_INTERVAL_S):
            self._last_shown = now
            self._bar.update(self._task, completed=self.scored, description=self._summary(now))
            if not self._live:
                self._console.print(self._bar)

    def _summary(self, now: float) -> str:
        from udvla_bench.stats.intervals import running_interval

        mean, low, high = running_interval(self._scores, self._chain_length)
        if self._chain_length == 1:
            score = f"success {mean:.1%} [{low:.1%}, {high:.1%}]"
        else:
            score = f"length {mean:.2f} [{low:.2f}, {high:.2f}]"
        errors = f", {self._errors} errors" if self._errors else ""
        return f"{score}, {self._steps / (now - self._started):.0f} steps/s{errors}"
