import json
import subprocess

import pytest

from tests.harness.support import PROGRAM, cli, lines, run, wait_until
from tests.harness.toys import DOT
from tests.racing.walkers import WALKER, weights
from udvla_bench import UsageError, load_run, race, render_report
from udvla_bench.studies.racing.contestants import gather_contestants


def walk(folder, out="race", **settings):
    settings = {"workers": 1, "progress": False, "episodes": 300} | settings
    return race(DOT, WALKER, checkpoints=folder / "weights/*", out=folder / out, **settings)


def judged(record):
    return record.verdict, [(each.label, each.judged, each.mean) for each in record.contestants]


def test_a_duel_stops_early_and_leaves_runs_that_can_be_completed(tmp_path):
    _, bad = weights(tmp_path / "weights", good=0.9, bad=0.4)
    record = walk(tmp_path)
    winner, loser = record.contestants
    assert record.winner == winner.label == loser.dropped_by == "walkers.py:Walker (good)"
    assert record.saved > 400 and loser.gap_to_leader.high < 0
    folder = tmp_path / "race" / loser.folder
    stopped = load_run(folder)
    assert stopped.score is None and "stopped early" in render_report([stopped])
    whole = run(folder, WALKER, DOT, checkpoint=bad, episodes=300)
    assert len(lines(folder)) == 300 and "stopped early" not in render_report([whole])
    assert judged(walk(tmp_path)) == judged(record)
    assert (tmp_path / "race/race.png").read_bytes()[1:4] == b"PNG"


def test_a_killed_race_resumes_to_the_same_verdict(tmp_path):
    paths = weights(tmp_path / "weights", a=0.4, b=0.75, c=0.85)
    words = [
        "race",
        "--suite",
        DOT,
        "--policy",
        WALKER,
        "--checkpoint",
        *paths,
        "--episodes",
        300,
        "--workers",
        2,
    ]
    words += ["-P", "sleep_s=0.005", "--out", tmp_path / "killed"]
    with subprocess.Popen([*PROGRAM, *map(str, words)]) as process:
        wait_until(lambda: any(len(lines(folder)) > 25 for folder in tmp_path.glob("killed/*c*/")))
        process.kill()
    assert not (tmp_path / "killed/race.json").exists()
    done, undisturbed = cli(*words), walk(tmp_path)
    assert done.returncode == 0 and "Full runs would rank walkers.py:Walker (c) first" in done.stdout
    stored = json.loads((tmp_path / "killed/race.json").read_text())
    assert (stored["winner"], stored["verdict"]) == (undisturbed.winner, undisturbed.verdict)


def test_models_that_do_not_fit_together_take_turns(tmp_path, monkeypatch, capsys):
    weights(tmp_path / "weights", a=0.6, b=0.8)
    together = walk(tmp_path, "together")
    monkeypatch.setenv("WALKER_MEMORY", str(tmp_path / "gpu"))
    assert judged(walk(tmp_path, "turns", progress=True)) == judged(together)
    assert "take turns" in capsys.readouterr().err


def test_equal_policies_have_no_winner_and_a_margin_stops_them_early(tmp_path):
    weights(tmp_path / "weights", a=0.8, b=0.8)
    close, whole = walk(tmp_path, margin=10), walk(tmp_path)
    assert (close.ending, close.winner, whole.ending, whole.winner) == ("margin", None, "exhausted", None)
    assert close.saved > 300 and whole.saved == 0


def test_a_budget_ends_the_race_with_the_interval_reached(tmp_path):
    weights(tmp_path / "weights", a=0.8, b=0.81)
    record = walk(tmp_path, budget="6s", block=5, policy_options={"sleep_s": 0.05})
    gap = record.contestants[1].gap_to_leader
    assert (record.ending, record.winner) == ("budget", None) and gap.low < 0 < gap.high


def test_errors_stop_the_race_and_never_count_as_losses(tmp_path):
    weights(tmp_path / "weights", erring=1.5, sound=0.1)
    record = walk(tmp_path, retries=0)
    assert (record.ending, record.winner) == ("incomplete", None) and "the policy broke" in record.verdict


def test_contestants_come_from_patterns_options_and_labels(tmp_path):
    def labels(policies, *checkpoints):
        return [each.label for each in gather_contestants(policies, checkpoints, {}, ())]

    weights(tmp_path / "x", **{"step-1000": 1, "step-200": 1})
    weights(tmp_path / "y", **{"step-200": 1})
    assert labels(["udvla", "random"], tmp_path / "x/*") == [
        "udvla (step-200)",
        "udvla (step-1000)",
        "random",
    ]
    assert labels({"mine": "udvla"}, tmp_path / "*/step-200") == ["mine (x/step-200)", "mine (y/step-200)"]
    assert labels(["udvla,steps=4", "udvla"]) == ["udvla,steps=4", "udvla"]


@pytest.mark.parametrize(
    ("policies", "settings", "message"),
    [
        (["random"], {}, "2 to 64 contestants"),
        (["random", "random"], {}, "Name each once"),
        (["random", "random,chunks=2"], {}, "Did you mean 'chunk'"),
        (["udvla"], {"checkpoints": "absent/*"}, "Nothing matches absent"),
        (["random", "expert"], {"checkpoints": "weights"}, "None of the policies takes a checkpoint"),
        (["random", "expert"], {"budget": "6"}, "with its unit"),
        (["random", "expert"], {"margin": 7}, "runs to 5"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(tmp_path, policies, settings, message):
    with pytest.raises(UsageError, match=message):
        race("tabletop", policies, out=tmp_path / "race", **settings)
    assert not (tmp_path / "race").exists()
