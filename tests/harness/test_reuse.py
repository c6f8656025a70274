"""A stored score is reused only for the same policy and suite, and nothing stored is lost unasked."""

import itertools
import json
import random

import pytest

from tests.harness.support import cli, lines, run
from tests.harness.toys import DOT
from udvla_bench import IncompleteRun, Simulators, UsageError, evaluate, load_run
from udvla_bench.analysis.run_sets import RunSet

POLICY = """
import json, os, pathlib
import helper

HERE = pathlib.Path(__file__).parent
GAIN = json.loads((HERE / "weights.json").read_text())

def act(observation):
    if (HERE / "interrupt").exists() and observation.episode == int((HERE / "interrupt").read_text()):
        raise KeyboardInterrupt
    return observation.state.clip(-0.1, 0.1) * GAIN * helper.SCALE * float(os.environ.get("DOT_GAIN", 1))
"""


class Lab:
    """A policy whose actions hang on its code, a neighbour, a file that it opens and a variable."""

    def __init__(self, folder):
        self.folder, self.policy = folder, f"{folder}/policy.py:act"
        self.write("policy.py", POLICY)
        self.write("helper.py", "SCALE = 1")
        self.write("weights.json", "1")

    def write(self, name, text):
        (self.folder / name).write_text(text)

    def run(self, **settings):
        return run(
            **{"out": self.folder / "run", "policy": self.policy, "suite": DOT, "episodes": 6} | settings
        )


@pytest.fixture
def lab(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    return Lab(tmp_path)


@pytest.mark.parametrize(
    ("change", "named"),
    [("weights.json", "other actions"), ("DOT_GAIN", "other actions"), ("DOT_GRIP", "state differs")],
)
def test_a_change_that_no_hash_sees_is_caught_by_playing_again(lab, monkeypatch, change, named):
    lab.run()
    if change.isupper():
        monkeypatch.setenv(change, "0.3")
    else:
        lab.write(change, "0.3")
    with pytest.raises(UsageError, match=named):
        lab.run(episodes=8)
    assert len(lines(lab.folder / "run")) == 6


def test_a_model_in_memory_is_checked_too(tmp_path):
    model = {"gain": 1}

    def act(observation):
        return observation.state * model["gain"]

    run(tmp_path, act, DOT, episodes=4)
    model["gain"] = -1
    with pytest.raises(UsageError, match="other actions"):
        run(tmp_path, act, DOT, episodes=4)


def test_a_policy_that_samples_by_itself_is_reused_only_on_request(tmp_path):
    noise = random.Random(0)

    def act(observation):
        return observation.state + noise.gauss(0, 0.01)

    run(tmp_path, act, DOT, episodes=4)
    with pytest.raises(UsageError, match="--resume-anyway"):
        run(tmp_path, act, DOT, episodes=5)
    continued = run(tmp_path, act, DOT, episodes=5, resume_anyway=True)
    assert "continued after a change in the actions" in RunSet.of(continued).marks


def test_comments_and_unrelated_files_do_not_strand_a_run(lab):
    lab.run()
    lab.write("policy.py", f'"""Now documented."""\n{POLICY}\n# and commented\n')
    lab.write("notebook.py", "print(1)")
    assert lab.run(episodes=7).header.amendments == ()


def test_fresh_keeps_the_old_run_and_replace_deletes_it_only_once_the_new_one_is_complete(lab):
    old, folder = lines(lab.run().folder), lab.folder / "run"
    lab.run(fresh=True)
    (kept,) = folder.glob("superseded/*")
    assert lines(kept) == old
    lab.write("weights.json", "NaN")
    with pytest.raises(IncompleteRun):
        lab.run(replace=True, retries=0)
    assert [load_run(path).complete for path in folder.glob("superseded/*")] == [True, True]
    lab.write("weights.json", "0.5")
    lab.run(replace=True)
    assert kept.exists() and not list(folder.glob("superseded/replaced-*"))


def test_fewer_episodes_are_reported_alone_and_a_mistaken_plan_is_undone(lab):
    lab.run()
    assert [record.episode for record in lab.run(episodes=None, episode_ids="1,4").records] == [1, 4]
    lab.write("interrupt", "8")
    with pytest.raises(KeyboardInterrupt):
        lab.run(episodes=1000)
    assert cli("amend", lab.folder / "run", "--finished-only").returncode == 0
    restored = load_run(lab.folder / "run")
    assert (restored.complete, len(restored.records)) == (True, 6)


@pytest.mark.parametrize(
    "command",
    [
        ["run", "--suite", "tabletop", "--policy", "random", "--episodes", 1, "--replace"],
        ["speed", "--suite", "tabletop", "--policy", "random"],
        ["collect", "--suite", "tabletop", "--episodes", 1, "--replace"],
        ["study", "study.toml", "--replace"],
        ["leaderboard"],
    ],
    ids=lambda command: command[0],
)
def test_no_command_writes_into_a_folder_of_other_things(tmp_path, command):
    (tmp_path / "study.toml").write_text(
        "suites = ['tabletop']\npolicies = [{label = 'a', policy = 'random'}]"
    )
    (tmp_path / "mine/logs").mkdir(parents=True)
    (tmp_path / "mine/run.json").write_text(json.dumps({"mine": True}))
    done = cli(*command, "--out", "mine", cwd=tmp_path)
    assert done.returncode == 2 and "holds other things" in done.stderr
    assert sorted(path.name for path in (tmp_path / "mine").iterdir()) == ["logs", "run.json"]


@pytest.mark.parametrize("seed", range(3))
def test_whatever_happens_a_reported_score_is_a_fresh_runs(lab, seed):
    rng, numbers, endings = random.Random(seed), itertools.count(), set()
    edits = [
        lambda: lab.write("weights.json", rng.choice(["1", "0.5", "-1"])),
        lambda: lab.write("helper.py", f"SCALE = {rng.choice(['1', '0.7'])}"),
        lambda: lab.write("policy.py", f"{POLICY}# {rng.random()}"),
        lambda: None,
    ]

    def outcomes(simulators, **settings):
        played = evaluate(simulators, lab.policy, progress=False, runs_dir=lab.folder / "runs", **settings)
        return [(record.episode, record.score, record.steps) for record in played.records]

    with Simulators(DOT, workers=1) as simulators:
        for _ in range(14):
            rng.choice(edits)()
            episodes, out = rng.randint(2, 9), rng.choice([None, lab.folder / "named", lab.folder / "named"])
            if rng.random() < 0.3:
                lab.write("interrupt", str(rng.randrange(episodes)))
            try:
                reported = outcomes(simulators, episodes=episodes, out=out, replace=rng.random() < 0.2)
            except (UsageError, KeyboardInterrupt) as ending:
                endings.add(type(ending).__name__)
                continue
            finally:
                (lab.folder / "interrupt").unlink(missing_ok=True)
            endings.add("reported")
            assert reported == outcomes(simulators, episodes=episodes, out=lab.folder / f"new{next(numbers)}")
    assert "reported" in endings and len(endings) > 1
