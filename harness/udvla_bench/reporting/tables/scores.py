"""The headline table of a benchmark, in the shape that papers use."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from udvla_bench.analysis.run_sets import Cohort, RunSet, rivals_among
from udvla_bench.analysis.scale import Scale
from udvla_bench.analysis.seeds import Seeds
from udvla_bench.core.benchmark import benchmark_named
from udvla_bench.reporting.table import Cell, Column, Counted, Figure, Row, Table, only_if, with_best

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

    def headline_of(self, pool: Seeds) -> Figure | None:
        """None for a row that lacks a group, as its mean would be that of another benchmark."""
        return (
            Figure.of(pool.score(), self.scale.full) if pool.first.groups.keys() == set(self.groups) else None
        )

    def parts_of(self, pool: Seeds) -> list[Cell]:
        if self.scale.chained:
            return [Figure.of(rate, 100) for rate in pool.position_rates()]
        cells: list[Cell] = []
        for group in self.groups if self.parts else ():
            tasks = pool.first.groups.get(group, [])
            if self.grasps:
                known = any(not np.isnan(task.grasps).all() for task in tasks)
                cells.append(
                    Figure.of(pool.estimate(lambda task: task.grasps, group), 100) if known else None
                )
            cells.append(Figure.of(pool.score(group), 100) if tasks else None)
        return cells


def count_cell(pool: Seeds) -> Cell:
    episodes, repeats = pool.first.episode_count, [len(pool.members) * count for count in pool.first.repeats]
    if repeats == [1]:
        return Figure(episodes)
    return Counted(f"{episodes} × {'/'.join(map(str, repeats))}", episodes * repeats[-1])


def average_notes(shape: ScoreColumns, run_sets: Sequence[RunSet]) -> list[str]:
    """Where a user's own groups make up the average, which no benchmark's page explains."""
    is_own = (
        not benchmark_named(shape.benchmark).headings and len(shape.groups) > 1 and not shape.scale.chained
    )
    names = ", ".join(shape.groups)
    return only_if(is_own and run_sets, f"The average is over the settings ({names}), which count equally.")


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
            Row(
                (*name, count_cell(own), *shape.parts_of(own), shape.headline_of(own)), own.marks, split or ""
            )
            for name, own in zip(names, map(Seeds.of, run_sets), strict=True)
        ]
        rows += with_best(columns, section, rivals_among(run_sets))
    notes = [*only_if(shape.scale.chained, CHAIN_NOTE), INTERVAL_NOTE]
    if any(run_set.repeats != [1] for run_set in cohort.run_sets):
        notes.append("N × R is N episodes under R policy seeds each.")
    measure = "long-horizon chains" if shape.scale.chained else "success rate (%)"
    return Table(
        f"{cohort.title}: {measure}",
        columns,
        tuple(rows),
        tuple(notes),
        cautions=(*average_notes(shape, cohort.run_sets), *cohort.notes),
    )
