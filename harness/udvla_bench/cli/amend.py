from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from udvla_bench.cli import arguments
from udvla_bench.core.errors import UsageError


def amend(
    run: Annotated[Path, Argument(metavar="RUN", help="A folder that `run`, `speed` or `import` wrote.")],
    label: arguments.Label = None,
    split: arguments.Split = None,
    finished_only: Annotated[
        bool, Option("--finished-only", help="Go back to the plan that was complete before it was extended.")
    ] = False,
) -> None:
    """Correct a run's label, training split or plan, without playing anything."""
    from udvla_bench.analysis.run import Run, load_run
    from udvla_bench.records.amending import amend_run
    from udvla_bench.reporting.report import print_report, store_report

    if not (label or split or finished_only):
        raise UsageError("Say what to correct: --label, --split or --finished-only.")
    amend_run(run.expanduser(), label=label, split=split, finished_only=finished_only)
    print_report([amended := load_run(run)])
    if isinstance(amended, Run):
        store_report(amended)
