from pathlib import Path
from typing import Annotated

from typer import Argument, Exit

from udvla_bench.cli import arguments
from udvla_bench.core.errors import ExitCode, one_line


def verify(
    run: Annotated[Path, Argument(metavar="RUN", help="A folder that `run` wrote.")],
    suite: arguments.SuiteFile = None,
    suite_options: arguments.SuiteOptions = None,
    suite_wrappers: arguments.SuiteWrappers = None,
    workers: arguments.Workers = None,
) -> None:
    """Replay a run's actions, with no policy, and exit with 1 unless every score is confirmed."""
    from udvla_bench.running.replaying import verify_run

    options = arguments.assignments(suite_options)
    result = verify_run(
        run, suite=suite, suite_options=options, suite_wrappers=suite_wrappers, workers=workers
    )
    repeated, scored = result.run.header.plan.repeats > 1, len(result.run.scored)
    lines = [
        f"{task} episode {episode}{f', repeat {repeat}' if repeated else ''}: {fault}"
        for (task, episode, repeat), fault in sorted(result.faults.items())
    ]
    lines += [
        f"{result.confirmed} of {scored} scores are confirmed by replaying their actions.",
        *result.notes,
    ]
    if not result.faults:
        lines.append("That does not show which policy chose the actions, what it saw, or how it was trained.")
    if not result.run.complete:
        lines.append(f"The run is incomplete: {result.run.header.plan.size - scored} episodes have no score.")
    print("\n".join(map(one_line, lines)))
    raise Exit(ExitCode.FOUND_FAULT if result.faults else 0 if result.run.complete else ExitCode.INCOMPLETE)
