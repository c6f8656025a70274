"""Tables to paste into a paper, with their labels and citations. They need booktabs alone."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from urllib.parse import quote

from udvla_bench.reporting.formats.latex_layout import COLUMN_PT, LONG_TEXT_PT, PADDING_PT, Layout, lay_out
from udvla_bench.reporting.formats.latex_text import escape, width_pt
from udvla_bench.reporting.table import Figure, Link, Row, Table

FLOATS_PER_FLUSH = 12


def to_latex(tables: Sequence[Table]) -> str:
    parts, uses = [r"% Needs \usepackage{booktabs}."], Counter[str]()
    for count, (layout, rows, is_first) in enumerate(_floats(tables)):
        if count and count % FLOATS_PER_FLUSH == 0:
            parts.append(r"\clearpage")  # LaTeX holds only so many floats at once.
        label = None
        if is_first:
            uses[label := _label(layout.table)] += 1
            label += f"-{uses[label]}" if uses[label] > 1 else ""
        parts.append(_float(layout, rows, label))
    return "\n".join(parts)


def to_bibtex(tables: Sequence[Table]) -> str:
    """An entry for each source that the tables cite. Empty if there is none."""
    cells = (cell for table in tables for row in table.rows for cell in row.cells)
    cited = {
        cell.citation.key: cell.citation.fields for cell in cells if isinstance(cell, Link) and cell.citation
    }
    return "\n".join(
        "".join([f"@misc{{{key},\n", *(_bib_field(*field) for field in fields), "}\n"])
        for key, fields in cited.items()
        if fields
    )


def _bib_field(name: str, value: str) -> str:
    text = quote(value, safe=":/?=&#%") if name == "url" else escape(value)
    return f"  {name} = {{{{{text}}}}},\n" if name == "title" else f"  {name} = {{{text}}},\n"


def _floats(tables: Sequence[Table]) -> Iterator[tuple[Layout, list[Row], bool]]:
    for table in tables:
        pages = [(layout, rows) for layout in lay_out(table) for rows in layout.pages()]
        yield from ((layout, rows, number == 0) for number, (layout, rows) in enumerate(pages))


def _label(table: Table) -> str:
    return table.label or "tab:" + "-".join(re.findall(r"[a-z0-9]+", table.title.lower()))[:60].rstrip("-")


def _float(layout: Layout, rows: list[Row], label: str | None) -> str:
    """Without a label it continues the one before."""
    table, is_wide = layout.table, layout.width_pt > COLUMN_PT
    environment = "table*" if is_wide else "table"
    caption = escape(table.title) + ("" if label else " (continued)")
    if any(table.columns[at].texts(row.cells[at])[1] for row in rows for at in layout.columns):
        caption = caption.removesuffix(".") + r". Brackets are 95\% intervals."
    lines = [
        *(f"% {escape(note)}" for note in table.notes if label),
        rf"\begin{{{environment}}}[{'tp' if is_wide else 'htbp'}]",
        r"\centering",
        rf"\caption{{{caption}}}" + (rf"\label{{{label}}}" if label else ""),
        rf"\smallskip\footnotesize\setlength{{\tabcolsep}}{{{PADDING_PT}pt}}",
        rf"\begin{{tabular}}{{@{{}}{''.join(_alignment(layout, at) for at in layout.columns)}@{{}}}}",
        r"\toprule",
        *_heading(layout),
    ]
    for position, row in enumerate(rows):
        if not position or row.section != rows[position - 1].section:
            lines.append(r"\midrule")
        lines += _row(layout, row)
    lines += [r"\bottomrule", r"\end{tabular}"]
    notes = [f"({letter}) {mark}".replace(" ", "\0", 1) for mark, letter in layout.letters.items()]
    if shared := [mark for mark in table.footnotes if mark in layout.shared_marks]:
        notes.append(("All rows: " if len(table.rows) > 1 else "") + "; ".join(shared))
    if sentences := [
        "~".join(map(escape, note.split("\0"))).rstrip(".") + "." for note in (*notes, *table.cautions)
    ]:
        width = (
            rf"{min(max(layout.width_pt / (2.05 * COLUMN_PT), 0.7), 1):.2f}\linewidth"
            if is_wide
            else r"\linewidth"
        )
        lines += [rf"\par\smallskip\parbox{{{width}}}{{\scriptsize\raggedright", *sentences, "}"]
    return "\n".join([*lines, rf"\end{{{environment}}}", ""])


def _is_split(layout: Layout, index: int) -> bool:
    """Whether the column's intervals line up in a column of their own."""
    return layout.table.columns[index].intervals and not layout.stacks_intervals


def _alignment(layout: Layout, index: int) -> str:
    column = layout.table.columns[index]
    if column.digits is None:
        return f"p{{{LONG_TEXT_PT}pt}}" if layout.wraps(index) else "l"
    return r"r@{\ }l" if _is_split(layout, index) else "c" if column.intervals else "r"


def _heading(layout: Layout) -> list[str]:
    spans, rules, first = [], [], 1
    for name, indices in layout.groups:
        width = sum(1 + _is_split(layout, index) for index in indices)
        text = escape(name)
        if width_pt(name) > LONG_TEXT_PT:
            text = rf"\parbox[b]{{{LONG_TEXT_PT}pt}}{{\centering {_breakable(text)}}}"
        spans.append(rf"\multicolumn{{{width}}}{{c}}{{{text}}}")
        if name:
            rules.append(rf"\cmidrule(lr){{{first}-{first + width - 1}}}")
        first += width
    titles = " & ".join(_title(layout, index) for index in layout.columns) + r" \\"
    return [" & ".join(spans) + r" \\", "".join(rules), titles] if rules else [titles]


def _title(layout: Layout, index: int) -> str:
    first, *more = map(escape, layout.heading_lines(index))
    title = r"\shortstack{" + r"\\".join([first, *more]) + "}" if more else first
    return rf"\multicolumn{{2}}{{c}}{{{title}}}" if _is_split(layout, index) else title


def _row(layout: Layout, row: Row) -> list[str]:
    lines = [" & ".join(_cell(layout, row, index) for index in layout.columns) + r" \\"]
    intervals = [layout.table.columns[index].texts(row.cells[index])[1] for index in layout.columns]
    if layout.stacks_intervals and any(intervals):
        lines.append(" & ".join(map(_small, intervals)) + r" \\[1pt]")
    return lines


def _cell(layout: Layout, row: Row, index: int) -> str:
    cell = row.cells[index]
    plain, interval = layout.table.columns[index].texts(cell)
    text = escape(plain)
    if layout.wraps(index):
        text = r"\rightskip=0pt plus 1fil\relax " + _breakable(text)
    if isinstance(cell, Link) and cell.citation:
        text += rf"~\cite{{{cell.citation.key}}}"
    if isinstance(cell, Figure) and cell.best:
        text = rf"\textbf{{{text}}}"
    if index == layout.table.name_column and (tag := layout.tag(layout.own_marks(row))):
        text += f"~{_small(tag)}"  # A superscript would be 6 pt.
    if not _is_split(layout, index):
        return text
    if isinstance(cell, Figure) and cell.value is None:
        return rf"\multicolumn{{2}}{{c}}{{{text}}}"
    return f"{text} & {_small(interval)}"


def _breakable(text: str) -> str:
    return text.replace(r"\_", r"\_\allowbreak{}")


def _small(text: str) -> str:
    return rf"{{\scriptsize {escape(text)}}}" if text else ""
