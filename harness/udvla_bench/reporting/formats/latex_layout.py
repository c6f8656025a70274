"""How a table fits a two-column page at 8 pt, without being scaled."""

import textwrap
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby

from udvla_bench.reporting.formats.latex_text import width_pt
from udvla_bench.reporting.table import Cell, Figure, Link, Row, Table

COLUMN_PT, PAGE_PT = 225, 460
"""Under those of the article class, which are narrower than most conferences'."""
PADDING_PT = 3
LONG_TEXT_PT = 190
"""Longer text wraps."""
_LINES_PER_PAGE = 44
_INTERVAL_SCALE, _BOLD_SCALE, _CITATION_PT = 0.93, 1.16, 20


@dataclass(frozen=True)
class Layout:
    table: Table
    columns: tuple[int, ...]
    """The table's columns that this part of it shows."""
    wraps_headings: bool = False
    stacks_intervals: bool = False

    @cached_property
    def shared_marks(self) -> frozenset[str]:
        """Those of every row need no letter."""
        rows = self.table.rows
        return frozenset.intersection(*(frozenset(row.marks) for row in rows)) if rows else frozenset()

    @cached_property
    def letters(self) -> dict[str, str]:
        rows = tuple(replace(row, marks=self.own_marks(row)) for row in self.table.rows)
        return replace(self.table, rows=rows).footnotes

    def own_marks(self, row: Row) -> tuple[str, ...]:
        return tuple(mark for mark in row.marks if mark not in self.shared_marks)

    def tag(self, marks: tuple[str, ...]) -> str:
        return f"({','.join(sorted({self.letters[mark] for mark in marks}))})" if marks else ""

    def heading_lines(self, index: int) -> list[str]:
        column = self.table.columns[index]
        text = f"{column.title} {self.tag(column.marks)}".strip()
        if not self.wraps_headings:
            return [text]
        pieces = textwrap.wrap(text.replace("/c", "/ c"), 9, break_long_words=False)
        return [piece.replace("/ ", "/") for piece in pieces] or [""]

    def text_pt(self, index: int) -> float:
        """Of the column's widest cell, before any wrapping."""
        return max((self._cell_pt(index, row) for row in self.table.rows), default=0)

    def wraps(self, index: int) -> bool:
        return self.table.columns[index].digits is None and self.text_pt(index) > LONG_TEXT_PT

    @cached_property
    def width_pt(self) -> float:
        total = 0.0
        for group, indices in self.groups:
            total += max(
                sum(map(self._column_pt, indices)), min(width_pt(group), LONG_TEXT_PT) + 2 * PADDING_PT
            )
        return total - 2 * PADDING_PT

    @property
    def groups(self) -> list[tuple[str, list[int]]]:
        return [
            (name, list(run)) for name, run in groupby(self.columns, lambda at: self.table.columns[at].group)
        ]

    def pages(self) -> list[list[Row]]:
        wrapping = [index for index in self.columns if self.wraps(index)]
        pages: list[list[Row]] = []
        room = 0
        for row in self.table.rows:
            wrapped = max(
                (int(1.2 * self._cell_pt(index, row) / LONG_TEXT_PT) for index in wrapping), default=0
            )
            if (lines := 1 + self.stacks_intervals + wrapped) > room:
                pages.append([])
                room = _LINES_PER_PAGE
            pages[-1].append(row)
            room -= lines
        return pages

    def _column_pt(self, index: int) -> float:
        column = self.table.columns[index]
        cells_pt = min(self.text_pt(index), LONG_TEXT_PT)
        if column.intervals:
            intervals = (column.texts(row.cells[index])[1] for row in self.table.rows)
            interval_pt = _INTERVAL_SCALE * max(map(width_pt, intervals), default=0)
            cells_pt = max(cells_pt, interval_pt) if self.stacks_intervals else cells_pt + 3 + interval_pt
        return max(cells_pt, *map(width_pt, self.heading_lines(index))) + 2 * PADDING_PT

    def _cell_pt(self, index: int, row: Row) -> float:
        cell: Cell = row.cells[index]
        width = width_pt(self.table.columns[index].texts(cell)[0])
        if index == self.table.name_column and (marks := self.own_marks(row)):
            width += width_pt(f" {self.tag(marks)}")
        if isinstance(cell, Link) and cell.citation:
            width += _CITATION_PT
        return width * (_BOLD_SCALE if isinstance(cell, Figure) and cell.best else 1)


def lay_out(table: Table) -> list[Layout]:
    """The plainest layout that fits a column, or else the page. Failing that, the columns go in parts."""
    whole = Layout(table, tuple(range(len(table.columns))))
    wrapped = replace(whole, wraps_headings=True)
    tight = replace(wrapped, stacks_intervals=True)
    for layout, room in (
        (whole, COLUMN_PT),
        (wrapped, COLUMN_PT),
        (whole, PAGE_PT),
        (wrapped, PAGE_PT),
        (tight, PAGE_PT),
    ):
        if layout.width_pt <= room:
            return [layout]
    names = whole.columns[: table.name_column + 1]
    parts = [replace(tight, columns=names)]
    for index in whole.columns[len(names) :]:
        wider = replace(tight, columns=(*parts[-1].columns, index))
        if wider.width_pt <= PAGE_PT or parts[-1].columns == names:
            parts[-1] = wider
        else:
            parts.append(replace(tight, columns=(table.name_column, index)))
    return parts
