from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from udvla_bench.cli import arguments
from udvla_bench.core.errors import one_line
from udvla_bench.core.progress import say


def film(
    run: Annotated[Path, Argument(metavar="RUN", help="A folder that `run` wrote.")],
    tasks: arguments.Tasks = None,
    episode_ids: arguments.EpisodeIds = None,
    failures: Annotated[
        int | None, Option(min=1, help="Only N failed episodes, the lowest scores first.")
    ] = None,
    suite: arguments.SuiteFile = None,
    suite_options: arguments.SuiteOptions = None,
    suite_wrappers: arguments.SuiteWrappers = None,
    workers: arguments.Workers = None,
) -> None:
    """Make videos of a run's finished episodes, with no policy, and print their paths."""
    from udvla_bench.running.replaying import film_run

    paths = film_run(
        run,
        tasks=tasks,
        episode_ids=episode_ids,
        failures=failures,
        suite=suite,
        suite_options=arguments.assignments(suite_options),
        suite_wrappers=suite_wrappers,
        workers=workers,
    )
    for path in paths:
        print(one_line(str(path)))
    if not paths:
        say("None of those episodes failed." if failures else "None of those episodes has a score.")
