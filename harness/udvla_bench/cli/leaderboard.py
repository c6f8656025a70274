import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option


def leaderboard(
    runs: Annotated[
        list[Path] | None, Argument(metavar="[RUN]...", help="Run folders, or folders above them.")
    ] = None,
    out: Annotated[Path, Option(help="The site's folder.")] = Path("site"),
    published: Annotated[
        list[Path] | None, Option(metavar="FILE", help="Your own file of published figures.")
    ] = None,
    packaged: Annotated[
        bool, Option(help="Include the published figures that ship with udvla-bench.")
    ] = True,
) -> None:
    """Rank runs beside published results, and write a static site."""
    from udvla_bench.analysis.run import find_runs
    from udvla_bench.reporting.leaderboard.site import write_leaderboard
    from udvla_bench.reporting.render import print_tables

    print_tables(write_leaderboard(find_runs(runs or ()), out, published or (), packaged=packaged))
    print(f"Open {out / 'index.html'}", file=sys.stderr)
