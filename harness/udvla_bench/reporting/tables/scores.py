"""The headline table of a benchmark, in the shape that papers use."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from udvla_bench.analysis.results import estimate, position_rates
from udvla_bench.analysis.run_sets import Cohort, RunSet, rivals_among
from udvla_bench.analysis.scale import Scale
from udvla_bench.core.benchmark import benchmark_named
from udvla_bench.reporting.table import Cell, Column, Figure, Row, Table, only_if, with_best

INTERVAL_NOTE = "Brackets are 95% intervals."
CHAIN_NOTE = "Column n is the percentage of chains with at least n tasks done in a row."


@dataclass(frozen=True)
class ScoreColumns:
    """A benchmark's headline and its parts: positions in the chain, or else task groups."""

    benchmark: str
    chain_length: int
    groups: Sequence[str]
    grasps: bool = False

    @property
    def scale(self) -> Scale:
        return Scale(self.chain_length)

    @property
    def headline(self) -> Column:
        title = "Avg. length" if self.scale.chained else "Average"
        if len(self.groups) < 2 and not self.scale.chained:
            title = benchmark_named(self.benchmark).headings.get("".join(self.groups), "Success")
        return Column(title, self.scale.digits, intervals=True, contest=True, scale=self.scale.full)

    @property
    def count(self) -> Column:
        return Column(self.scale.unit.capitalize(), 0)

    @property
    def parts(self) -> list[Column]:
        if self.scale.chained:
            positions = range(1, self.chain_length + 1)
            return [Column(str(n), 1, "Tasks in a row (%)", contest=True, alias=str(n)) for n in positions]
        headings = map(benchmark_named(self.benchmark).heading, self.groups)
        if self.grasps:
            return [
                Column(title, 1, name, contest=True) for name in headings for title in ("Grasp", "Success")
            ]
        return [Column(name, 1, contest=True) for name in headings] if len(self.groups) > 1 else []

    def headline_of(self, run_set: RunSet) -> Figure | None:
        """None for a row that lacks a group, as its mean would be that of another benchmark."""
        return (
            Figure.of(run_set.score(), self.scale.full) if run_set.groups.keys() == set(self.groups) else None
        )

    def parts_of(self, run_set: RunSet) -> list[Cell]:
        if self.scale.chained:
            return [Figure.of(rate, 100) for rate in position_rates(run_set.tasks, self.chain_length)]
        cells: list[Cell] = []
        for group in self.groups if self.parts else ():
            tasks = run_set.groups.get(group, [])
            if self.grasps:
                known = any(not np.isnan(task.grasps).all() for task in tasks)
                cells.append(Figure.of(estimate(tasks, lambda task: task.grasps), 100) if known else None)
            cells.append(Figure.of(run_set.score(tasks), 100) if tasks else None)
        return cells


def count_cell(run_set: RunSet) -> Cell:
    if run_set.repeats == [1]:
        return Figure(run_set.episode_count)
    return f"{run_set.episode_count} × {'/'.join(map(str, run_set.repeats))}"


def score_table(cohort: Cohort) -> Table:
    """A row for each run set. Training splits are sections, and the best is marked within each."""
    grasps = any(not np.isnan(task.grasps).all() for run_set in cohort.run_sets for task in run_set.tasks)
    shape = ScoreColumns(cohort.protocol.benchmark, cohort.protocol.chain_length, cohort.groups, grasps)
    splits = dict.fromkeys(run_set.split for run_set in cohort.run_sets)
    shows_split = shape.scale.chained or any(splits)
    columns = (
        Column("Policy"),
        *only_if(shows_split, Column("Split")),
        shape.count,
        *shape.parts,
        shape.headline,
    )
    rows = []
    for split in splits:
        run_sets = [run_set for run_set in cohort.run_sets if run_set.split == split]
        names = [(run_set.label, *only_if(shows_split, split or "not stated")) for run_set in run_sets]
        section = [
            Row((*name, count_cell(e), *shape.parts_of(e), shape.headline_of(e)), e.marks, split or "")
            for name, e in zip(names, run_sets, strict=True)
        ]
        rows += with_best(columns, section, rivals_among(run_sets))
    notes = [*only_if(shape.scale.chained, CHAIN_NOTE), INTERVAL_NOTE]
    if any(run_set.repeats != [1] for run_set in cohort.run_sets):
        notes.append("N × R is N episodes under R policy seeds each.")
    measure = "long-horizon chains" if shape.scale.chained else "success rate (%)"
    return Table(f"{cohort.title}: {measure}", columns, tuple(rows), (*notes, *cohort.notes))
