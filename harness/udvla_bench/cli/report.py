import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from udvla_bench.cli.table_output import Format, OutFile, choose_format, emit
from udvla_bench.core.errors import ExitCode


def report(
    runs: Annotated[list[Path], Argument(metavar="RUN...", help="Run folders, or folders above them.")],
    format: Format = None,
    out: OutFile = None,
    plots: Annotated[Path | None, Option(help="Write plots, as PNG and PDF, into this folder.")] = None,
) -> None:
    """Write the tables of runs: scores, success by task and decode speed."""
    from udvla_bench.analysis.run import find_runs
    from udvla_bench.reporting.report import Report

    format = choose_format(format, out)
    contents = Report.of(find_runs(runs))
    emit(contents.tables(), format, out)
    if plots:
        from udvla_bench.reporting.plots.runs import write_plots

        print(f"Wrote {len(write_plots(contents.cohorts, plots))} plots to {plots}.", file=sys.stderr)
    if not contents.complete:
        raise Exit(ExitCode.INCOMPLETE)
