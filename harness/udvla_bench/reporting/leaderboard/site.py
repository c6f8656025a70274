"""Writing the leaderboard as files that open without a server or a network."""

import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path

from jinja2 import ChoiceLoader, PackageLoader

from udvla_bench.analysis.run import Run
from udvla_bench.analysis.run_sets import Cohort, RunSet, gather_cohorts
from udvla_bench.core.errors import UsageError
from udvla_bench.core.files import file_stem
from udvla_bench.core.hashing import fingerprint
from udvla_bench.records.folders import FolderKind
from udvla_bench.records.timing import Timing
from udvla_bench.reporting.formats import html
from udvla_bench.reporting.leaderboard.boards import Board, board_table, make_boards
from udvla_bench.reporting.leaderboard.run_page import attempts_of, copy_clips, details_of, failure_tables
from udvla_bench.reporting.published.loading import load_quotes
from udvla_bench.reporting.published.quotes import Quote
from udvla_bench.reporting.render import SUFFIXES, render_tables, write_text
from udvla_bench.reporting.report import cohort_tables
from udvla_bench.reporting.table import Table

SITE_FOLDER = FolderKind("leaderboard")
PAGES = "pages"
DOWNLOADS = {f"leaderboard{suffix}": format for suffix, format in SUFFIXES.items() if format != "html"}

_TEMPLATES = html.TEMPLATES.overlay(
    loader=ChoiceLoader([PackageLoader("udvla_bench.reporting.leaderboard"), html.LOADER])
)


def write_leaderboard(
    runs: Sequence[Run | Timing], out: Path, published: Iterable[Path] = (), *, packaged: bool = True
) -> list[Table]:
    """Write the site into `out`, in place of an earlier one, and return its tables.

    `published` are the user's files of quoted figures; `packaged` adds those that ship with udvla-bench.
    """
    quotes = load_quotes(published, packaged=packaged)
    boards = make_boards(gather_cohorts(runs), quotes)
    if not boards:
        raise UsageError("There is nothing to rank. Name runs, or a file of published figures.")
    tables = [board_table(board) for board in boards]
    with SITE_FOLDER.claim(out):
        shutil.rmtree(out / PAGES, ignore_errors=True)
        (out / PAGES).mkdir()
        _write_site(boards, quotes, tables, out)
    return tables


def _write_site(boards: Sequence[Board], quotes: Sequence[Quote], tables: Sequence[Table], out: Path) -> None:
    for board in boards:
        for run_set in board.run_sets:
            _write_run_page(board, run_set, out / _page(run_set))
    sections = [
        {
            "id": f"{file_stem(board.title)}-{number}",
            "table": board_table(board, _page),
            "plots": _write_plots(board, out, number),
        }
        for number, board in enumerate(boards, start=1)
    ]
    sources = list(dict.fromkeys(quote.source for quote in quotes))
    counts = {"runs": sum(len(board.run_sets) for board in boards), "quotes": len(quotes)}
    index = _TEMPLATES.get_template("index.html")
    write_text(
        out / "index.html", index.render(sections=sections, sources=sources, downloads=DOWNLOADS, **counts)
    )
    for name, format in DOWNLOADS.items():
        write_text(out / name, render_tables(tables, format))


def _page(run_set: RunSet) -> str:
    """An address that lasts as long as the run's label and identity do."""
    header = run_set.runs[0].header
    suffix = fingerprint(
        run_set.label,
        header.identity,
        header.policy.origin,
        run_set.fields,
        run_set.split,
        list(run_set.groups),
    )
    return f"{PAGES}/{file_stem(header.suite.name)}-{suffix}/index.html"


def _write_run_page(board: Board, run_set: RunSet, path: Path) -> None:
    path.parent.mkdir()
    attempts = attempts_of(run_set)
    page = _TEMPLATES.get_template("run.html").render(
        run_set=run_set,
        board=board,
        tables=cohort_tables(Cohort(board.title, (run_set,), run_set.fields)),
        failures=failure_tables(run_set, attempts),
        clips=copy_clips(run_set, attempts, path.parent),
        details=details_of(run_set),
    )
    write_text(path, page)


def _write_plots(board: Board, out: Path, number: int) -> dict[str, str]:
    """The title of each plot by its address."""
    if not board.run_sets:
        return {}
    from udvla_bench.reporting.plots.runs import make_plots

    written = {}
    for index, plot in enumerate(make_plots(board.title, board.run_sets), start=1):
        address = f"{PAGES}/plot-{number}-{index}.svg"
        (out / address).write_bytes(plot.render("svg"))
        written[address] = plot.title
    return written
