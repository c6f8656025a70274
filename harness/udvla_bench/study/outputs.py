"""What a study leaves: its records, and the tables made from them."""

import shutil
from collections.abc import Mapping
from pathlib import Path

from udvla_bench.records.run import Run, load_run
from udvla_bench.records.schema import HEADER_FILE
from udvla_bench.records.writer import LOGS_FOLDER, file_stem
from udvla_bench.study.file import Cell, Study, StudyPolicy
from udvla_bench.tables.ablations import TITLES, Measured, ablation_table
from udvla_bench.tables.files import write_text
from udvla_bench.tables.model import Table
from udvla_bench.tables.render import render_tables
from udvla_bench.tables.report import report_tables


def load_cells(study: Study, root: Path) -> list[tuple[Cell, Run]]:
    """The study's runs that `root` holds."""
    return [
        (cell, load_run(root / cell.path))
        for cell in study.cells()
        if (root / cell.path / HEADER_FILE).exists()
    ]


def copy_records(cells: list[tuple[Cell, Run]], results: Path) -> None:
    for cell, run in cells:
        if (results / cell.path).resolve() != run.folder.resolve():
            shutil.rmtree(results / cell.path, ignore_errors=True)
            shutil.copytree(run.folder, results / cell.path, ignore=shutil.ignore_patterns(LOGS_FOLDER))


def study_tables(
    study: Study, cells: list[tuple[Cell, Run]], reasons: Mapping[Path, str]
) -> dict[str, list[Table]]:
    """The tables by file name: each ablation that a policy has a row in, and the runs of the other policies.

    `reasons` says, by `Cell.path`, why a run is absent.
    """
    tables: dict[str, list[Table]] = {}
    for suite in study.suites:
        prefix = f"{file_stem(suite.title)}-" if len(study.suites) > 1 else ""
        for kind in TITLES:
            rows = {
                row: _row(policy, [pair for pair in cells if pair[0].suite is suite], reasons)
                for policy in study.policies_on(suite.title)
                for table, row in policy.rows.items()
                if table == kind
            }
            if rows:
                tables[prefix + kind] = [ablation_table(kind, rows)]
    if others := [run for cell, run in cells if not cell.policy.rows]:
        tables["scores"] = report_tables(others)
    return tables


def write_tables(tables: Mapping[str, list[Table]], reports: Path) -> None:
    for name, group in tables.items():
        write_text(reports / f"{name}.md", render_tables(group, "markdown"))
        write_text(reports / f"{name}.tex", render_tables(group, "latex"))


def _row(policy: StudyPolicy, cells: list[tuple[Cell, Run]], reasons: Mapping[Path, str]) -> Measured | str:
    own = [(cell, run) for cell, run in cells if cell.policy is policy]
    if runs := [run for cell, run in own if not cell.timing]:
        return Measured(runs, next((run for cell, run in own if cell.timing), None))
    failures = (reason for path, reason in reasons.items() if path.parent.name == policy.folder_name)
    return next(failures, policy.needs or "It has not been run.")
