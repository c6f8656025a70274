import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from udvla_bench.cli.arguments import SuiteOptions, parse_assignments
from udvla_bench.errors import ExitCode


def import_trials(
    file: Annotated[
        Path, Argument(help="A CSV with a row for each trial, and the columns task and success.")
    ],
    out: Annotated[Path | None, Option(help="The run folder. By default runs/ and the file's name.")] = None,
    label: Annotated[
        str | None, Option(help="The policy's name, where the file has no policy column.")
    ] = None,
    benchmark: Annotated[str | None, Option(help="The name of your own experiment in tables.")] = None,
    chain_length: Annotated[
        int | None, Option(help="Subtasks in a trial, where the file has a score column.")
    ] = None,
    suite: Annotated[
        str | None, Option(help="The suite whose episodes these are, to compare with its runs.")
    ] = None,
    suite_options: SuiteOptions = None,
    split: Annotated[str | None, Option(help="The policy's training split, as in ABC->D.")] = None,
) -> None:
    """Turn a CSV of trials, from a real robot or another harness, into a run folder."""
    from udvla_bench.tables.render import print_tables
    from udvla_bench.tables.report import Report
    from udvla_bench.trials import importing

    runs = importing.import_trials(
        file,
        out or Path("runs", file.stem),
        label=label,
        benchmark=benchmark,
        chain_length=chain_length,
        suite=suite,
        suite_options=parse_assignments(suite_options),
        split=split,
        notify=lambda message: print(message, file=sys.stderr),
    )
    contents = Report.of(runs)
    print_tables(contents.tables())
    print(f"Wrote {', '.join(str(run.folder) for run in runs)}", file=sys.stderr)
    if not contents.complete:
        raise Exit(ExitCode.INCOMPLETE)
