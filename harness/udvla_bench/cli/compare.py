from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from udvla_bench.cli.table_output import Format, OutFile, choose_format, emit
from udvla_bench.core.errors import ExitCode


def compare(
    baseline: Annotated[Path, Argument(metavar="A", help="The run that the others are set against.")],
    others: Annotated[list[Path], Argument(metavar="B...", help="Runs of the same protocol.")],
    format: Format = None,
    out: OutFile = None,
    flips: Annotated[
        int | None,
        Option(min=1, help="How many changed episodes to list. By default 20, or all in CSV and JSON."),
    ] = None,
) -> None:
    """Say whether the gap between runs is real, by pairing them episode by episode."""
    from udvla_bench.analysis.run import find_runs
    from udvla_bench.reporting.tables.comparison import MAX_FLIPS, compare_runs

    format = choose_format(format, out)
    comparison = compare_runs(*(find_runs([path]) for path in (baseline, *others)))
    emit(comparison.tables(flips or (None if format in ("csv", "json") else MAX_FLIPS)), format, out)
    if not comparison.complete:
        raise Exit(ExitCode.INCOMPLETE)
