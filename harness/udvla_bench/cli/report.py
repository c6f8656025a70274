import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from udvla_bench.cli import arguments
from udvla_bench.cli.table_output import Format, OutFile, choose_format, emit
from udvla_bench.core.errors import ExitCode, UsageError

_PANEL = "A table for a paper"


def report(
    runs: Annotated[list[Path], Argument(metavar="RUN...", help="Run folders, or folders above them.")],
    format: Format = None,
    out: OutFile = None,
    plots: Annotated[Path | None, Option(help="Write plots, as PNG and PDF, into this folder.")] = None,
    notes: Annotated[bool, Option("--notes", help="Print the optional notes in LaTeX too.")] = False,
    paper: Annotated[
        bool, Option("--paper", help="Only the score tables, as papers print them.", rich_help_panel=_PANEL)
    ] = False,
    published: Annotated[
        str | None,
        Option(help="Published models to set above the runs, with commas.", rich_help_panel=_PANEL),
    ] = None,
    figures: Annotated[
        list[Path] | None, Option(metavar="FILE", help="Your own published figures.", rich_help_panel=_PANEL)
    ] = None,
    rows: Annotated[
        list[str] | None,
        Option("--row", help="A run's label or a published model, once for each.", rich_help_panel=_PANEL),
    ] = None,
    columns: Annotated[
        str | None, Option(help="Headings in order, with commas.", rich_help_panel=_PANEL)
    ] = None,
    names: Annotated[
        list[str] | None,
        Option("--name", metavar="OLD=NEW", help="Rename a row or column.", rich_help_panel=_PANEL),
    ] = None,
    cite: Annotated[
        list[str] | None, Option(metavar="MODEL=KEY", help="Cite your own entry.", rich_help_panel=_PANEL)
    ] = None,
    caption: Annotated[str | None, Option(help="In place of the title.", rich_help_panel=_PANEL)] = None,
    label: Annotated[str | None, Option(help="For LaTeX, as in tab:main.", rich_help_panel=_PANEL)] = None,
    no_intervals: Annotated[
        bool, Option("--no-intervals", help="Leave out the intervals.", rich_help_panel=_PANEL)
    ] = False,
) -> None:
    """Write the tables of runs: scores, success by task and decode speed, or a table for a paper."""
    given = {**locals(), "names": _pairs(names), "cite": _pairs(cite), "intervals": not no_intervals}
    from udvla_bench.analysis.run import find_runs
    from udvla_bench.reporting.report import Report

    format = choose_format(format, out)
    contents = Report.of(find_runs(runs))
    if any([paper, published, rows, columns, names, cite, caption, label, no_intervals]):
        from udvla_bench.reporting.published.loading import load_quotes
        from udvla_bench.reporting.tables.paper import PaperTable, paper_tables

        choice = arguments.pick(PaperTable, given, "report")
        tables = paper_tables(contents.cohorts, load_quotes(figures or ()), choice)
    else:
        tables = [table.with_notes_printed() if notes else table for table in contents.tables()]
    emit(tables, format, out)
    if plots:
        from udvla_bench.reporting.plots.runs import write_plots

        print(f"Wrote {len(write_plots(contents.cohorts, plots))} plots to {plots}.", file=sys.stderr)
    if not contents.complete:
        raise Exit(ExitCode.INCOMPLETE)


def _pairs(words: list[str] | None) -> dict[str, str]:
    """The last = divides, as labels may have one of their own."""
    if any("=" not in word for word in words or ()):
        raise UsageError("--name and --cite each take OLD=NEW, in quotes if it has spaces.")
    return {old.strip(): new.strip() for old, _, new in (word.rpartition("=") for word in words or ())}
