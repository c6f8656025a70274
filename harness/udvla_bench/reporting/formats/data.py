"""CSV and JSON: unrounded figures for programs."""

import csv
import io
import json
from collections.abc import Sequence
from itertools import chain
from typing import Any

from udvla_bench.analysis.scale import round_half_away
from udvla_bench.core.errors import one_line
from udvla_bench.reporting.table import Cell, Column, Figure, Link, Table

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
            "notes": table.all_notes,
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


def csv_lines(table: Table) -> list[str]:
    """The table as it is seen: a header, and a line for each row. An interval takes two further columns."""

    def fields(column: Column, cell: Cell) -> list[object]:
        if not isinstance(cell, Figure):
            text = None if cell is None else _inert(column.texts(cell)[0])
            return [text, None, None] if column.intervals else [text]
        numbers = (cell.value, cell.low, cell.high) if column.intervals else (cell.value,)
        return [None if number is None else round_half_away(number, column.digits or 0) for number in numbers]

    names = [
        _inert(column.name + end)
        for column in table.columns
        for end in ("", " low", " high")[: 1 + 2 * column.intervals]
    ]
    rows: list[list[Any]] = [[*names, "Marks"]]
    rows += [
        [*chain(*map(fields, table.columns, row.cells)), _inert("; ".join(row.marks))] for row in table.rows
    ]
    lines = []
    for values in rows:
        csv.writer(output := io.StringIO(), lineterminator="").writerow(values)
        lines.append(output.getvalue())
    return lines


def _plain(cell: Cell) -> Any:
    if isinstance(cell, Figure):
        return {"value": _rounded(cell.value), "low": _rounded(cell.low), "high": _rounded(cell.high)}
    return {"text": cell.text, "url": cell.url, "detail": cell.detail} if isinstance(cell, Link) else cell


def _rounded(value: float | None) -> Any:
    """Without the last digits, which are arithmetic's and not the data's."""
    return None if value is None else float(f"{value:.10g}")


def _inert(text: str) -> str:
    """A spreadsheet would run text that starts like a formula."""
    text = one_line(text)
    return "'" + text if text.lstrip().startswith(("=", "+", "-", "@")) else text
