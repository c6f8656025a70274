"""CSV and JSON: unrounded figures for programs."""

import csv
import io
import json
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from udvla_bench.core.errors import one_line
from udvla_bench.reporting.table import Cell, Figure, Link, Table

JSON_VERSION = 1
CSV_COLUMNS = ("table", "section", "row", "column", "value", "low", "high", "text", "marks")


def to_json(tables: Sequence[Table]) -> str:
    described = [
        {
            "title": table.title,
            "columns": [{"name": column.name, "marks": column.marks} for column in table.columns],
            "rows": [
                {
                    "cells": {c.name: _plain(cell) for c, cell in zip(table.columns, row.cells, strict=True)},
                    "marks": row.marks,
                    "quoted": row.quoted,
                }
                for row in table.rows
            ],
            "notes": table.notes,
        }
        for table in tables
    ]
    return json.dumps({"format_version": JSON_VERSION, "tables": described}, ensure_ascii=False) + "\n"


def to_csv(tables: Sequence[Table]) -> str:
    """A line for each cell, so that tables of any shape share one header."""
    output = io.StringIO()
    writer = csv.writer(output, lineterminator="\n")
    writer.writerow(CSV_COLUMNS)
    for table in tables:
        for row in table.rows:
            name, _ = table.columns[table.name_column].texts(row.cells[table.name_column])
            place = [_inert(text) for text in (table.title, row.section, name)]
            for index, (column, cell) in enumerate(zip(table.columns, row.cells, strict=True)):
                if index == table.name_column or cell is None:
                    continue
                if isinstance(cell, Figure):
                    content = [_rounded(cell.value), _rounded(cell.low), _rounded(cell.high), None]
                else:
                    content = [
                        None,
                        None,
                        None,
                        _inert(f"{cell.text} {cell.url}" if isinstance(cell, Link) else cell),
                    ]
                marks = _inert("; ".join(row.marks + column.marks))
                writer.writerow([*place, _inert(column.name), *content, marks])
    return output.getvalue()


def _plain(cell: Cell) -> Any:
    if isinstance(cell, Figure):
        return {"value": _rounded(cell.value), "low": _rounded(cell.low), "high": _rounded(cell.high)}
    return asdict(cell) if isinstance(cell, Link) else cell


def _rounded(value: float | None) -> Any:
    """Without the last digits, which are arithmetic's and not the data's."""
    return None if value is None else float(f"{value:.10g}")


def _inert(text: str) -> str:
    """A spreadsheet would run text that starts like a formula."""
    text = one_line(text)
    return "'" + text if text.lstrip().startswith(("=", "+", "-", "@")) else text
