"""A policy measured at each point of a grid: its score, and what a chunk costs there."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from udvla_bench.analysis.ablations import Setting, gather_settings
from udvla_bench.analysis.run import Run
from udvla_bench.analysis.scale import Scale
from udvla_bench.records.timing import Timing


@dataclass(frozen=True)
class SweepPoint:
    values: Mapping[str, Any]
    runs: Sequence[Run]
    """One for each seed."""
    timing: Timing | None = None

    @property
    def gflops(self) -> float | None:
        """For a chunk, where the policy counts them."""
        return self._per_chunk(sum(run.results.effort.decode.get("flops", 0) for run in self.runs) / 1e9)

    @property
    def latency_ms(self) -> float | None:
        """Of its timing or, without one, the mean of the calls in its runs."""
        if self.timing:
            return self.timing.speed.single.median_ms
        return self._per_chunk(1000 * sum(run.results.effort.latency_seconds for run in self.runs))

    def _per_chunk(self, total: float) -> float | None:
        chunks = sum(run.results.effort.chunks for run in self.runs)
        return total / chunks if total and chunks else None


@dataclass(frozen=True)
class Sweep:
    label: str
    points: Sequence[SweepPoint]
    """Those that have runs. The first is the reference."""

    @cached_property
    def settings(self) -> list[Setting]:
        return list(gather_settings({str(n): point.runs for n, point in enumerate(self.points)}).values())

    @property
    def varied(self) -> list[str]:
        """The grid's keys, as words."""
        return [key.replace("_", " ").replace(".", " ") for key in self.points[0].values]

    @property
    def complete(self) -> bool:
        return all(setting.complete for setting in self.settings)

    @property
    def scale(self) -> Scale:
        return self.points[0].runs[0].scale

    @property
    def benchmark(self) -> str:
        return self.points[0].runs[0].header.suite.protocol.benchmark
