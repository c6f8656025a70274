"""What earlier releases stored still opens, and what is committed follows from its records.

`stored/format-1` was written by commit ddbb238, and is never edited.
"""

import shutil
import subprocess
from importlib import metadata
from pathlib import Path

import pytest

from tests.harness.support import cli, lines, results
from tests.markdown import table_lines, table_rows
from udvla_bench import (
    Collection,
    collect,
    compare_runs,
    evaluate,
    load_run,
    open_demonstrations,
    render_report,
)
from udvla_bench.records.verification import is_verified
from udvla_bench.studies.file import read_study

ROOT = Path(__file__).parents[1]
STORED = ROOT / "tests/stored/format-1"
SAME_PHYSICS = metadata.version("mujoco") == "3.3.2"
"""Under another MuJoCo than the one that played them, stored episodes are continued only on request."""
CONTINUING = {"workers": 1, "resume_anyway": not SAME_PHYSICS}


@pytest.mark.parametrize(("name", "report"), [("run", "run/report.md"), ("speed", "speed.md")])
def test_runs_and_timings_give_the_tables_that_they_gave_then(name, report):
    assert table_lines(render_report([load_run(STORED / name)])) == table_lines((STORED / report).read_text())


def test_an_unfinished_run_is_finished_and_compares_with_the_old_one(tmp_path):
    folder = shutil.copytree(STORED / "run", tmp_path / "run")
    kept = (folder / "episodes.jsonl").read_text().splitlines(keepends=True)[:3]
    (folder / "episodes.jsonl").write_text("".join(kept))
    finished = evaluate("tabletop", "udvla", episodes=6, out=folder, progress=False, **CONTINUING)
    equal = 6 if SAME_PHYSICS else len(kept)
    assert len(lines(folder)) == 6 and results(folder)[:equal] == results(STORED / "run")[:equal]
    assert compare_runs(load_run(STORED / "run"), finished).pairs[0].pairing.flips == []


def test_a_checkpoint_plays_as_it_did(tmp_path):
    run = evaluate("tabletop", "udvla", checkpoint=STORED / "checkpoint", episodes=2, out=tmp_path, workers=1)
    assert results(tmp_path) == results(STORED / "checkpoint-run")
    assert run.header.policy.fingerprint == load_run(STORED / "checkpoint-run").header.policy.fingerprint


def test_demonstrations_open_and_can_be_extended(tmp_path):
    folder = shutil.copytree(STORED / "demonstrations", tmp_path / "data")
    old = open_demonstrations(folder)
    assert old.fingerprint == "0bafcdb06bbf9e38" and len(list(old.read())) == 10
    more = Collection(suite="tabletop", episodes=3, cameras=["wrist"], frame_stride=2)
    assert len(collect(more, folder, **CONTINUING)) == 15


@pytest.mark.parametrize("name", sorted(path.name for path in (ROOT / "reports").iterdir()))
def test_the_committed_reports_follow_from_the_committed_records(name, tmp_path):
    words = ["--tables-only", "--results", f"results/{name}", "--reports", tmp_path]
    assert cli("study", f"studies/{name}.toml", *words, cwd=ROOT).returncode == 0
    made, committed = (
        {path.name: path.read_text() for path in folder.iterdir() if path.suffix in (".md", ".tex", ".bib")}
        for folder in (tmp_path, ROOT / "reports" / name)
    )
    assert made == committed


def test_each_row_of_the_calvin_ablations_has_a_verified_run_that_others_can_replay():
    rows = [policy for policy in read_study(ROOT / "studies/calvin-ablations.toml").policies if policy.rows]
    folders = [ROOT / "results/calvin-ablations" / row.folder_name / "calvin-seed0" for row in rows]
    assert len(folders) == 8
    assert all(is_verified(folder) and (folder / "rollouts.bin").exists() for folder in folders)


def columns(markdown):
    """Of its table, by heading, without the rows' marks."""
    rows = [[cell.removesuffix(" (a,b)") for cell in row] for row in table_rows(markdown)]
    return {heading: cells for heading, *cells in zip(*rows, strict=True)}


def test_the_readme_shows_the_committed_decoding_table():
    section = (ROOT / "README.md").read_text().partition("## The paper's ablations")[2].partition("\n## ")[0]
    shown = columns(section)
    committed = columns((ROOT / "reports/calvin-ablations/decoding.md").read_text())
    assert {"Avg. length", "Speed-up"} <= set(shown)
    assert shown == {heading: committed[heading] for heading in shown}


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="needs a git checkout")
def test_the_committed_records_stay_small():
    listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", "results"]
    names = subprocess.check_output(listing, cwd=ROOT, text=True).split("\0")[:-1]
    assert 0 < sum((ROOT / name).stat().st_size for name in names) < 20e6
