"""Writing the leaderboard as files that open without a server or a network."""

import itertools
import shutil
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jinja2 import ChoiceLoader, PackageLoader

from udvla_bench.analysis.run import Run
from udvla_bench.analysis.run_sets import Cohort
from udvla_bench.analysis.seeds import Seeds
from udvla_bench.analysis.sweeps import Sweep
from udvla_bench.core.benchmark import benchmark_named
from udvla_bench.core.errors import UsageError
from udvla_bench.core.files import file_stem
from udvla_bench.core.hashing import fingerprint
from udvla_bench.records.folders import FolderKind
from udvla_bench.records.timing import Timing
from udvla_bench.reporting.formats import html
from udvla_bench.reporting.leaderboard.boards import Board, board_table, make_boards
from udvla_bench.reporting.leaderboard.comparisons import comparison_script
from udvla_bench.reporting.leaderboard.run_page import (
    attempts_of,
    cause_tables,
    copy_clips,
    details_of,
    failure_tables,
)
from udvla_bench.reporting.published.loading import load_quotes
from udvla_bench.reporting.published.quotes import Quote
from udvla_bench.reporting.render import SUFFIXES, render_tables, write_text
from udvla_bench.reporting.report import Report, cohort_tables
from udvla_bench.reporting.table import Figure, Table
from udvla_bench.reporting.tables.speed import timing_tables

if TYPE_CHECKING:
    from udvla_bench.reporting.plots.style import Plot

SITE_FOLDER = FolderKind("leaderboard")
PAGES = "pages"
DOWNLOADS = {f"leaderboard{suffix}": format for suffix, format in SUFFIXES.items() if format != "html"}

_TEMPLATES = html.TEMPLATES.overlay(
    loader=ChoiceLoader([PackageLoader("udvla_bench.reporting.leaderboard"), html.LOADER])
)


@dataclass(frozen=True)
class StudySection:
    title: str
    tables: Sequence[Table]
    sweeps: Sequence[Sweep] = ()


def write_leaderboard(
    runs: Sequence[Run | Timing],
    out: Path,
    published: Iterable[Path] = (),
    *,
    packaged: bool = True,
    studies: Sequence[StudySection] = (),
) -> list[Table]:
    """Write the site into `out`, in place of an earlier one, and return the tables of its boards.

    `published` are the user's files of quoted figures; `packaged` adds those that ship with udvla-bench.
    """
    quotes, report = load_quotes(published, packaged=packaged), Report.of(runs)
    boards = make_boards(report.cohorts, quotes)
    if not (boards or report.timings or studies):
        raise UsageError("There is nothing to rank. Name runs, or a file of published figures.")
    tables = [board_table(board) for board in boards]
    with SITE_FOLDER.claim(out):
        shutil.rmtree(out / PAGES, ignore_errors=True)
        (out / PAGES).mkdir()
        _Site(out).write(report, boards, quotes, studies)
        for name, format in DOWNLOADS.items():
            write_text(out / name, render_tables(tables, format))
    return tables


class _Site:
    def __init__(self, out: Path) -> None:
        self._out, self._plot_numbers = out, itertools.count(1)

    def write(
        self,
        report: Report,
        boards: Sequence[Board],
        quotes: Sequence[Quote],
        studies: Sequence[StudySection],
    ) -> None:
        rows = {_page(pool): (board, pool) for board in boards for pool in (*board.pools, *board.references)}
        for address, (board, pool) in rows.items():
            self._write_run_page(board, pool, self._out / address)
        if script := comparison_script(report.cohorts):
            write_text(self._out / PAGES / "comparisons.js", script)
            write_text(self._out / PAGES / "compare.html", _TEMPLATES.get_template("compare.html").render())
        index = _TEMPLATES.get_template("index.html").render(
            sections=[self._board_section(board, number) for number, board in enumerate(boards, start=1)],
            studies=[{"study": study, "plots": self._curves(study)} for study in studies],
            timings=timing_tables(report.timings),
            can_compare=bool(script),
            sources=list(dict.fromkeys(quote.source for quote in quotes)),
            downloads=DOWNLOADS,
            runs=len(rows),
            quotes=len(quotes),
        )
        write_text(self._out / "index.html", index)

    def _board_section(self, board: Board, number: int) -> dict[str, Any]:
        plots: list[Plot] = []
        if board.run_sets:
            from udvla_bench.reporting.plots.runs import make_plots

            plots = make_plots(board.title, board.run_sets)
        return {
            "id": f"{file_stem(board.title)}-{number}",
            "summary": benchmark_named(board.shape.benchmark).summary,
            "table": board_table(board, _page),
            "saved": board_table(board),
            "plots": self._write_plots(plots),
        }

    def _curves(self, study: StudySection) -> dict[str, str]:
        from udvla_bench.reporting.plots.sweeps import sweep_plot

        return self._write_plots(sweep_plot(sweep) for sweep in study.sweeps if sweep.complete)

    def _write_plots(self, plots: Iterable["Plot"]) -> dict[str, str]:
        """The title of each by its address."""
        written = {}
        for plot in plots:
            address = f"{PAGES}/plot-{next(self._plot_numbers)}.svg"
            (self._out / address).write_bytes(plot.render("svg"))
            written[address] = plot.title
        return written

    def _write_run_page(self, board: Board, pool: Seeds, path: Path) -> None:
        path.parent.mkdir()
        attempts = attempts_of(pool)
        page = _TEMPLATES.get_template("run.html").render(
            pool=pool,
            board=board,
            headline=board.shape.headline.texts(Figure.of(pool.score(), board.shape.scale.full)),
            tables=cohort_tables(Cohort(board.title, pool.members, pool.first.fields)),
            causes=cause_tables(pool, attempts),
            failures=failure_tables(pool, attempts),
            clips=copy_clips(pool, attempts, path.parent),
            can_film=any(record.rollout_bytes for _, record in attempts),
            details=details_of(pool),
        )
        write_text(path, page)


def _page(pool: Seeds) -> str:
    """An address that lasts as long as the run's label and identity do."""
    first, header = pool.first, pool.first.runs[0].header
    suffix = fingerprint(
        pool.label, header.identity, header.policy.origin, first.fields, first.split, list(first.groups)
    )
    return f"{PAGES}/{file_stem(header.suite.name)}-{suffix}/index.html"
