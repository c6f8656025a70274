"""What a study leaves: its records, and the tables made from them."""

import shutil
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from udvla_bench.analysis.run import Run, load_run
from udvla_bench.analysis.run_sets import gather_cohorts
from udvla_bench.analysis.sweeps import Sweep, SweepPoint
from udvla_bench.core.files import file_stem, readable_stem, write_model
from udvla_bench.core.progress import say
from udvla_bench.records.folders import RUN_FOLDER, delete_replaced, set_aside
from udvla_bench.records.schema import EPISODES_FILE, HEADER_FILE, SPEED_FILE, Plan
from udvla_bench.records.timing import Timing
from udvla_bench.records.writer import RECORD_FILES
from udvla_bench.reporting.published.loading import load_quotes
from udvla_bench.reporting.render import write_tables
from udvla_bench.reporting.report import report_tables
from udvla_bench.reporting.table import Table
from udvla_bench.reporting.tables.ablations import Ablation, Measured, ablation_table
from udvla_bench.reporting.tables.paper import PaperTable, paper_tables
from udvla_bench.reporting.tables.sweeps import sweep_table
from udvla_bench.studies.file import Cell, Study, StudyPolicy, StudySuite

Records = list[tuple[Cell, Run | Timing]]


def load_cells(study: Study, root: Path) -> Records:
    """The study's runs that `root` holds, each with just the episodes that the file asks for."""
    records: Records = []
    for cell in study.cells():
        if (root / cell.path / HEADER_FILE).exists():
            run = load_run(root / cell.path)
            records.append(
                (cell, run.only(Plan.of(run.header.suite.tasks, cell.suite)) if isinstance(run, Run) else run)
            )
    return records


def copy_records(records: Records, results: Path, out: Path, *, replace: bool) -> None:
    """A different record that is there moves to superseded/ in `out`, or with `replace` is deleted.

    A complete one never gives way to an incomplete one, and files that are no part of a record stay.
    """
    for cell, run in records:
        target = results / cell.path
        if target.resolve() == run.folder.resolve():
            continue
        RUN_FOLDER.refuse_other(target)
        if (target / HEADER_FILE).exists():
            old = load_run(target)
            if isinstance(old, Run) and isinstance(run, Run) and old.complete and not run.complete:
                say(f"{target} is kept, as the new run is incomplete.")
                continue
            if not _is_continued_by(old, run):
                paths = [target / name for name in RECORD_FILES]
                kept = set_aside(paths, out, file_stem("-".join(cell.path.parts)), until_replaced=replace)
                if not replace:
                    say(f"The record that was in {target} is now in {kept}.")
        target.mkdir(parents=True, exist_ok=True)
        for name in RECORD_FILES:
            if (source := run.folder / name).is_dir():
                shutil.copytree(source, target / name, dirs_exist_ok=True)
            elif source.exists() and name != HEADER_FILE:
                shutil.copyfile(source, target / name)
        write_model(target / HEADER_FILE, run.header)
    if replace:
        delete_replaced(out)


def _is_continued_by(old: Run | Timing, new: Run | Timing) -> bool:
    """Whether all that `old` holds is in `new` too."""
    path, other = (run.folder / (EPISODES_FILE if isinstance(old, Run) else SPEED_FILE) for run in (old, new))
    return not path.exists() or (other.exists() and other.read_bytes().startswith(path.read_bytes()))


def study_tables(study: Study, records: Records, reasons: Mapping[Path, str]) -> dict[str, list[Table]]:
    """The tables by file name: each ablation that a policy has a row in, and the runs of the other policies.

    `reasons` says, by `Cell.path`, why a run is absent.
    """
    tables: dict[str, list[Table]] = {}
    for suite in study.suites:
        own, policies = [pair for pair in records if pair[0].suite is suite], study.policies_on(suite.title)
        for name in dict.fromkeys([*study.tables, *(name for policy in policies for name in policy.rows)]):
            if rows := {
                policy.rows[name]: _row(policy, own, reasons) for policy in policies if name in policy.rows
            }:
                tables[_prefix(study, suite) + file_stem(name)] = [
                    ablation_table(name, study.tables.get(name, Ablation()), rows)
                ]
    tables |= {name: [sweep_table(sweep)] for name, sweep in study_sweeps(study, records).items()}
    if others := [run for cell, run in records if not (cell.policy.rows or cell.policy.point)]:
        tables["scores"] = report_tables(others)
    tables |= {file_stem(name): _paper(choice, records) for name, choice in study.paper.items()}
    return {
        name: [replace(table, cautions=(*study.notes, *table.cautions)) for table in group]
        for name, group in tables.items()
    }


def _paper(choice: PaperTable, records: Records) -> list[Table]:
    named = {
        run.header.suite.protocol.benchmark
        for cell, run in records
        if choice.suite in (None, cell.suite.title)
    }
    runs = [run for cell, run in records if run.header.suite.protocol.benchmark in named and not cell.lender]
    return paper_tables(gather_cohorts(runs), load_quotes(), choice) if runs else []


def study_sweeps(study: Study, records: Records) -> dict[str, Sweep]:
    """By file name."""
    sweeps = {}
    for suite in study.suites:
        own, points = [pair for pair in records if pair[0].suite is suite], defaultdict(list)
        for policy in study.policies_on(suite.title):
            if policy.point and isinstance(measured := _row(policy, own, {}), Measured):
                points[policy.point.sweep].append(
                    SweepPoint(policy.point.shown, measured.runs, measured.speed)
                )
        for label, found in points.items():
            sweeps[f"{_prefix(study, suite)}sweep-{readable_stem(label)}"] = Sweep(label, found)
    return sweeps


def write_curves(sweeps: Mapping[str, Sweep], reports: Path) -> None:
    for name, sweep in sweeps.items():
        from udvla_bench.reporting.plots.sweeps import sweep_plot

        if sweep.complete:
            sweep_plot(sweep).write(reports, name)


def _prefix(study: Study, suite: StudySuite) -> str:
    return f"{file_stem(suite.title)}-" if len(study.suites) > 1 else ""


def write_reports(tables: Mapping[str, list[Table]], reports: Path) -> None:
    for name, group in tables.items():
        write_tables(reports / f"{name}.md", group, "markdown")
        write_tables(reports / f"{name}.tex", group, "latex")


def _row(policy: StudyPolicy, records: Records, reasons: Mapping[Path, str]) -> Measured | str:
    own = [run for cell, run in records if cell.policy is policy]
    if runs := [run for run in own if isinstance(run, Run)]:
        return Measured(runs, next((run for run in own if isinstance(run, Timing)), None))
    failures = (reason for path, reason in reasons.items() if path.parent.name == policy.folder_name)
    return next(failures, policy.needs or "It has not been run.")
