from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from udvla_bench.cli.arguments import Split, SuiteOptions, assignments
from udvla_bench.core.errors import ExitCode
from udvla_bench.core.progress import say


def import_trials(
    file: Annotated[
        Path,
        Argument(help="A CSV with the columns task and success, or the JSON of lerobot-eval or vla-eval."),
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
    split: Split = None,
) -> None:
    """Turn trials, from a real robot or another harness, into a run folder."""
    from udvla_bench.analysis.run import load_run
    from udvla_bench.data.trials import importing
    from udvla_bench.reporting.render import print_tables
    from udvla_bench.reporting.report import Report

    folders = importing.import_trials(
        file,
        out or Path("runs", file.stem),
        label=label,
        benchmark=benchmark,
        chain_length=chain_length,
        suite=suite,
        suite_options=assignments(suite_options),
        split=split,
        notify=say,
    )
    contents = Report.of([load_run(folder) for folder in folders])
    print_tables(contents.tables())
    say(f"Wrote {', '.join(map(str, folders))}")
    if not contents.complete:
        raise Exit(ExitCode.INCOMPLETE)
