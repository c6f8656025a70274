import csv
import io
import json
import shutil
import subprocess
from html.parser import HTMLParser

import numpy as np
import pytest
from markdown_it import MarkdownIt
from rich.console import Console

from tests.reports.runs import AWKWARD, ERROR, chain_run, libero_run, timed, widowx_run
from udvla_bench.reporting.formats.terminal import print_to_terminal
from udvla_bench.reporting.leaderboard.boards import board_table, make_boards
from udvla_bench.reporting.published.loading import load_quotes
from udvla_bench.reporting.render import render_tables
from udvla_bench.reporting.report import report_tables
from udvla_bench.reporting.table import Column, Figure, Row, Table
from udvla_bench.reporting.tables.ablations import Ablation, Measured, ablation_table
from udvla_bench.reporting.tables.comparison import compare_runs

NAMES = [
    AWKWARD, "=cmd|' /C calc'!A0", "-1+2", "@sum", "[x](y) ![z](w)", "*a* _b_ `c` ~~d~~",
    "&amp; <script>x</script>", r"\input{/x} $^#}", "[bold]x[/]", 'say "hi", ok', "π0 café 模型 🙂",
    "back\\", "*first", "a--b",
]  # fmt: skip


@pytest.fixture
def table():
    rows = tuple(Row((name, Figure(-1.5, -2, -1)), (name,)) for name in NAMES)
    return Table(AWKWARD, (Column("Name"), Column("Score", 1, AWKWARD, intervals=True)), rows, (AWKWARD,))


def first_cells(html):
    """The text of each row's first cell, and every tag met inside any cell."""

    class Reader(HTMLParser):
        def handle_starttag(self, tag, _):
            inner.update([tag] if self.cell else [])
            self.cell = self.cell or tag == "td"
            if tag == "tr":
                rows.append([])

        def handle_endtag(self, tag):
            self.cell = self.cell and tag != "td"

        def handle_data(self, text):
            rows[-1].extend([text] if self.cell else []) if rows else None

    rows, inner, reader = [], set(), Reader()
    reader.cell = False
    reader.feed(html)
    return [row[0] for row in rows if row], inner


def test_names_stay_text_in_markdown(table):
    html = MarkdownIt().enable(["table", "strikethrough"]).render(render_tables([table], "markdown"))
    texts, tags = first_cells(html)
    assert [text[:-4] for text in texts] == NAMES and not tags


def test_names_stay_text_in_html(table):
    assert first_cells(render_tables([table], "html")) == (NAMES, {"sup", "small", "span"})


def test_names_stay_text_in_json(table):
    rows = json.loads(render_tables([table], "json"))["tables"][0]["rows"]
    assert [row["cells"]["Name"] for row in rows] == NAMES


def test_csv_has_plain_numbers_and_no_formula(table):
    lines = list(csv.DictReader(io.StringIO(render_tables([table], "csv"))))
    assert [line["row"].removeprefix("'") for line in lines] == NAMES
    assert not any(
        line[field].startswith(("=", "+", "-", "@")) for line in lines for field in ("row", "marks")
    )
    assert [float(lines[0][field]) for field in ("value", "low", "high")] == [-1.5, -2, -1]


def on_terminal(tables, width):
    console = Console(width=width, file=io.StringIO())
    print_to_terminal(tables, console)
    return console.file.getvalue()


def test_names_stay_text_on_a_terminal(table):
    drawn = on_terminal([table, Table("a\x1b[2Jb", table.columns, table.rows)], 120)
    assert all(name in drawn for name in NAMES) and "\x1b" not in drawn


@pytest.mark.parametrize("width", [44, 80, 200])
def test_a_narrow_terminal_loses_no_figure(tmp_path, width):
    table = report_tables(
        [widowx_run(tmp_path / "w", np.random.default_rng(0).integers(2, size=(4, 24, 3)))]
    )[0]
    drawn = on_terminal([table], width)
    assert all(
        text in drawn
        for c, cell in zip(table.columns, table.rows[0].cells, strict=True)
        for text in c.texts(cell)
    )


def test_halves_round_up_and_zero_has_no_sign():
    assert [Column("", 1, signed=True).number(v) for v in (96.85, 0.25, -0.01, -0.25)] == [
        "+96.9",
        "+0.3",
        "0.0",
        "−0.3",
    ]


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_every_kind_of_table_compiles_with_pdflatex(tmp_path, table):
    best, other = (
        chain_run(tmp_path / n, [s, 1], label=n + AWKWARD, record=timed(1)) for n, s in (("a", 5), ("b", 2))
    )
    runs = [
        best,
        other,
        chain_run(tmp_path / "c", [5, ERROR]),
        widowx_run(tmp_path / "w", np.ones((4, 24), int)),
    ]
    runs.append(libero_run(tmp_path / "l", {"libero_90" + "_long_name" * 8: np.ones((90, 2), int)}))
    tables = [table, *report_tables(runs), *compare_runs(best, other).tables()]
    tables.append(
        ablation_table(
            "decoding", Ablation(speed=True), {"autoregressive": Measured([other]), "jd3p": Measured([best])}
        )
    )
    tables += [board_table(board) for board in make_boards([], load_quotes())]
    latex = render_tables(tables, "latex")
    assert r"1fil\relax libero" in latex  # Without it, TeX takes the name's first letter for "fill".
    assert r"\textbf{3.00}" in latex and r"a\_b \& 50\% \textless{}b\textgreater{}\textbar{}=1+1" in latex
    document = rf"\documentclass{{article}}\usepackage{{booktabs}}\begin{{document}}{latex}\end{{document}}"
    (tmp_path / "tables.tex").write_text(document, encoding="ascii")
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "-no-shell-escape", "tables.tex"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-2000:]
    assert (tmp_path / "tables.pdf").exists()
    assert "Float too large" not in result.stdout
