import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from tests.markdown import table_rows
from tests.reports.runs import LIBERO_LIMITS, chain_run, draw_chains, libero_run, widowx_run

ROOT = Path(__file__).parents[2]
PUBLISHED = {
    "calvin": "GR-1,UP-VLA,MDT,UD-VLA",
    "libero": "OpenVLA,pi0-FAST,UniVLA,UD-VLA",
    "widowx": "OpenVLA,UniVLA,UD-VLA",
}


@pytest.fixture
def runs(tmp_path):
    rng = np.random.default_rng(0)
    chain_run(tmp_path / "calvin/a", draw_chains(rng, 0.95, 1000), label="Ours", training_split="ABCD->D")
    chain_run(
        tmp_path / "calvin/b", draw_chains(rng, 0.9, 200), label="Small", whole=1000, training_split="ABCD->D"
    )
    scores = {suite: (rng.random((10, 50)) < 0.9).astype(int) for suite in LIBERO_LIMITS}
    libero_run(tmp_path / "libero", scores, label="Ours")
    widowx_run(tmp_path / "widowx", rng.integers(2, size=(4, 24)), label="Ours")


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_the_papers_six_tables_fit_two_columns_in_legible_type(tmp_path, cli, runs):
    for name, models in PUBLISHED.items():
        assert cli("report", name, "--published", models, "--out", f"{name}.tex").code == 0
    ablations = ["attention", "visual_target", "decoding"]
    for name in ablations:
        shutil.copy(ROOT / f"reports/nano/{name}.tex", tmp_path)
    inputs = "".join(rf"\input{{{name}}}" for name in (*PUBLISHED, *ablations))
    (tmp_path / "paper.tex").write_text(
        r"\documentclass[twocolumn]{article}\usepackage{booktabs}\begin{document}Text." + inputs
        + r"\clearpage\bibliographystyle{plain}\bibliography{all}\end{document}"
    )  # fmt: skip
    entries = {entry for path in tmp_path.glob("*.bib") for entry in path.read_text().split("@")[1:]}
    (tmp_path / "all.bib").write_text("".join(f"@{entry}" for entry in {each.strip() for each in entries}))
    latex = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "-no-shell-escape", "paper"]
    for command in (latex, ["bibtex", "paper"], latex, latex):
        log = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout
    assert not re.search("Overfull|Float too large|undefined|multiply", log), log
    assert len(set(re.findall(r"newlabel\{(tab:.*?)\}", (tmp_path / "paper.aux").read_text()))) == 6
    command = ["pdftohtml", "-xml", "-zoom", "3", "-stdout", "paper.pdf"]
    fonts = subprocess.check_output(command, cwd=tmp_path, text=True)
    assert min(int(size) for size in re.findall(r'<fontspec[^>]* size="(\d+)"', fonts)) >= 3 * 7
    assert not any("resizebox" in path.read_text() for path in tmp_path.glob("*.tex"))


def test_chosen_rows_and_columns_come_in_order_under_their_new_names(cli, runs):
    words = ["--row", "ours", "--row", "UD-VLA", "--columns", "Avg. length,5", "--name", "Ours=Our model"]
    heading, ours, theirs = table_rows(cli("report", "calvin", *words, "--no-intervals").out)
    assert heading[1] == "Avg. length" and heading[2].endswith("5") and len(heading) == 3
    assert ours[0] == "Our model" and "[" not in ours[1] and "UD-VLA" in theirs[0] and "4.64" in theirs[1]


def test_a_table_takes_its_caption_label_and_citations(tmp_path, cli, runs):
    words = ["--caption", "50% more", "--label", "tab:main", "--cite", "MDT=reuss2024", "--out", "t.tex"]
    assert cli("report", "calvin", "--published", "MDT, UD-VLA", *words).code == 0
    latex, bibliography = (tmp_path / "t.tex").read_text(), (tmp_path / "t.bib").read_text()
    assert (
        r"\caption{50\% more" in latex and r"\label{tab:main}" in latex and r"MDT~\cite{reuss2024}" in latex
    )
    assert "Unified Diffusion VLA" in bibliography and "reuss2024" not in bibliography


def test_marks_that_make_a_score_incomparable_stay_and_other_notes_are_optional(cli, runs):
    def printed(*words):
        latex = cli("report", *words, "--format", "latex").out
        return "\n".join(line for line in latex.splitlines() if not line.startswith("%"))

    assert "200 of 1000" in printed("calvin", "--paper")
    assert "Does not add up" not in printed("widowx", "--published", "pi0")
    assert "Does not add up" in printed("widowx", "--published", "pi0", "--notes")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--published", "UD-VLB"], "Did you mean 'UD-VLA'"),
        (["--columns", "Avg length"], "Did you mean 'Avg. length'"),
        (["--published", "Seer-Large (ABC->D)", "--columns", "Avg. length"], "Split must be"),
        (["--label", "a}b"], "label"),
    ],
)
def test_a_wrong_choice_is_named(cli, runs, words, message):
    result = cli("report", "calvin", *words)
    assert result.code == 2 and message in result.err


def test_a_study_file_keeps_the_choices(tmp_path, cli):
    (tmp_path / "s.toml").write_text("""
        suites = [{ name = "calvin", episodes = 4 }]
        policies = [{ label = "Floor", policy = "random" }]
        paper.main = { published = ["UD-VLA"], caption = "Main", label = "tab:main" }
    """)
    chain_run(tmp_path / "results/Floor/calvin-seed0", [0, 1, 0, 0], label="Floor", whole=1000)
    assert cli("study", "s.toml", "--tables-only", "--results", "results", "--reports", "made").code == 0
    latex = (tmp_path / "made/main.tex").read_text()
    assert r"\label{tab:main}" in latex and "4.64" in latex and "0.25" in latex
    assert (tmp_path / "made/main.bib").exists()
