from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from udvla_bench.cli import arguments
from udvla_bench.core.errors import UsageError


def gate(
    runs: Annotated[
        list[Path], Argument(metavar="RUN...", help="Folders that `run` or `speed` wrote, or trees of them.")
    ],
    baseline: Annotated[list[Path], Option(metavar="RUN", help="One for each run, in the same order.")],
    summary: Annotated[Path | None, Option(help="Write the Markdown summary to this file too.")] = None,
    junit: Annotated[Path | None, Option(help="Write JUnit XML to this file.")] = None,
    speed_tolerance: arguments.SpeedTolerance = None,
) -> None:
    """Exit with 1 if a run's score or speed has really dropped, and with 3 if it is incomplete."""
    from udvla_bench.analysis.gate import SPEED_TOLERANCE, pair_folders
    from udvla_bench.reporting.render import print_tables, write_text
    from udvla_bench.reporting.verdict import gate_runs

    if len(runs) != len(baseline):
        raise UsageError(f"Give one --baseline for each run: there are {len(baseline)} for {len(runs)}.")
    pairs = [pair for new, old in zip(runs, baseline, strict=True) for pair in pair_folders(new, old)]
    verdict = gate_runs(pairs, SPEED_TOLERANCE if speed_tolerance is None else speed_tolerance)
    print_tables(verdict.tables())
    if summary:
        write_text(summary, verdict.markdown())
    if junit:
        write_text(junit, verdict.junit())
    raise Exit(verdict.exit_code)
