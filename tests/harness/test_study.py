import pytest

from tests.harness.plugins import HERE
from tests.harness.support import NOISY, cli, lines
from tests.markdown import table_rows
from tests.racing.walkers import weights
from udvla_bench import UsageError, load_run
from udvla_bench.running.resources import Resources
from udvla_bench.running.settings import Placement, Reuse
from udvla_bench.studies.file import read_study
from udvla_bench.studies.runner import StudyRunner

STUDY = f"""
seeds = [0, 1]
workers = 1

[[suites]]
name = "tabletop"
episodes = 2

[[policies]]
label = "noisy"
policy = '{NOISY}'
checkpoint = "weights"
rows = {{attention = "hybrid"}}

[[policies]]
label = "absent"
checkpoint = "not-trained"
needs = "Train it under the causal mask."
rows = {{attention = "causal"}}
"""


def test_a_study_runs_once_names_what_rows_need_and_redoes_only_what_changed(tmp_path):
    def study(*words):
        done = cli("study", "s.toml", "--results", "results", "--reports", "reports", *words, cwd=tmp_path)
        assert done.returncode == 0, done.stderr
        return done

    (tmp_path / "s.toml").write_text(STUDY)
    (tmp_path / "weights").write_text("one")
    printed = study().stdout
    folders = sorted((tmp_path / "results").glob("*/*"))
    assert [load_run(folder).header.seed for folder in folders] == [0, 1]
    assert "Train it under the causal mask." in printed
    assert r"\toprule" in (tmp_path / "reports" / "attention.tex").read_text()

    first = [lines(folder) for folder in folders]
    assert study().stdout == study("--tables-only").stdout == printed
    assert [lines(folder) for folder in folders] == first

    (tmp_path / "weights").write_text("two")
    assert "the checkpoint's content" in study().stderr
    kept = [lines(folder) for folder in sorted((tmp_path / "runs/s/superseded").iterdir())]
    assert kept == [first[0], first[0], first[1], first[1]], "each run, and its copy in results/"
    assert [len(lines(folder)) for folder in folders] == [2, 2]


def test_one_failing_policy_does_not_stop_the_others(tmp_path):
    policies = f"{{label = 'a', policy = '{HERE}:Broken'}}, {{label = 'b', policy = 'random'}}"
    (tmp_path / "s.toml").write_text(
        f"suites = [{{name = 'tabletop', episodes = 1}}]\npolicies = [{policies}]"
    )
    assert cli("study", "s.toml", cwd=tmp_path).returncode == 3
    assert load_run(tmp_path / "runs/s/runs/b/tabletop-seed0").complete


@pytest.mark.parametrize(
    "saved",
    [
        b"\xef\xbb\xbf" + STUDY.encode(),
        STUDY.replace("\n", "\r\n").encode(),
        STUDY.replace("seeds = [0, 1]", 'Seeds = "0, 1"').replace("label", "Label").encode(),
    ],
    ids=["byte-order mark", "CRLF", "case and commas"],
)
def test_a_study_file_reads_the_same_however_it_was_saved(tmp_path, saved):
    (tmp_path / "clean.toml").write_text(STUDY)
    (tmp_path / "saved.toml").write_bytes(saved)
    assert read_study(tmp_path / "saved.toml") == read_study(tmp_path / "clean.toml")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("episodes", "epsiodes", "suites.0: Unknown key 'epsiodes'. Did you mean 'episodes'"),
        ('"noisy"', "“noisy”", r"not valid TOML: .*line 10"),
        ('"absent"', '"noisy"', "policy label 'noisy' appears 2 times"),
        ('"causal"}', '"hybrid"}', "the row .* appears 2 times"),
        ("seeds = [0, 1]", "tables = 'absent.toml'", "Cannot read .*absent.toml"),
        ('checkpoint = "weights"', 'wrappers = ["execute"]', "first: Field required"),
        ('"tabletop"', '"table"', "Did you mean 'tabletop'"),
        ("episodes = 2", "episodes = 2000", "has 1000 episodes"),
        ('checkpoint = "weights"', 'variant = "big"', "variant 'big'"),
        ('checkpoint = "weights"', "options = {nose = 1}", "Did you mean 'noise'"),
    ],
)
def test_a_mistake_in_the_file_is_named_before_any_work(tmp_path, old, new, message):
    (tmp_path / "s.toml").write_text(STUDY.replace(old, new))
    with pytest.raises(UsageError, match=message):
        StudyRunner(read_study(tmp_path / "s.toml"), tmp_path / "out", Resources(Placement()), Reuse())
    assert not (tmp_path / "out").exists()


GRID = f"""
workers = 1
suites = [{{name = "tabletop", episodes = 4}}]

[[policies]]
label = "noisy"
policy = '{NOISY}'
grid = {{noise = [0, 2.5], checkpoint = "weights/step-*"}}
"""


def test_a_grid_gives_a_table_and_a_curve(tmp_path):
    (tmp_path / "s.toml").write_text(GRID)
    weights(tmp_path / "weights", **{"step-20": 1, "step-100": 2})
    done = cli("study", "s.toml", cwd=tmp_path)
    rows = [row for row in table_rows(done.stdout) if row[1].startswith("step-")]
    assert [(row[0].split()[0], row[1]) for row in rows] == [
        (noise, name) for name in ("step-20", "step-100") for noise in ("0", "2.5")
    ]
    assert rows[0][3].startswith("5.00 [") and rows[1][4].startswith("−")
    assert {path.suffix for path in tmp_path.glob("runs/s/reports/sweep-noisy.*")} == {
        ".md",
        ".tex",
        ".png",
        ".pdf",
    }
    assert load_run(tmp_path / "runs/s/runs/noisy-noise-0-checkpoint-step-100/tabletop-seed0").complete


def test_a_grid_may_have_its_own_seeds_and_plays_no_run_that_the_study_has(tmp_path):
    (tmp_path / "s.toml").write_text(f"""
        workers = 1
        seeds = [0, 1]
        suites = [{{name = "tabletop", episodes = 2}}]
        policies = [
            {{label = "curve", policy = '{NOISY}', seeds = 1, grid = {{noise = [0, 3]}}}},
            {{label = "calm", policy = '{NOISY}', options = {{noise = 0}}}},
        ]
    """)
    assert cli("study", "s.toml", "--results", "results", cwd=tmp_path).returncode == 0
    for root in (tmp_path / "runs/s/runs", tmp_path / "results"):
        assert sorted(str(path.relative_to(root)) for path in root.glob("*/*")) == [
            "calm/tabletop-seed0",
            "calm/tabletop-seed1",
            "curve-noise-3/tabletop-seed1",
        ]
    first, second = (tmp_path / "runs/s/reports/sweep-curve.md").read_text().splitlines()[4:6]
    assert first.startswith("| 0 ") and "5.00 [" in first and second.startswith("| 3 ")


@pytest.mark.parametrize(
    ("grid", "message"),
    [
        ("{nose = [1]}", "Did you mean 'noise'"),
        ("{noise = []}", "one or more values"),
        ("{noise = [1, 1]}", "appears 2 times"),
        ("{checkpoint = 'absent/*'}", "Nothing matches"),
        ("{recipe.steps = [1, 2]}", "needs a variant"),
        ("{" + ", ".join(f"a{n} = [1, 2]" for n in range(60)) + "}", "too many combinations"),
    ],
)
def test_a_mistake_in_a_grid_is_named_before_any_work(tmp_path, grid, message):
    (tmp_path / "s.toml").write_text(GRID.rpartition("grid =")[0] + f"grid = {grid}")
    with pytest.raises(UsageError, match=message):
        StudyRunner(read_study(tmp_path / "s.toml"), tmp_path / "out", Resources(Placement()), Reuse())
