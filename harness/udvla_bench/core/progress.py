"""How far a long job is, on stderr: a live bar on a terminal, and a line now and then in a log."""

import sys
import time
from collections.abc import Callable
from datetime import timedelta
from typing import Any

from udvla_bench.core.errors import printable

_LIVE_INTERVAL_S = 0.5
LOG_INTERVAL_S = 30


def say(message: str) -> None:
    print(printable(message), file=sys.stderr, flush=True)


class Progress:
    def __init__(self, title: str, total: int, *, done: float = 0, shown: bool = True) -> None:
        self._title, self._total, self._shown = title, total, shown
        self._done = done
        self._last_shown = time.monotonic()
        self._first_gain: tuple[float, float] | None = None
        """Its time, and what was then done. The rate counts from there, and so leaves out the start-up."""
        self._bar: Any = None

    def __enter__(self) -> "Progress":
        if self._shown and sys.stderr.isatty():
            from rich import console, progress

            self._bar = progress.Progress(
                progress.BarColumn(bar_width=20),
                progress.TextColumn("{task.description}", markup=False),
                console=console.Console(stderr=True),
                transient=True,
                refresh_per_second=2,
            )
            self._task = self._bar.add_task(self._line(""), total=self._total, completed=self._done)
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar:
            self._bar.stop()

    @property
    def due(self) -> bool:
        """Whether `update` would show something now. Ask first where its figures cost time."""
        interval_s = _LIVE_INTERVAL_S if self._bar else LOG_INTERVAL_S
        return self._shown and time.monotonic() - self._last_shown >= interval_s

    def advance(self, note: str | Callable[[], str] = "") -> None:
        self.update(self._done + 1, note)

    def update(self, done: float, note: str | Callable[[], str] = "") -> None:
        """`done` may count parts of the items that are under way."""
        if not self._first_gain and done > self._done:
            self._first_gain = time.monotonic(), done
        self._done = done
        if not self.due:
            return
        self._last_shown = time.monotonic()
        line = self._line(note if isinstance(note, str) else note())
        if self._bar:
            self._bar.update(self._task, completed=done, description=line)
        else:
            say(line)

    def _line(self, note: str) -> str:
        parts = [f"{self._title} {round(self._done, 1):.10g}/{self._total}", note]
        since, done_then = self._first_gain or (0, self._done)
        if (gained := self._done - done_then) > 0:
            left_s = (time.monotonic() - since) / gained * (self._total - self._done)
            parts.append(f"{timedelta(seconds=round(left_s))} left")
        return ", ".join(filter(None, parts))
