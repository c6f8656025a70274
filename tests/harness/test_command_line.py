import subprocess
import sys

import pytest

from tests.harness.plugins import HERE, Blind
from tests.harness.support import SPIED, cli, run
from udvla_bench import Needs, UsageError
from udvla_bench.toolkit import parse_assignments


def test_run_prints_the_table_and_nothing_else_on_stdout(tmp_path):
    done = cli("run", "--suite", SPIED, "--policy", f"{HERE}:Chatty", "--episodes", 2, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    (folder,) = (tmp_path / "runs").iterdir()
    assert "Avg. length" in done.stdout
    assert done.stdout.strip() == (folder / "report.md").read_text().strip()
    assert "chatter from the policy" in done.stderr
    assert "chatter from the simulator" in (folder / "logs" / "worker-0.log").read_text()


def test_bad_input_exits_with_2_and_one_line(tmp_path):
    done = cli("run", "--suite", "calvn", "--policy", "expert", cwd=tmp_path)
    assert (done.returncode, done.stdout) == (2, "")
    (message,) = done.stderr.splitlines()
    assert "Did you mean 'calvin'?" in message
    assert not list(tmp_path.iterdir())


class NeedsDepth(Blind):
    needs = Needs(cameras=("depth",))


class NeedsJoints(Blind):
    needs = Needs(action_convention="joint_angles")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"policy": "exprt"}, "Did you mean 'expert'"),
        ({"policy": "random", "policy_options": {"chunks": 2}}, "Did you mean 'chunk'"),
        ({"policy": "random", "policy_options": {"chunk": "many"}}, "chunk: Input should be a valid integer"),
        ({"policy": "random", "checkpoint": "x"}, "takes no checkpoint"),
        ({"policy": "replay"}, "actions: Field required"),
        ({"policy": "replay", "policy_options": {"actions": HERE}}, "Cannot replay .* numpy.savez"),
        ({"policy": "absent.py:act"}, "There is no file"),
        ({"policy": HERE}, "plugins.py:NAME"),
        ({"policy": f"{HERE}:NoisyExprt"}, "Did you mean 'NoisyExpert'"),
        ({"policy": f"{HERE}:not_a_policy"}, "is not a policy"),
        ({"policy": NeedsDepth}, "needs the camera depth"),
        ({"policy": NeedsJoints}, "gives joint_angles actions, but this suite takes tabletop_delta"),
        ({"suite_options": {"task": 2}}, "Did you mean 'tasks'"),
        ({"tasks": "chian"}, "Did you mean 'chain'"),
        ({"tasks": "4"}, "use --episode-ids"),
        ({"episodes": 10**12}, "has 1000 episodes"),
        ({"episodes": 0}, "episodes: Input should be greater than 0"),
        ({"episodes": 1, "episode_ids": "1,2"}, "not both"),
        ({"episode_ids": "1,x"}, "valid integer"),
        ({"workers": 10**6}, "workers"),
        ({"gpus": 99}, "more GPUs than"),
        ({"label": "caf\udce9"}, "label"),
        ({"split": "a\x1b[2J"}, "split: it must be one line"),
        ({"policy_timeout_s": float("nan")}, "policy_timeout_s"),
        ({"policy_wrappers": ["exectue,first=1"]}, "Did you mean 'execute'"),
        ({"policy_wrappers": ["execute,frist=1"]}, "Did you mean 'first'"),
        ({"suite_wrappers": [f"{HERE}:Blind"]}, "is not a suite wrapper"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(tmp_path, settings, message):
    with pytest.raises(UsageError, match=message):
        run(tmp_path / "run", **settings)
    assert not (tmp_path / "run").exists()


def test_assignments():
    assert parse_assignments(["url=ws://h/?a=b", "early-stop = no"]) == {
        "url": "ws://h/?a=b",
        "early_stop": "no",
    }
    for words in (["steps"], ["=1"], ["steps=1", "steps=2"]):
        with pytest.raises(UsageError):
            parse_assignments(words)


def test_help_lists_every_command_without_importing_anything_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "udvla_bench", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert not imported & {"torch", "numpy", "pydantic", "scipy", "pandas"}
    assert "Failed to import" not in done.stdout
    assert all(name in done.stdout for name in ("run", "report", "study", "serve", "train", "doctor"))


def test_list_names_the_plugins_and_their_options():
    listing = cli("list").stdout
    assert all(name in listing for name in ("calvin", "libero_90", "udvla-jacobi", "openpi"))
    assert "failed to import" not in listing
    assert "Actions in each chunk" in cli("list", "random").stdout


def test_doctor_builds_the_simulator_and_saves_its_frames(tmp_path):
    done = cli("doctor", "--suite", "tabletop", "--frames", tmp_path)
    assert (done.returncode, "tabletop: ready" in done.stdout) == (0, True)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["tabletop-main.png", "tabletop-wrist.png"]


def test_doctor_survives_a_simulator_that_crashes():
    done = cli("doctor", "--suite", SPIED, "-S", "crash_on=0")
    assert done.returncode == 2
    assert "NOT READY" in done.stdout
    assert "Segmentation fault" in done.stdout
