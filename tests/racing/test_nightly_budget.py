"""The nightly with a stand-in that sleeps.

All its episodes would take six times the budget, as the 8B's do.
"""

import shutil
import time

import pytest

from tests.harness.support import cli, lines
from tests.harness.toys import DOT
from tests.racing.walkers import WALKER, weights
from udvla_bench import load_run

BUDGET_S = 20
STUDY = f"""
workers = 2
suites = [
    {{name = '{DOT}', label = "one"}},
    {{name = '{DOT}', label = "two", options = {{tasks = 2}}, episodes = 500}},
]
policies = [{{label = "stand-in", policy = '{WALKER}', options = {{sleep_s = 0.06}}}}]
"""


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    """Its baseline is recorded over two nights, and is still incomplete."""
    folder = tmp_path_factory.mktemp("lab")
    (folder / "study.toml").write_text(STUDY)
    weights(folder, sound=0.9, retrained=0.901, damaged=0.2)
    counts = []
    for _ in range(2):
        words = ["--checkpoint", "sound", "--results", "baseline", "--budget", "10s"]
        assert cli("study", "study.toml", *words, cwd=folder).returncode == 3
        counts.append([len(load_run(run).scored) for run in sorted(folder.glob("baseline/*/*"))])
    assert len(counts[0]) == 2 and all(0 < first < second for first, second in zip(*counts, strict=True))
    return folder


def nightly(lab, checkpoint, out, budget_s=BUDGET_S, baseline="baseline"):
    words = ["--baseline", baseline, "--checkpoint", checkpoint, "--out", out, "--speed-tolerance", 100]
    started = time.monotonic()
    done = cli("nightly", "study.toml", *words, "--budget", f"{budget_s}s", cwd=lab)
    assert time.monotonic() - started < budget_s and (lab / out / "gate.xml").exists()
    return done


def played(lab, out):
    return {line["episode"] for line in lines(lab / out / "runs/stand-in/one-seed0")}


def test_identical_actions_need_few_episodes_and_other_ones_each_night(lab):
    for night in ("monday", "tuesday"):
        done = nightly(lab, "sound", night)
        assert done.returncode == 0 and done.stdout.count("Every action is identical") == 2
    assert len(played(lab, "monday")) == 30 and played(lab, "monday") != played(lab, "tuesday")


def test_other_sound_weights_pass_with_the_drop_that_would_have_shown(lab):
    done = nightly(lab, "retrained", "retrained-night", budget_s=12)
    assert done.returncode == 0 and "identical" not in done.stdout
    assert done.stdout.count("would have caught a drop") + done.stdout.count("Even a drop to zero") == 2


def test_damaged_weights_fail(lab):
    done = nightly(lab, "damaged", "damaged-night")
    assert done.returncode == 1 and done.stdout.count("more than noise") == 2


def test_a_policy_that_never_loads_or_a_missing_baseline_is_no_pass(lab, monkeypatch):
    shutil.copytree(lab / "baseline/stand-in/two-seed0", lab / "half/stand-in/two-seed0")
    monkeypatch.setenv("WALKER_LOAD_S", "600")
    done = nightly(lab, "sound", "hung-night", budget_s=6, baseline="half")
    assert done.returncode == 3 and "There is no baseline" in done.stdout and "The time was up" in done.stdout
