"""HTML that needs no server or network: its style and script are inside the page."""

from collections.abc import Sequence

from jinja2 import Environment, PackageLoader, StrictUndefined

from udvla_bench.reporting.table import Figure, Link, Table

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


def to_html(tables: Sequence[Table]) -> str:
    return TEMPLATES.get_template("report.html").render(tables=tables)
