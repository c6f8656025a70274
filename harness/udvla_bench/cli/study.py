import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

from typer import Option

from udvla_bench.cli import arguments
from udvla_bench.cli.app import stop_incomplete
from udvla_bench.core.errors import UsageError


def study(
    file: arguments.StudyFile,
    out: Annotated[Path | None, Option(help="The working folder. By default runs/NAME.")] = None,
    results: Annotated[Path | None, Option(help="Copy the run records here.")] = None,
    reports: Annotated[Path | None, Option(help="Write the tables here. By default OUT/reports.")] = None,
    tables_only: Annotated[
        bool, Option("--tables-only", help="Run nothing: write the tables of the records in --results.")
    ] = False,
    checkpoint: arguments.StudyCheckpoint = None,
    budget: arguments.Budget = None,
    workers: arguments.Workers = None,
    gpus: arguments.Gpus = None,
    ray_address: arguments.RayAddress = None,
    resume_anyway: arguments.ResumeAnyway = False,
    fresh: Annotated[
        bool, Option("--fresh", help="Play every run again. The old ones are kept under superseded/.")
    ] = False,
    replace: Annotated[
        bool, Option("--replace", help="Delete the records in --results that new ones displace.")
    ] = False,
) -> None:
    """Train, evaluate and time what a study file lists, and write its tables. The same command resumes."""
    given = dict(locals())

    from udvla_bench.reporting.render import print_tables
    from udvla_bench.running.resources import Resources
    from udvla_bench.running.settings import Budget, Placement, Reuse
    from udvla_bench.studies.file import read_study
    from udvla_bench.studies.outputs import (
        copy_records,
        load_cells,
        study_sweeps,
        study_tables,
        write_curves,
        write_reports,
    )
    from udvla_bench.studies.runner import RUNS_FOLDER, Shortfall, StudyRunner

    plan = read_study(file).with_default_checkpoint(checkpoint)
    out = out or Path("runs", file.stem)
    if tables_only:
        shortfall, root = Shortfall(), results or out / RUNS_FOLDER
        if not (records := load_cells(plan, root)):
            raise UsageError(f"{root} holds none of this study's runs. Run it without --tables-only.")
    else:
        placement = arguments.pick(Placement, {**given, "workers": workers or plan.workers}, "study")
        with redirect_stdout(sys.stderr), Resources(placement, isolate_policies=True) as resources:
            runner = StudyRunner(plan, out, resources, arguments.pick(Reuse, given, "study"))
            shortfall = runner.run(arguments.pick(Budget, given, "study").budget)
        records = [
            pair for pair in load_cells(plan, out / RUNS_FOLDER) if pair[0].path not in shortfall.refused
        ]
        if results:
            copy_records(records, results, out, replace=replace)
    tables = study_tables(plan, records, shortfall.reasons)
    # Named reports follow the records in --results, which an incomplete run has not displaced.
    kept = (
        study_tables(plan, load_cells(plan, results), shortfall.reasons)
        if results and shortfall.reasons
        else tables
    )
    write_reports(kept if reports else tables, reports or out / "reports")
    write_curves(study_sweeps(plan, records), reports or out / "reports")
    print_tables([table for group in tables.values() for table in group])
    if shortfall.refused:
        first = min(shortfall.refused)
        raise UsageError(
            f"{len(shortfall.refused)} runs could not start. {first}: {shortfall.reasons[first]}"
        )
    if shortfall.reasons:
        stop_incomplete(f"{len(shortfall.reasons)} runs are incomplete.")
