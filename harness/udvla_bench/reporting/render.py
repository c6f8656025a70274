"""Turning tables into text."""

import sys
from collections.abc import Sequence
from pathlib import Path

from udvla_bench.core.errors import UsageError, unknown_name
from udvla_bench.records.schema import EPISODES_FILE, HEADER_FILE, ROLLOUTS_FILE, SPEED_FILE
from udvla_bench.reporting.formats.data import to_csv, to_json
from udvla_bench.reporting.formats.latex import to_bibtex, to_latex
from udvla_bench.reporting.formats.markdown import to_markdown
from udvla_bench.reporting.table import Table

SUFFIXES = {".md": "markdown", ".tex": "latex", ".csv": "csv", ".json": "json", ".html": "html"}


_BIB_HEAD = "% Written by udvla-bench, which replaces it with the table.\n"


def _to_html(tables: Sequence[Table]) -> str:
    from udvla_bench.reporting.formats.html import to_html

    return to_html(tables)


_WRITERS = {"markdown": to_markdown, "latex": to_latex, "csv": to_csv, "json": to_json, "html": _to_html}


def check_format(format: str) -> None:
    if format not in _WRITERS:
        raise unknown_name("format", format, _WRITERS)


def render_tables(tables: Sequence[Table], format: str = "markdown") -> str:
    """The tables as "markdown", "latex", "csv", "json" or "html"."""
    check_format(format)
    return _WRITERS[format](tables)


def write_text(path: Path, text: str) -> None:
    if path.name in (HEADER_FILE, EPISODES_FILE, ROLLOUTS_FILE, SPEED_FILE):
        raise UsageError(f"{path} is the name of a run's own record. Choose another.")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")


def write_tables(path: Path, tables: Sequence[Table], format: str) -> Path | None:
    """LaTeX that cites sources gets a .bib file beside it, which is returned."""
    write_text(path, render_tables(tables, format))
    if format != "latex" or not (entries := to_bibtex(tables)):
        return None
    bibliography = path.with_suffix(".bib")
    if bibliography.exists() and not bibliography.read_bytes().startswith(_BIB_HEAD.encode()):
        raise UsageError(
            f"{bibliography} is your own, and is kept. Give the table another name than {path.name}."
        )
    write_text(bibliography, _BIB_HEAD + entries)
    return bibliography


def print_tables(tables: Sequence[Table]) -> None:
    """Draw the tables on a terminal, or write Markdown into a pipe."""
    if not sys.stdout.isatty():
        sys.stdout.write(render_tables(tables))
        return
    from rich.console import Console

    from udvla_bench.reporting.formats.terminal import print_to_terminal

    print_to_terminal(tables, Console())
