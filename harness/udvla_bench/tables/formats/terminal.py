from collections.abc import Sequence

from rich import box
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from udvla_bench.tables.model import Figure, Table, one_line


def print_to_terminal(tables: Sequence[Table], console: Console) -> None:
    for table in tables:
        console.print(Text("\n" + one_line(table.title), "bold"))
        console.print(_grid(table))
        for mark, letter in table.footnotes.items():
            console.print(Text(f"({letter}) {one_line(mark)}", "yellow"))
        for note in table.notes:
            console.print(Text(one_line(note), "dim"))


def _grid(table: Table) -> RichTable:
    grid = RichTable(box=box.HORIZONTALS, pad_edge=False, collapse_padding=True)
    for column in table.columns:
        lines = [column.alias] if column.alias else filter(None, [column.group, column.title])
        title = Text("\n".join(map(one_line, lines))).append(_mark(table.letters(column.marks)))
        grid.add_column(title, justify="left" if column.digits is None else "right", overflow="fold")
    for position, row in enumerate(table.rows):
        if position and row.section != table.rows[position - 1].section:
            grid.add_section()
        texts = []
        for index, (column, cell) in enumerate(zip(table.columns, row.cells, strict=True)):
            text, interval = column.texts(cell)
            styled = Text.assemble((text, "bold green" if isinstance(cell, Figure) and cell.best else ""))
            styled.append(f" {interval}".rstrip(), "dim")
            texts.append(styled.append(_mark(table.row_letters(row, index))))
        grid.add_row(*texts)
    return grid


def _mark(letters: str) -> Text:
    return Text(f" ({letters})" if letters else "", "yellow")
