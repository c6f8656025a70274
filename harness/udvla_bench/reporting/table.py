"""The table that every format renders."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from string import ascii_lowercase
from typing import TypeVar

from udvla_bench.analysis.results import Estimate
from udvla_bench.analysis.scale import format_number, round_half_away
from udvla_bench.core.errors import one_line

T = TypeVar("T")


@dataclass(frozen=True)
class Figure:
    """A number, with its 95% interval if it has one. Without a value, `low` and `high` are bounds."""

    value: float | None
    low: float | None = None
    high: float | None = None
    best: bool = False

    @classmethod
    def of(cls, estimate: Estimate, scale: float) -> "Figure":
        value = None if estimate.mean is None else estimate.mean * scale
        return cls(value, estimate.low * scale, estimate.high * scale)


@dataclass(frozen=True)
class Citation:
    key: str
    fields: tuple[tuple[str, str], ...] = ()
    """Of its BibTeX entry, as plain text. None where the user's own bibliography has the key."""


class Counted(str):
    """Text such as "3/4" or "96 × 5", with the number that it sorts by."""

    value: float

    def __new__(cls, text: str, value: float = 0) -> "Counted":
        counted = super().__new__(cls, text)
        counted.value = value
        return counted


@dataclass(frozen=True)
class Link:
    text: str
    url: str
    detail: str = ""
    """Shown on pointing at the link, and kept in JSON."""
    citation: Citation | None = None
    """What LaTeX gives in place of the address."""


Cell = str | Link | Figure | None


@dataclass(frozen=True)
class Column:
    title: str
    digits: int | None = None
    """Decimal places. None is a column of text."""
    group: str = ""
    """A heading that neighbouring columns share."""
    intervals: bool = False
    """Whether formats for people show intervals. CSV and JSON always carry them."""
    signed: bool = False
    suffix: str = ""
    floor: float | None = None
    """Smaller values read as "<floor"."""
    scale: float | None = None
    """The highest possible value, where HTML should draw a bar."""
    contest: bool = False
    """Whether the highest value is marked as the best."""
    marks: tuple[str, ...] = ()
    alias: str = ""

    @property
    def name(self) -> str:
        """The heading in formats that have one line for it."""
        return self.alias or (f"{self.group}: {self.title}" if self.group else self.title)

    def texts(self, cell: Cell) -> tuple[str, str]:
        """The cell as people read it, and its interval or nothing."""
        if cell is None:
            return "–", ""
        if not isinstance(cell, Figure):
            return one_line(cell if isinstance(cell, str) else cell.text), ""
        if cell.low is None or cell.high is None:
            return "–" if cell.value is None else self.number(cell.value) + self.suffix, ""
        low, high = self.number(cell.low), self.number(cell.high)
        if cell.value is None:
            return f"{low} to {high}", ""
        return self.number(cell.value) + self.suffix, f"[{low}, {high}]" if self.intervals else ""

    def number(self, value: float) -> str:
        return format_number(value, self.digits or 0, signed=self.signed, floor=self.floor)


@dataclass(frozen=True)
class Row:
    cells: tuple[Cell, ...]
    marks: tuple[str, ...] = ()
    """Footnotes to the row's name, such as its caveats."""
    section: str = ""
    """A rule divides neighbouring rows of different sections."""
    quoted: bool = False


@dataclass(frozen=True)
class Table:
    title: str
    columns: tuple[Column, ...]
    rows: tuple[Row, ...]
    notes: tuple[str, ...] = ()
    name_column: int = 0
    """The column that names each row, and carries its marks."""
    cautions: tuple[str, ...] = ()
    """Notes without which the table would mislead. LaTeX prints these and the marks, and not the others."""
    label: str | None = None
    """For LaTeX. By default it is made from the title."""

    @property
    def all_notes(self) -> tuple[str, ...]:
        return (*self.cautions, *self.notes)

    def with_notes_printed(self) -> "Table":
        return replace(self, cautions=self.all_notes, notes=())

    @cached_property
    def footnotes(self) -> dict[str, str]:
        """A letter for each distinct mark."""
        marks = [mark for column in self.columns for mark in column.marks]
        marks += [mark for row in self.rows for mark in row.marks]
        return {mark: _letters(index) for index, mark in enumerate(dict.fromkeys(marks))}

    def letters(self, marks: Iterable[str]) -> str:
        return ",".join(sorted({self.footnotes[mark] for mark in marks}))

    def row_letters(self, row: Row, column: int) -> str:
        return self.letters(row.marks) if column == self.name_column else ""

    @property
    def column_groups(self) -> list[tuple[str, int]]:
        """Each shared heading with the number of columns under it. Empty if no column has one."""
        groups = [(name, len(list(run))) for name, run in groupby(column.group for column in self.columns)]
        return groups if any(name for name, _ in groups) else []


def with_best(columns: Sequence[Column], rows: Sequence[Row], rivals: Sequence[bool]) -> list[Row]:
    """Mark the highest figure, as printed, of each contested column among the rows that are `rivals`."""
    cells = [list(row.cells) for row in rows]
    for index, column in enumerate(columns):
        entered = [
            (row, figure, round_half_away(figure.value, column.digits or 0))
            for row, rival in zip(cells, rivals, strict=True)
            if column.contest
            and rival
            and isinstance(figure := row[index], Figure)
            and figure.value is not None
        ]
        values = {value for _, _, value in entered}
        for row, figure, value in entered:
            if len(values) > 1 and value == max(values):
                row[index] = replace(figure, best=True)
    return [replace(row, cells=tuple(marked)) for row, marked in zip(rows, cells, strict=True)]


def only_if(condition: object, *items: T) -> list[T]:
    """For the columns, cells and notes that a table has only sometimes."""
    return list(items) if condition else []


def _letters(index: int) -> str:
    rounds, letter = divmod(index, 26)
    return (_letters(rounds - 1) if rounds else "") + ascii_lowercase[letter]
