import re
from collections.abc import Sequence
from urllib.parse import quote

from udvla_bench.core.errors import one_line
from udvla_bench.reporting.table import Cell, Column, Figure, Link, Table

HEAD_LINES = 4
# Only what could be markup where it stands, as the text is read raw too: task names are full of underscores.
_MARKUP = re.compile(
    r"""[\\`*|~$\#] | <(?!\s) | &(?=[\w\#]) | (?<=\])[(\[:] | (?<![^\W_])_ | _(?![^\W_])""", re.VERBOSE
)
_BLOCK_START = re.compile(r"^(\d*[.)](?=\s|$)|[>+=-])")
"""A note may begin with a user's label, where these would open a list or a quotation."""


def to_markdown(tables: Sequence[Table]) -> str:
    return "\n".join("\n".join(markdown_lines(table)) for table in tables)


def escape(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", one_line(text)).replace(r"\<", "&lt;")


def _escape_last(match: re.Match[str]) -> str:
    return f"{match[0][:-1]}\\{match[0][-1]}"


def markdown_lines(table: Table) -> list[str]:
    """`HEAD_LINES` lines, one for each row, and then the notes."""
    grid = [[escape(column.name) + _mark(table.letters(column.marks)) for column in table.columns]]
    grid += [
        [
            _cell(column, cell) + _mark(table.row_letters(row, index))
            for index, (column, cell) in enumerate(zip(table.columns, row.cells, strict=True))
        ]
        for row in table.rows
    ]
    widths = [max(3, *map(len, texts)) for texts in zip(*grid, strict=True)]
    left = [column.digits is None for column in table.columns]
    grid.insert(
        1, ["-" * (width - 1) + ("-" if text else ":") for width, text in zip(widths, left, strict=True)]
    )
    lines = [f"### {escape(table.title)}", ""]
    for texts in grid:
        padded = (
            t.ljust(w) if is_left else t.rjust(w) for t, w, is_left in zip(texts, widths, left, strict=True)
        )
        lines.append(f"| {' | '.join(padded)} |")
    notes = [f"- ({letter}) {escape(mark)}" for mark, letter in table.footnotes.items()]
    notes += [f"- {_BLOCK_START.sub(_escape_last, escape(note).lstrip())}" for note in table.all_notes]
    return [*lines, *([""] if notes else []), *notes, ""]


def _cell(column: Column, cell: Cell) -> str:
    text, interval = column.texts(cell)
    if isinstance(cell, Link):
        label = escape(text.replace("[", "(").replace("]", ")"))
        return f"[{label}]({quote(cell.url, safe=':/?=&#%')})"
    if isinstance(cell, Figure):
        return f"{f'**{text}**' if cell.best else text} {interval}".rstrip()
    return escape(text)


def _mark(letters: str) -> str:
    return f" ({letters})" if letters else ""
