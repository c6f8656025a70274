"""The headline table of a benchmark, in the shape that papers use."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from udvla_bench.stats.results import Estimate, estimate
from udvla_bench.tables.entries import Cohort, Entry, rivals_among
from udvla_bench.tables.layouts import layout_of
from udvla_bench.tables.model import Cell, Column, Figure, Row, Table, with_best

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
    def chained(self) -> bool:
        return self.chain_length > 1

    @property
    def scale(self) -> int:
        return self.chain_length if self.chained else 100

    @property
    def headline(self) -> Column:
        if self.chained:
            return Column("Avg. length", 2, intervals=True, contest=True, scale=self.scale)
        layout = layout_of(self.benchmark)
        title = "Average" if len(self.groups) > 1 else layout.headings.get("".join(self.groups), "Success")
        return Column(title, 1, intervals=True, contest=True, scale=self.scale)

    @property
    def count(self) -> Column:
        return Column("Chains" if self.chained else "Episodes", 0)

    @property
    def parts(self) -> list[Column]:
        if self.chained:
            positions = range(1, self.chain_length + 1)
            return [Column(str(n), 1, "Tasks in a row (%)", contest=True, alias=str(n)) for n in positions]
        headings = map(layout_of(self.benchmark).heading, self.groups)
        if self.grasps:
            return [
                Column(title, 1, name, contest=True) for name in headings for title in ("Grasp", "Success")
            ]
        return [Column(name, 1, contest=True) for name in headings] if len(self.groups) > 1 else []

    def headline_of(self, entry: Entry) -> Figure | None:
        """None for an entry that lacks a group, as its mean would be that of another benchmark."""
        return Figure.of(entry.score(), self.scale) if entry.groups.keys() == set(self.groups) else None

    def parts_of(self, entry: Entry) -> list[Cell]:
        if self.chained:
            return [Figure.of(rate, 100) for rate in position_rates(entry)]
        cells: list[Cell] = []
        for group in self.groups if self.parts else ():
            tasks = entry.groups.get(group, [])
            if self.grasps:
                known = any(not np.isnan(task.grasps).all() for task in tasks)
                cells.append(Figure.of(estimate(tasks, lambda task: task.grasps), 100) if known else None)
            cells.append(Figure.of(entry.score(tasks), 100) if tasks else None)
        return cells


def position_rates(entry: Entry) -> list[Estimate]:
    """The share of chains that completed at least 1, 2, ... subtasks. Unscored chains stay unknown."""

    def rate(position: int) -> Estimate:
        return estimate(entry.tasks, lambda task: task.reaching(position).scores)

    return [rate(position) for position in range(1, entry.protocol.chain_length + 1)]


def count_cell(entry: Entry) -> Cell:
    if entry.repeats == [1]:
        return Figure(entry.episode_count)
    return f"{entry.episode_count} × {'/'.join(map(str, entry.repeats))}"


def score_table(cohort: Cohort) -> Table:
    """A row for each entry. Training splits are sections, and the best is marked within each."""
    grasps = any(not np.isnan(task.grasps).all() for entry in cohort.entries for task in entry.tasks)
    shape = ScoreColumns(cohort.protocol.benchmark, cohort.protocol.chain_length, cohort.groups, grasps)
    splits = dict.fromkeys(entry.split for entry in cohort.entries)
    shows_split = shape.chained or any(splits)
    columns = (Column("Policy"), *[Column("Split")] * shows_split, shape.count, *shape.parts, shape.headline)
    rows = []
    for split in splits:
        entries = [entry for entry in cohort.entries if entry.split == split]
        names = [(entry.label, *[split or "not stated"] * shows_split) for entry in entries]
        section = [
            Row((*name, count_cell(e), *shape.parts_of(e), shape.headline_of(e)), e.marks, split or "")
            for name, e in zip(names, entries, strict=True)
        ]
        rows += with_best(columns, section, rivals_among(entries))
    notes = [*[CHAIN_NOTE] * shape.chained, INTERVAL_NOTE]
    if any(entry.repeats != [1] for entry in cohort.entries):
        notes.append("N × R is N episodes under R policy seeds each.")
    measure = "long-horizon chains" if shape.chained else "success rate (%)"
    return Table(f"{cohort.title}: {measure}", columns, tuple(rows), (*notes, *cohort.notes))
