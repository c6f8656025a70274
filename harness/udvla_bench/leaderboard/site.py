"""Writing the leaderboard as files that open without a server or a network."""

import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path

from jinja2 import ChoiceLoader, PackageLoader

from udvla_bench.errors import UsageError
from udvla_bench.hashing import fingerprint
from udvla_bench.leaderboard.boards import Board, board_table, make_boards
from udvla_bench.leaderboard.run_page import attempts_of, copy_clips, details_of, failure_tables
from udvla_bench.published.loading import load_quotes
from udvla_bench.records.run import Run
from udvla_bench.records.writer import file_stem
from udvla_bench.tables.entries import Cohort, Entry, gather_cohorts
from udvla_bench.tables.files import write_text
from udvla_bench.tables.formats import html
from udvla_bench.tables.model import Table
from udvla_bench.tables.render import SUFFIXES, render_tables
from udvla_bench.tables.report import cohort_tables

MARKER = ".udvla-leaderboard"
PAGES = "pages"
DOWNLOADS = {f"leaderboard{suffix}": format for suffix, format in SUFFIXES.items() if format != "html"}

_TEMPLATES = html.TEMPLATES.overlay(
    loader=ChoiceLoader([PackageLoader("udvla_bench.leaderboard"), html.LOADER])
)


def write_leaderboard(
    runs: Sequence[Run], out: Path, published: Iterable[Path] = (), *, packaged: bool = True
) -> list[Table]:
    """Write the site into `out`, in place of an earlier one, and return its tables.

    `published` are the user's files of quoted figures; `packaged` adds those that ship with udvla-bench.
    """
    quotes = load_quotes(published, packaged=packaged)
    boards = make_boards(gather_cohorts(runs), quotes)
    if not boards:
        raise UsageError("There is nothing to rank. Name runs, or a file of published figures.")
    tables = [board_table(board) for board in boards]
    _clear(out)
    for board in boards:
        for entry in board.entries:
            _write_run_page(board, entry, out / _page(entry))
    sections = [
        {
            "id": f"{file_stem(board.title)}-{number}",
            "table": board_table(board, _page),
            "plots": _write_plots(board, out, number),
        }
        for number, board in enumerate(boards, start=1)
    ]
    sources = list(dict.fromkeys(quote.source for quote in quotes))
    counts = {"runs": sum(len(board.entries) for board in boards), "quotes": len(quotes)}
    index = _TEMPLATES.get_template("index.html")
    write_text(
        out / "index.html", index.render(sections=sections, sources=sources, downloads=DOWNLOADS, **counts)
    )
    for name, format in DOWNLOADS.items():
        write_text(out / name, render_tables(tables, format))
    return tables


def _clear(out: Path) -> None:
    """Remove an earlier site's pages, and never anything else."""
    if not (out / MARKER).exists():
        for name in ("index.html", PAGES, *DOWNLOADS):
            if (out / name).exists():
                raise UsageError(
                    f"{out / name} exists and is no part of a leaderboard. Choose another --out."
                )
    elif (out / PAGES).exists():
        shutil.rmtree(out / PAGES)
    (out / PAGES).mkdir(parents=True)
    (out / MARKER).touch()


def _page(entry: Entry) -> str:
    """An address that lasts as long as the run's label and identity do."""
    header = entry.runs[0].header
    suffix = fingerprint(entry.label, header.identity, entry.fields, entry.split, list(entry.groups))
    return f"{PAGES}/{file_stem(header.suite.name)}-{suffix}/index.html"


def _write_run_page(board: Board, entry: Entry, path: Path) -> None:
    path.parent.mkdir()
    attempts = attempts_of(entry)
    page = _TEMPLATES.get_template("run.html").render(
        entry=entry,
        board=board,
        tables=cohort_tables(Cohort(board.title, (entry,), entry.fields)),
        failures=failure_tables(entry, attempts),
        clips=copy_clips(entry, attempts, path.parent),
        details=details_of(entry),
    )
    write_text(path, page)


def _write_plots(board: Board, out: Path, number: int) -> dict[str, str]:
    """The title of each plot by its address."""
    if not board.entries:
        return {}
    from udvla_bench.tables.plots import make_plots

    written = {}
    for index, plot in enumerate(make_plots(board.title, board.entries), start=1):
        address = f"{PAGES}/plot-{number}-{index}.svg"
        (out / address).write_bytes(plot.render("svg"))
        written[address] = plot.title
    return written
