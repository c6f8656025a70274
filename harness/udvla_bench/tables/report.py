"""The tables of a set of runs."""

from collections.abc import Sequence
from dataclasses import dataclass

from udvla_bench.records.run import Run
from udvla_bench.tables.entries import Cohort, gather_cohorts
from udvla_bench.tables.model import Table
from udvla_bench.tables.per_task import per_task_tables
from udvla_bench.tables.render import print_tables, render_tables
from udvla_bench.tables.scores import score_table
from udvla_bench.tables.speed import speed_tables, timing_tables


def cohort_tables(cohort: Cohort) -> list[Table]:
    return [score_table(cohort), *per_task_tables(cohort), *speed_tables(cohort)]


@dataclass(frozen=True)
class Report:
    cohorts: list[Cohort]
    timed: list[Run]
    """The runs that `speed` wrote."""

    @classmethod
    def of(cls, runs: Sequence[Run]) -> "Report":
        return cls(gather_cohorts(runs), [run for run in runs if not run.header.plan.size])

    @property
    def complete(self) -> bool:
        return all(entry.complete for cohort in self.cohorts for entry in cohort.entries)

    def tables(self) -> list[Table]:
        return [table for cohort in self.cohorts for table in cohort_tables(cohort)] + timing_tables(
            self.timed
        )


def report_tables(runs: Sequence[Run]) -> list[Table]:
    """For each protocol among the runs: its headline table, success by task, and decode speed."""
    return Report.of(runs).tables()


def render_report(runs: Sequence[Run], format: str = "markdown") -> str:
    """The runs' tables as "markdown", "latex", "csv", "json" or "html"."""
    return render_tables(report_tables(runs), format)


def print_report(runs: Sequence[Run]) -> None:
    """Draw the runs' tables on a terminal, or write them into a pipe as Markdown."""
    print_tables(report_tables(runs))
