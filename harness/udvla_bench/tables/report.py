"""The tables of a set of runs."""

from collections.abc import Sequence

from udvla_bench.records.run import Run
from udvla_bench.tables.entries import Cohort, gather_cohorts
from udvla_bench.tables.model import Table
from udvla_bench.tables.per_task import per_task_tables
from udvla_bench.tables.render import print_tables, render_tables
from udvla_bench.tables.scores import score_table
from udvla_bench.tables.speed import speed_tables


def cohort_tables(cohort: Cohort) -> list[Table]:
    return [score_table(cohort), *per_task_tables(cohort), *speed_tables(cohort)]


def report_tables(runs: Sequence[Run]) -> list[Table]:
    """For each protocol among the runs: its headline table, success by task, and decode speed."""
    return [table for cohort in gather_cohorts(runs) for table in cohort_tables(cohort)]


def render_report(runs: Sequence[Run], format: str = "markdown") -> str:
    """The runs' tables as "markdown", "latex", "csv", "json" or "html"."""
    return render_tables(report_tables(runs), format)


def print_report(runs: Sequence[Run]) -> None:
    """Draw the runs' tables on a terminal, or write them into a pipe as Markdown."""
    print_tables(report_tables(runs))
