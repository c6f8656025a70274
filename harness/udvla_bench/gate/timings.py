"""Whether a policy has become slower."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import stdtrit

from udvla_bench.gate.verdict import Check
from udvla_bench.records.run import Run
from udvla_bench.stats.intervals import Floats
from udvla_bench.stats.significance import POWER
from udvla_bench.tables.comparison import Matchup
from udvla_bench.tables.entries import Entry
from udvla_bench.tables.speed import speed_record

SHORTEST_MS = 1.0
"""Below this, the time of a call is the scheduler's doing more than the policy's."""


@dataclass(frozen=True)
class Sample:
    milliseconds: Floats
    conditions: dict[str, Any]
    """What else decides the time. Samples are compared only where all of it is equal."""


@dataclass(frozen=True)
class Timings:
    run: str
    measure: str
    before: Sample
    after: Sample
    marks: tuple[str, ...]

    @property
    def obstacle(self) -> str | None:
        """Why the two cannot be compared."""
        samples = (self.before, self.after)
        if min(len(sample.milliseconds) for sample in samples) < 2:
            return "Too few timings."
        if not (self.before.conditions["hardware"] and self.after.conditions["hardware"]):
            return "The hardware is not recorded."
        if unlike := [
            name for name, value in self.before.conditions.items() if self.after.conditions[name] != value
        ]:
            return f"The runs differ in {' and '.join(unlike)}."
        if max(np.median(sample.milliseconds) for sample in samples) < SHORTEST_MS:
            return f"Both take under {SHORTEST_MS:g} ms, which is too short to compare."
        return None

    def check(self, tolerance: float, alpha: float) -> Check:
        """Fails if Welch's test on log times puts the slowdown beyond `tolerance`, at level `alpha`."""
        if obstacle := self.obstacle:
            return Check(self.run, self.measure, "skipped", obstacle, self.marks)
        before, after = np.log(self.before.milliseconds), np.log(self.after.milliseconds)
        sizes = np.array([len(before), len(after)])
        variances = np.maximum([before.var(ddof=1), after.var(ddof=1)], 1e-12) / sizes
        freedom, error = variances.sum() ** 2 / (variances**2 / (sizes - 1)).sum(), math.sqrt(variances.sum())
        limit = math.log1p(tolerance) + stdtrit(freedom, 1 - alpha) * error
        change = after.mean() - before.mean()
        finding = (
            f"{np.exp(before.mean()):.4g} ms → {np.exp(after.mean()):.4g} ms ({math.expm1(change):+.0%})"
        )
        if change > limit:
            return Check(
                self.run, self.measure, "failed", f"{finding}, where {tolerance:.0%} is allowed.", self.marks
            )
        visible = math.exp(min(limit + stdtrit(freedom, POWER) * error, 20))
        finding += f". It would have caught a slowdown of {visible - 1:.0%}, {POWER:.0%} of the time."
        return Check(self.run, self.measure, "passed", finding, self.marks)


def episode_timings(name: str, matchup: Matchup) -> Timings:
    return Timings(
        name, "time per chunk", _of_episodes(matchup.baseline), _of_episodes(matchup.entry), matchup.marks
    )


def call_timings(name: str, baseline: Run, run: Run) -> list[Timings]:
    """One for each batch size that either run of `speed` timed."""
    sides = [_of_calls(side) for side in (baseline, run)]
    marks = (*run.header.suite.caveats, *run.header.policy.caveats)
    untimed = Sample(np.empty(0), {})
    return [
        Timings(
            name,
            f"latency at batch size {size}",
            sides[0].get(size, untimed),
            sides[1].get(size, untimed),
            marks,
        )
        for size in sorted(sides[0] | sides[1])
    ]


def _of_episodes(entry: Entry) -> Sample:
    header, timing = entry.runs[0].header, entry.results[0].timing
    conditions = {
        "hardware": header.hardware,
        "workers": header.workers,
        "batch size": header.batch_size,
        "predicting frames": timing.predicted,
    }
    return Sample(_usable(1000 * timing.chunk_seconds), conditions)


def _of_calls(run: Run) -> dict[int, Sample]:
    record = speed_record(run)
    conditions = {"hardware": run.header.hardware, "device": record.device}
    return {
        batch.batch_size: Sample(_usable(np.array(batch.latencies_ms)), conditions)
        for batch in record.batches
    }


def _usable(times: Floats) -> Floats:
    return times[np.isfinite(times) & (times > 0)]
