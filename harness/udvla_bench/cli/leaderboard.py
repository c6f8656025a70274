import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from udvla_bench.core.errors import UsageError
from udvla_bench.core.progress import say


def leaderboard(
    runs: Annotated[
        list[Path] | None, Argument(metavar="[RUN]...", help="Run folders, or folders above them.")
    ] = None,
    out: Annotated[Path, Option(help="The site's folder.")] = Path("site"),
    published: Annotated[
        list[Path] | None, Option(metavar="FILE", help="Your own file of published figures.")
    ] = None,
    study: Annotated[
        list[Path] | None, Option(metavar="FILE", help="Add the tables and curves of this study's runs.")
    ] = None,
    film_failures: Annotated[
        int | None, Option(min=1, help="First film so many failures of each run. It needs their simulators.")
    ] = None,
    packaged: Annotated[
        bool, Option(help="Include the published figures that ship with udvla-bench.")
    ] = True,
) -> None:
    """Rank runs beside published results, and write a static site."""
    from udvla_bench.analysis.run import find_runs
    from udvla_bench.reporting.leaderboard.site import write_leaderboard
    from udvla_bench.reporting.render import print_tables

    sections, swept = [], set()
    for file in study or ():
        from udvla_bench.studies.sections import study_section

        section, folders = study_section(file, runs or ())
        sections.append(section)
        swept.update(folders)
    found = [run for run in find_runs(runs or ()) if run.folder.resolve() not in swept]
    for run in found if film_failures else ():
        from udvla_bench.running.replaying import film_run

        try:
            film_run(run.folder, failures=film_failures)
        except UsageError as error:
            say(f"{run.folder} is not filmed. {error}")
    print_tables(write_leaderboard(found, out, published or (), packaged=packaged, studies=sections))
    print(f"Open {out / 'index.html'}", file=sys.stderr)
