"""Turning tables into text."""

import sys
from collections.abc import Sequence
from importlib import import_module

from udvla_bench.errors import unknown_name
from udvla_bench.tables.model import Table

_MODULES = {"markdown": "markdown", "latex": "latex", "csv": "data", "json": "data", "html": "html"}
SUFFIXES = {".md": "markdown", ".tex": "latex", ".csv": "csv", ".json": "json", ".html": "html"}


def check_format(format: str) -> None:
    if format not in _MODULES:
        raise unknown_name("format", format, _MODULES)


def render_tables(tables: Sequence[Table], format: str = "markdown") -> str:
    """The tables as "markdown", "latex", "csv", "json" or "html"."""
    check_format(format)
    module = import_module(f"udvla_bench.tables.formats.{_MODULES[format]}")
    return getattr(module, f"to_{format}")(tables)


def print_tables(tables: Sequence[Table]) -> None:
    """Draw the tables on a terminal, or write Markdown into a pipe."""
    if not sys.stdout.isatty():
        sys.stdout.write(render_tables(tables))
        return
    from rich.console import Console

    from udvla_bench.tables.formats.terminal import print_to_terminal

    print_to_terminal(tables, Console())
