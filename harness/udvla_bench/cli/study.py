import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from udvla_bench.cli import arguments
from udvla_bench.cli.app import stop_incomplete
from udvla_bench.errors import UsageError


def study(
    file: Annotated[Path, Argument(help="The study's TOML file.")],
    out: Annotated[Path | None, Option(help="The working folder. By default runs/NAME.")] = None,
    results: Annotated[Path | None, Option(help="Copy the run records here.")] = None,
    reports: Annotated[Path | None, Option(help="Write the tables here. By default OUT/reports.")] = None,
    tables_only: Annotated[
        bool, Option("--tables-only", help="Run nothing: write the tables of the records in --results.")
    ] = False,
    checkpoint: Annotated[str | None, Option(help="For the file's policies that name no weights.")] = None,
    workers: arguments.Workers = None,
    gpus: arguments.Gpus = None,
    ray_address: arguments.RayAddress = None,
) -> None:
    """Train, evaluate and time what a study file lists, and write its tables. The same command resumes."""
    from udvla_bench.study.file import read_study
    from udvla_bench.study.outputs import copy_records, load_cells, study_tables, write_tables
    from udvla_bench.study.runner import RUNS_FOLDER, Shortfall, StudyRunner
    from udvla_bench.tables.render import print_tables

    plan = read_study(file).with_default_checkpoint(checkpoint)
    out = out or Path("runs", file.stem)
    if tables_only:
        shortfall, root = Shortfall(), results or out / RUNS_FOLDER
        if not (cells := load_cells(plan, root)):
            raise UsageError(f"{root} holds none of this study's runs. Run it without --tables-only.")
    else:
        with redirect_stdout(sys.stderr):
            shortfall = StudyRunner(
                plan, out, {"workers": workers, "gpus": gpus, "ray_address": ray_address}
            ).run()
        cells = [
            pair for pair in load_cells(plan, out / RUNS_FOLDER) if pair[0].path not in shortfall.refused
        ]
        if results:
            copy_records(cells, results)
    tables = study_tables(plan, cells, shortfall.reasons)
    write_tables(tables, reports or out / "reports")
    print_tables([table for group in tables.values() for table in group])
    if shortfall.refused:
        first = min(shortfall.refused)
        raise UsageError(
            f"{len(shortfall.refused)} runs could not start. {first}: {shortfall.reasons[first]}"
        )
    if shortfall.reasons:
        stop_incomplete(f"{len(shortfall.reasons)} runs are incomplete.")
