"""The tables of a set of runs."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass

from udvla_bench.analysis.run import Run, open_run
from udvla_bench.analysis.run_sets import Cohort, gather_cohorts
from udvla_bench.core.files import write_atomically
from udvla_bench.records.schema import REPORT_FILE
from udvla_bench.records.timing import Timing
from udvla_bench.reporting.render import print_tables, render_tables
from udvla_bench.reporting.table import Table
from udvla_bench.reporting.tables.per_task import per_task_tables
from udvla_bench.reporting.tables.scores import score_table
from udvla_bench.reporting.tables.speed import speed_tables, timing_tables


def cohort_tables(cohort: Cohort) -> list[Table]:
    return [score_table(cohort), *per_task_tables(cohort), *speed_tables(cohort)]


@dataclass(frozen=True)
class Report:
    cohorts: list[Cohort]
    timings: list[Timing]

    @classmethod
    def of(cls, runs: Sequence[Run | Timing]) -> "Report":
        return cls(gather_cohorts(runs), [run for run in runs if isinstance(run, Timing)])

    @property
    def complete(self) -> bool:
        return all(run_set.complete for cohort in self.cohorts for run_set in cohort.run_sets)

    def tables(self) -> list[Table]:
        return [table for cohort in self.cohorts for table in cohort_tables(cohort)] + timing_tables(
            self.timings
        )


def report_tables(runs: Sequence[Run | Timing]) -> list[Table]:
    """For each protocol among the runs: its headline table, success by task, and decode speed."""
    return Report.of(runs).tables()


def render_report(runs: Sequence[Run | Timing], format: str = "markdown") -> str:
    """The runs' tables as "markdown", "latex", "csv", "json" or "html"."""
    return render_tables(report_tables(runs), format)


def print_report(runs: Sequence[Run | Timing]) -> None:
    """Write the tables into a pipe as Markdown, or draw them on a terminal with the scores last, in view."""
    report = Report.of(runs)
    tables = report.tables()
    if sys.stdout.isatty():
        details = [table for cohort in report.cohorts for table in cohort_tables(cohort)[1:]]
        tables = details + timing_tables(report.timings) + [score_table(cohort) for cohort in report.cohorts]
    print_tables(tables)


def store_report(run: Run) -> None:
    """Keep the tables of all that the run's folder plans, which may be more than `run` does."""
    stored = open_run(run.folder)
    whole = run if stored.header == run.header else stored
    write_atomically(run.folder / REPORT_FILE, render_report([whole]).encode())
