"""Success on each task: a row for each task, and a column for each entry."""

from collections import Counter

from udvla_bench.stats.intervals import wilson_interval
from udvla_bench.stats.results import Estimate
from udvla_bench.tables.entries import Cohort, Entry
from udvla_bench.tables.layouts import layout_of
from udvla_bench.tables.model import Cell, Column, Figure, Row, Table

ENTRIES_PER_TABLE = 4

TaskKey = tuple[str, str]
"""Group and name."""


def task_figures(entry: Entry) -> dict[TaskKey, tuple[Figure | None, str]]:
    """Each task's success rate in percent, and its successes over its scored attempts.

    On a chain suite the tasks are the subtasks. An incomplete run has no rates for them, since
    which subtasks its other chains would have reached is unknown.
    """
    figures: dict[TaskKey, tuple[Figure | None, str]] = {}
    if entry.protocol.chain_length == 1:
        for task in entry.tasks:
            count = f"{(task.scores == 1).sum()}/{(task.scores >= 0).sum()}"
            figures[task.task.group, task.task.name] = Figure.of(entry.score([task]), 100), count
        return figures
    attempts = sum((results.subtask_attempts for results in entry.results), Counter[str]())
    successes = sum((results.subtask_successes for results in entry.results), Counter[str]())
    for name, tried in sorted(attempts.items()):
        # Repeats of a chain are not independent, so they do not narrow the interval.
        rate = wilson_interval(successes[name] / tried, tried / entry.repeats[-1])
        figure = Figure.of(Estimate(*map(float, rate)), 100) if entry.complete else None
        figures["", name] = figure, f"{successes[name]}/{tried}"
    return figures


def per_task_tables(cohort: Cohort) -> list[Table]:
    """As many tables as it takes to keep each narrow enough for a page."""
    parts = [
        cohort.entries[i : i + ENTRIES_PER_TABLE] for i in range(0, len(cohort.entries), ENTRIES_PER_TABLE)
    ]
    tables = [
        _table(cohort, entries, f" ({number} of {len(parts)})" if len(parts) > 1 else "")
        for number, entries in enumerate(parts, start=1)
    ]
    return [table for table in tables if table.rows]


def _table(cohort: Cohort, entries: tuple[Entry, ...], part: str) -> Table:
    figures = [task_figures(entry) for entry in entries]
    groups = {group: place for place, group in enumerate(cohort.groups)}
    keys = list(dict.fromkeys(key for by_task in figures for key in by_task))
    keys.sort(key=lambda key: (groups[key[0]], "") if key[0] else (0, key[1]))
    grouped = 1 < len({group for group, _ in keys}) < len(keys)
    several_splits = len({entry.split for entry in cohort.entries}) > 1
    columns = [*[Column("Group")] * grouped, Column("Task")]
    for entry in entries:
        name = f"{entry.label}, {entry.split or 'split not stated'}" if several_splits else entry.label
        scale = 100 if len(entries) <= 2 else None
        columns += [
            Column("Solved", 0, name),
            Column("Success (%)", 1, name, True, scale=scale, marks=entry.marks),
        ]
    rows = []
    for group, task in keys:
        cells: list[Cell] = [*[layout_of(cohort.protocol.benchmark).heading(group)] * grouped, task]
        for by_task in figures:
            figure, count = by_task.get((group, task), (None, None))
            cells += [count, figure]
        rows.append(Row(tuple(cells), section=group if grouped else ""))
    chained = cohort.protocol.chain_length > 1
    notes = ("A task counts each time that a chain reaches it.",) if chained else ()
    return Table(f"{cohort.title}: success by task{part}", tuple(columns), tuple(rows), notes, int(grouped))
