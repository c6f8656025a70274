"""The --format and --out of the commands that make tables."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

if TYPE_CHECKING:
    from udvla_bench.reporting.table import Table

Format = Annotated[
    str | None,
    Option(
        "--format", help="markdown, latex, csv, json or html. By default that of --out's suffix, or markdown."
    ),
]
OutFile = Annotated[Path | None, Option("--out", help="Write the tables to this file.")]


def choose_format(format: str | None, out: Path | None) -> str | None:
    """None leaves it to where the output goes: a terminal or a pipe."""
    from udvla_bench.reporting.render import SUFFIXES, check_format

    if format is None:
        return SUFFIXES.get(out.suffix.lower(), "markdown") if out else None
    check_format(format.lower())
    return format.lower()


def emit(tables: Sequence["Table"], format: str | None, out: Path | None) -> None:
    from udvla_bench.reporting.render import print_tables, render_tables, write_tables

    if format is None:
        print_tables(tables)
    elif out is None:
        sys.stdout.write(render_tables(tables, format))
    elif bibliography := write_tables(out, tables, format):
        print(f"Its citations are in {bibliography}.", file=sys.stderr)
