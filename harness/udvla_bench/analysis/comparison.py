"""A run and its baseline, paired on the episodes that both planned."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from udvla_bench.analysis.pairing import Pairing, shared_episodes
from udvla_bench.analysis.protocols import differing_fields, require_one_protocol
from udvla_bench.analysis.run import Run, require_episodes
from udvla_bench.analysis.run_sets import RunSet, gather_cohorts
from udvla_bench.analysis.scale import Scale
from udvla_bench.core.errors import UsageError
from udvla_bench.records.timing import Timing


@dataclass(frozen=True)
class PairedRuns:
    baseline: RunSet
    run_set: RunSet
    pairing: Pairing

    @classmethod
    def of(cls, baseline: RunSet, run_set: RunSet) -> "PairedRuns":
        require_one_protocol([*baseline.runs, *run_set.runs])
        before, after = shared_episodes([baseline.tasks, run_set.tasks])
        if not before:
            raise UsageError(
                f"{baseline.runs[0].folder} and {run_set.runs[0].folder} have no episode in common. "
                "Run both on the same suite, tasks and episodes."
            )
        return cls(baseline, run_set, Pairing(before, after, baseline.protocol.chain_length))

    @property
    def complete(self) -> bool:
        return self.baseline.complete and self.run_set.complete

    @property
    def scale(self) -> Scale:
        return self.baseline.scale

    @property
    def shared(self) -> int:
        """Attempts that both planned: episodes times repeats."""
        return sum(task.scores.size for task in self.pairing.before)

    @cached_property
    def marks(self) -> tuple[str, ...]:
        marks = list(self.run_set.marks)
        marks += [f"baseline: {mark}" for mark in self.baseline.marks if mark not in self.run_set.marks]
        planned = [sum(task.scores.size for task in side.tasks) for side in (self.baseline, self.run_set)]
        if self.shared < max(planned):
            marks.append(
                f"paired on the {self.shared} {self.scale.unit} in common, of {planned[0]} and {planned[1]}"
            )
        if self.baseline.split != self.run_set.split:
            splits = " and ".join(side.split or "not stated" for side in (self.baseline, self.run_set))
            marks.append(f"training splits differ ({splits}), so this does not rank the methods")
        old, new = (side.runs[0].header.suite for side in (self.baseline, self.run_set))
        installed = [suite.versions | {"renderer": suite.renderer} for suite in (old, new)]
        if changed := differing_fields(*installed):
            marks.append(f"the simulators differ in {', '.join(changed)}")
        return tuple(marks)


def join_runs(runs: Run | Timing | Sequence[Run | Timing]) -> RunSet:
    """One run, or the runs of one policy on several suites, as one row."""
    listed = [require_episodes(run) for run in (runs if isinstance(runs, Sequence) else [runs])]
    if len(listed) == 1:
        return RunSet.of(listed[0])
    run_sets = [run_set for cohort in gather_cohorts(listed) for run_set in cohort.run_sets]
    if len(run_sets) != 1:
        folders = ", ".join(str(run.folder) for run in listed[:5])
        raise UsageError(f"These runs do not join into one row: {folders}. Name one of them.")
    return run_sets[0]
