"""A study as a section of the leaderboard."""

from collections.abc import Sequence
from pathlib import Path

from udvla_bench.core.errors import UsageError
from udvla_bench.reporting.leaderboard.site import StudySection
from udvla_bench.studies.file import read_study
from udvla_bench.studies.outputs import load_cells, study_sweeps, study_tables


def study_section(file: Path, roots: Sequence[Path]) -> tuple[StudySection, list[Path]]:
    """A study for the leaderboard, and the folders of its sweeps' runs, which would only crowd the boards."""
    study = read_study(file)
    places = (place for root in roots for base in (root / file.stem, root) for place in (base, base / "runs"))
    if not (records := next(filter(None, (load_cells(study, place) for place in places)), None)):
        raise UsageError(f"None of the folders holds the runs of {file}. Add the one with its records.")
    tables = [
        table
        for name, group in study_tables(study, records, {}).items()
        if name != "scores"
        for table in group
    ]
    section = StudySection(study.title or file.stem, tables, list(study_sweeps(study, records).values()))
    return section, [run.folder.resolve() for cell, run in records if cell.policy.point and not cell.lender]
