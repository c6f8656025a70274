"""Success on each task: a row for each task, and a column for each policy."""

from collections import Counter, defaultdict

import numpy as np

from udvla_bench.analysis.intervals import wilson_interval
from udvla_bench.analysis.results import Estimate
from udvla_bench.analysis.run_sets import Cohort, RunSet
from udvla_bench.analysis.seeds import Seeds
from udvla_bench.core.benchmark import benchmark_named
from udvla_bench.reporting.table import Cell, Column, Counted, Figure, Row, Table, only_if

ROWS_PER_TABLE = 4

TaskKey = tuple[str, str]
"""Group and name."""


def task_figures(run_set: RunSet) -> dict[TaskKey, tuple[Figure | None, str]]:
    """Each task's success rate in percent, and its successes over its scored attempts.

    On a chain suite the tasks are the subtasks. An incomplete run has no rates for them, since
    which subtasks its other chains would have reached is unknown.
    """
    figures: dict[TaskKey, tuple[Figure | None, str]] = {}
    if not run_set.scale.chained:
        for task in run_set.tasks:
            count = _solved(int((task.scores == 1).sum()), int((task.scores >= 0).sum()))
            figures[task.task.group, task.task.name] = Figure.of(run_set.score([task]), 100), count
        return figures
    attempts = sum((results.subtask_attempts for results in run_set.results), Counter[str]())
    successes = sum((results.subtask_successes for results in run_set.results), Counter[str]())
    for name, tried in sorted(attempts.items()):
        # Repeats of a chain are not independent, so they do not narrow the interval.
        rate = wilson_interval(successes[name] / tried, tried / run_set.repeats[-1])
        figure = Figure.of(Estimate(*map(float, rate)), 100) if run_set.complete else None
        figures["", name] = figure, _solved(successes[name], tried)
    return figures


def _solved(successes: int, attempts: int) -> Counted:
    return Counted(f"{successes}/{attempts}", successes / (attempts or 1))


def pooled_task_rates(pool: Seeds) -> dict[str, Estimate]:
    """For complete runs: each task's success rate and the ends of its interval, averaged over the seeds."""
    found = defaultdict(list)
    for member in pool.members:
        for (_, task), (figure, _) in task_figures(member).items():
            if figure:
                found[task].append((figure.value, figure.low, figure.high))
    return {
        task: Estimate(*np.mean(np.array(figures, float), axis=0) / 100) for task, figures in found.items()
    }


def per_task_tables(cohort: Cohort) -> list[Table]:
    """As many tables as it takes to keep each narrow enough for a page."""
    parts = [cohort.run_sets[i : i + ROWS_PER_TABLE] for i in range(0, len(cohort.run_sets), ROWS_PER_TABLE)]
    tables = [
        _table(cohort, run_sets, f" ({number} of {len(parts)})" if len(parts) > 1 else "")
        for number, run_sets in enumerate(parts, start=1)
    ]
    return [table for table in tables if table.rows]


def _table(cohort: Cohort, run_sets: tuple[RunSet, ...], part: str) -> Table:
    figures = [task_figures(run_set) for run_set in run_sets]
    groups = {group: place for place, group in enumerate(cohort.groups)}
    keys = list(dict.fromkeys(key for by_task in figures for key in by_task))
    keys.sort(key=lambda key: (groups[key[0]], "") if key[0] else (0, key[1]))
    grouped = 1 < len({group for group, _ in keys}) < len(keys)
    several_splits = len({run_set.split for run_set in cohort.run_sets}) > 1
    columns = [*only_if(grouped, Column("Group")), Column("Task")]
    for run_set in run_sets:
        name = f"{run_set.label}, {run_set.split or 'split not stated'}" if several_splits else run_set.label
        scale = 100 if len(run_sets) <= 2 else None
        columns += [
            Column("Solved", 0, name),
            Column("Success (%)", 1, name, True, scale=scale, marks=run_set.marks),
        ]
    rows = []
    for group, task in keys:
        cells: list[Cell] = [
            *only_if(grouped, benchmark_named(cohort.protocol.benchmark).heading(group)),
            task,
        ]
        for by_task in figures:
            figure, count = by_task.get((group, task), (None, None))
            cells += [count, figure]
        rows.append(Row(tuple(cells), section=group if grouped else ""))
    chained = cohort.run_sets[0].scale.chained
    notes = ("A task counts each time that a chain reaches it.",) if chained else ()
    return Table(f"{cohort.title}: success by task{part}", tuple(columns), tuple(rows), notes, int(grouped))
