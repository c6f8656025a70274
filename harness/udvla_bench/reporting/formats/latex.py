"""Tables to paste into a paper. They need booktabs, and shrink to the line where graphicx is loaded."""

import re
import unicodedata
from collections.abc import Sequence
from functools import cache
from itertools import islice

from udvla_bench.core.errors import one_line
from udvla_bench.reporting.table import Cell, Column, Figure, Row, Table

LINES_PER_PAGE = 40
FLOATS_PER_FLUSH = 12
LONG_TEXT = 48
"""Longer text wraps, at about this many characters."""

_SYMBOLS = {char: "\\" + char for char in "&%$#_{}"} | {
    "\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "<": r"\textless{}",
    ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}", "*": "{*}", "`": r"\`{}", '"': "''",
    "−": "$-$", "–": "--", "—": "---", "×": r"$\times$", "→": r"$\rightarrow$", "±": r"$\pm$",
    "·": r"$\cdot$", "‘": "`", "’": "'", "“": "``", "”": "''",
    "ß": r"\ss{}", "ø": r"\o{}", "Ø": r"\O{}", "ł": r"\l{}",
    "Ł": r"\L{}", "æ": r"\ae{}", "α": r"$\alpha$", "β": r"$\beta$", "γ": r"$\gamma$", "λ": r"$\lambda$",
    "μ": r"$\mu$", "π": r"$\pi$", "σ": r"$\sigma$", "τ": r"$\tau$", "Δ": r"$\Delta$",
}  # fmt: skip
_ACCENTS = dict(
    zip("\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030c\u0327", "`'^~=u.\"rvc", strict=True)
)


def to_latex(tables: Sequence[Table]) -> str:
    pages = [(table, rows, number > 0) for table in tables for number, rows in enumerate(_pages(table))]
    parts = [r"% Needs \usepackage{booktabs}. With graphicx, wide tables shrink to the line."]
    for count, page in enumerate(pages):
        if count and count % FLOATS_PER_FLUSH == 0:
            parts.append(r"\clearpage")  # LaTeX holds only so many floats at once.
        parts.append(_float(*page))
    return "\n".join(parts)


def escape(text: str) -> str:
    unligatured = re.sub("-(?=-)", "-\0", unicodedata.normalize("NFKC", one_line(text)))
    return "".join(map(_character, unligatured))


@cache
def _character(char: str) -> str:
    if char == "\0":
        return "{}"
    if char in _SYMBOLS or char.isascii():
        return _SYMBOLS.get(char, char)
    base, *accents = list(unicodedata.normalize("NFD", char))
    if base.isascii() and base.isalpha() and len(accents) == 1 and accents[0] in _ACCENTS:
        return f"\\{_ACCENTS[accents[0]]}{{{base}}}"
    return f"{{[}}U+{ord(char):04X}{{]}}"  # pdflatex has no glyph for it.


def _pages(table: Table) -> list[list[Row]]:
    pages: list[list[Row]] = []
    room = 0
    for row in table.rows:
        lines = 1 + max((len(cell) for cell in row.cells if isinstance(cell, str)), default=0) // LONG_TEXT
        if lines > room:
            pages.append([])
            room = LINES_PER_PAGE
        pages[-1].append(row)
        room -= lines
    return pages


def _float(table: Table, rows: list[Row], continued: bool) -> str:
    lines = [
        r"\begin{table}[htbp]",
        r"\centering\small\setlength{\tabcolsep}{4.5pt}",
        rf"\caption{{{escape(table.title)}{' (continued)' if continued else ''}}}\smallskip",
        rf"\sbox0{{\begin{{tabular}}{{@{{}}{_alignments(table)}@{{}}}}",
        r"\toprule",
        *_heading(table),
    ]
    for position, row in enumerate(rows):
        if not position or row.section != rows[position - 1].section:
            lines.append(r"\midrule")
        lines.append(_row(table, row))
    lines += [
        r"\bottomrule",
        r"\end{tabular}}",
        r"\ifdim\wd0>\linewidth\ifdefined\resizebox\sbox0{\resizebox{\linewidth}{!}{\usebox0}}\fi\fi\usebox0",
    ]
    notes = [f"{_mark(letter)}{escape(mark).rstrip('.')}." for mark, letter in table.footnotes.items()]
    notes += map(escape, table.notes)
    if notes:
        lines += [r"\par\smallskip\parbox{\wd0}{\footnotesize\raggedright", *notes, "}"]
    return "\n".join([*lines, r"\end{table}", ""])


def _alignments(table: Table) -> str:
    def alignment(index: int, column: Column) -> str:
        if column.digits is not None:
            return r"r@{\ }l" if column.intervals else "r"  # Intervals line up in a column of their own.
        longest = max(len(column.texts(row.cells[index])[0]) for row in table.rows)
        return r"p{25em}" if longest > LONG_TEXT else "l"

    return "".join(alignment(index, column) for index, column in enumerate(table.columns))


def _heading(table: Table) -> list[str]:
    spans, rules, first = [], [], 1
    columns = iter(table.columns)
    for name, count in table.column_groups:
        width = sum(1 + column.intervals for column in islice(columns, count))
        spans.append(rf"\multicolumn{{{width}}}{{c}}{{{escape(name)}}}")
        if name:
            rules.append(rf"\cmidrule(lr){{{first}-{first + width - 1}}}")
        first += width
    titles = " & ".join(_title(table, column) for column in table.columns)
    return [*([" & ".join(spans) + r" \\", "".join(rules)] if spans else []), titles + r" \\"]


def _title(table: Table, column: Column) -> str:
    title = escape(column.title) + _mark(table.letters(column.marks))
    return rf"\multicolumn{{2}}{{c}}{{{title}}}" if column.intervals else title


def _row(table: Table, row: Row) -> str:
    cells = enumerate(zip(table.columns, row.cells, strict=True))
    return " & ".join(_cell(*pair) + _mark(table.row_letters(row, index)) for index, pair in cells) + r" \\"


def _cell(column: Column, cell: Cell) -> str:
    text, interval = map(escape, column.texts(cell))
    if isinstance(cell, str) and len(cell) > LONG_TEXT:
        text = r"\rightskip=0pt plus 1fil\relax " + text.replace(r"\_", r"\_\allowbreak{}")
    if isinstance(cell, Figure) and cell.best:
        text = rf"\textbf{{{text}}}"
    if not column.intervals:
        return text
    if isinstance(cell, Figure) and cell.value is None:
        return rf"\multicolumn{{2}}{{c}}{{{text}}}"
    return rf"{text} & {{\scriptsize {interval}}}"


def _mark(letters: str) -> str:
    return rf"\textsuperscript{{{letters}}}" if letters else ""
