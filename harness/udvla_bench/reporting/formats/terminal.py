"""Tables for a terminal of any width. Figures are never cut: a table that is too wide is drawn in parts."""

from collections.abc import Sequence
from dataclasses import dataclass

from rich import box
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from udvla_bench.core.errors import one_line
from udvla_bench.reporting.table import Figure, Table

GAP = 2
NARROWEST_TEXT = 10
COMFORTABLE_TEXT = 24


@dataclass(frozen=True)
class _Drawn:
    heading: Text
    cells: list[Text]
    wraps: bool

    def width(self, text_limit: int) -> int:
        """With text wrapped at `text_limit`. Headings wrap between words."""
        content = max((line.cell_len for cell in self.cells for line in cell.split()), default=0)
        word = max((Text(word).cell_len for word in self.heading.plain.split()), default=0)
        return max(min(content, text_limit) if self.wraps else content, min(word, COMFORTABLE_TEXT))


def print_to_terminal(tables: Sequence[Table], console: Console) -> None:
    for table in tables:
        console.print(Text("\n" + one_line(table.title), "bold"))
        for part in _parts(table, console.width):
            console.print("", _grid(table, part, console.width))
        if table.footnotes or table.all_notes:
            console.print()
        for mark, letter in table.footnotes.items():
            console.print(Text(f"({letter}) {one_line(mark)}", "yellow"))
        for note in table.all_notes:
            console.print(Text(one_line(note), "dim"))


def _parts(table: Table, room: int) -> list[list[_Drawn]]:
    """Intervals move under their figures first; then columns move to a further part, with the rows' names."""
    columns = [_drawn(table, index, " ") for index in range(len(table.columns))]
    if _width(columns, COMFORTABLE_TEXT) <= room:
        return [columns]
    columns = [_drawn(table, index, "\n") for index in range(len(table.columns))]
    if _width(columns, NARROWEST_TEXT) <= room:
        return [columns]
    parts = [columns[: table.name_column + 1]]
    for column in columns[table.name_column + 1 :]:
        if len(parts[-1]) > 1 and _width([*parts[-1], column], COMFORTABLE_TEXT) > room:
            parts.append([columns[table.name_column]])
        parts[-1].append(column)
    return parts


def _width(columns: Sequence[_Drawn], text_limit: int) -> int:
    return sum(column.width(text_limit) + GAP for column in columns) - GAP


def _drawn(table: Table, index: int, before_interval: str) -> _Drawn:
    column, cells = table.columns[index], []
    for row in table.rows:
        cell = row.cells[index]
        text, interval = column.texts(cell)
        styled = Text.assemble((text, "bold green" if isinstance(cell, Figure) and cell.best else ""))
        styled.append(before_interval + interval if interval else "", "dim")
        cells.append(styled.append(_mark(table.row_letters(row, index))))
    lines = [column.alias] if column.alias else filter(None, [column.group, column.title])
    heading = Text("\n".join(map(one_line, lines))).append(_mark(table.letters(column.marks)))
    return _Drawn(heading, cells, column.digits is None)


def _grid(table: Table, columns: list[_Drawn], room: int) -> RichTable:
    limit = NARROWEST_TEXT
    while limit < room and _width(columns, limit + 1) <= room:
        limit += 1
    grid = RichTable(box=box.HORIZONTALS, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    for column in columns:
        grid.add_column(
            column.heading,
            justify="left" if column.wraps else "right",
            width=column.width(limit),
            overflow="fold",
        )
    for position, row in enumerate(table.rows):
        if position and row.section != table.rows[position - 1].section:
            grid.add_section()
        grid.add_row(*(column.cells[position] for column in columns))
    return grid


def _mark(letters: str) -> Text:
    return Text(f" ({letters})" if letters else "", "yellow")
