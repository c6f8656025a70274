"""HTML that needs no server or network: its style and script are inside the page."""

from collections.abc import Sequence

from jinja2 import Environment, PackageLoader, StrictUndefined

from udvla_bench.reporting.formats.data import csv_lines
from udvla_bench.reporting.formats.markdown import HEAD_LINES, markdown_lines
from udvla_bench.reporting.table import Counted, Figure, Link, Table

LOADER = PackageLoader("udvla_bench.reporting.formats")
TEMPLATES = Environment(
    loader=LOADER,
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
TEMPLATES.tests["figure"] = lambda cell: isinstance(cell, Figure)
TEMPLATES.tests["link"] = lambda cell: isinstance(cell, Link)
TEMPLATES.tests["counted"] = lambda cell: isinstance(cell, Counted)


def _downloads(table: Table) -> dict[str, dict[str, list[str]]]:
    """By suffix, a line for each row and what stands around them. The page only picks and orders the rows."""
    header, *rows = csv_lines(table)
    markdown, end = markdown_lines(table), HEAD_LINES + len(rows)
    return {
        # Without the byte-order mark, Excel takes UTF-8 for another encoding.
        "csv": {"head": [f"\ufeff{header}"], "rows": rows, "tail": [""]},
        "md": {"head": markdown[:HEAD_LINES], "rows": markdown[HEAD_LINES:end], "tail": markdown[end:]},
    }


TEMPLATES.filters["downloads"] = _downloads


def to_html(tables: Sequence[Table]) -> str:
    return TEMPLATES.get_template("report.html").render(tables=tables)
