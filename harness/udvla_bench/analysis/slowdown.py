"""Whether a policy has become slower."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import stdtrit

from udvla_bench.analysis.checks import Check
from udvla_bench.analysis.comparison import PairedRuns
from udvla_bench.analysis.intervals import Floats
from udvla_bench.analysis.run_sets import RunSet
from udvla_bench.analysis.significance import POWER
from udvla_bench.records.timing import Timing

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


def episode_timings(name: str, paired: PairedRuns) -> Timings:
    return Timings(
        name, "time per chunk", _of_episodes(paired.baseline), _of_episodes(paired.run_set), paired.marks
    )


def call_timings(name: str, baseline: Timing, run: Timing) -> list[Timings]:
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


def _of_episodes(run_set: RunSet) -> Sample:
    header, effort = run_set.runs[0].header, run_set.results[0].effort
    conditions = {
        "hardware": header.hardware,
        "workers": header.workers,
        "batch size": header.batch_size,
        "predicting frames": effort.predicted,
    }
    return Sample(_usable(1000 * effort.chunk_seconds), conditions)


def _of_calls(run: Timing) -> dict[int, Sample]:
    record = run.speed
    conditions = {"hardware": run.header.hardware, "device": record.device}
    return {
        batch.batch_size: Sample(_usable(np.array(batch.latencies_ms)), conditions)
        for batch in record.batches
    }


def _usable(times: Floats) -> Floats:
    return times[np.isfinite(times) & (times > 0)]
