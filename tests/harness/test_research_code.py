"""Policies as labs write them: with global state, signal handlers, helpers and tensors."""

import os
import random
import subprocess
import textwrap

import numpy as np
import pytest

from tests.harness.support import PROGRAM, cli, lines, results, run
from tests.harness.toys import DOT
from udvla_bench import IncompleteRun, UsageError
from udvla_bench.analysis.run_sets import RunSet

GO = "def act(observation):\n    return observation.state\n"
FILES = {
    "signal handler": f"import signal\nsignal.signal(signal.SIGUSR1, print)\n{GO}",
    "argparse": f"import argparse\nargparse.ArgumentParser().parse_args()\n{GO}",
    "chdir": f"import os\nos.chdir('/')\n{GO}",
    "event loop": """
        import asyncio
        def act(observation):
            return asyncio.run(asyncio.sleep(0, observation.state))
    """,
    "spawned helper": """
        import functools, multiprocessing
        def double(x):
            return 2 * x
        @functools.cache
        def pool():
            return multiprocessing.get_context("spawn").Pool(1)
        def act(observation):
            return pool().apply(double, [observation.state / 2])
    """,
    "dataclass": f"import dataclasses\n@dataclasses.dataclass\nclass Config:\n    gain: 'int' = 1\n{GO}",
}


def write_policy(folder, text):
    (folder / "lab_policy.py").write_text(textwrap.dedent(text))
    return f"{folder}/lab_policy.py:act"


@pytest.mark.parametrize("kind", FILES)
def test_what_python_can_run_runs(tmp_path, monkeypatch, kind):
    monkeypatch.chdir(tmp_path)
    assert run("run", write_policy(tmp_path, FILES[kind]), DOT, episodes=2).score == 100
    assert len(lines(tmp_path / "run")) == 2


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("import sys; sys.exit(0)", "failed to import: SystemExit"),
        ("import os; os._exit(0)", "exited with 0"),
        ("import ctypes; ctypes.PyDLL(None).sleep(600)", "no answer within 2 s"),
    ],
)
def test_leaving_or_hanging_while_loading_is_a_failure(tmp_path, text, message):
    with pytest.raises(UsageError, match=message):
        run(tmp_path / "run", write_policy(tmp_path, text), DOT, episodes=1, policy_timeout_s=2)


def test_tensors_of_any_kind_are_actions_and_the_callers_generators_stay(tmp_path):
    import torch

    def act(observation):
        random.random(), np.random.rand(), torch.rand(1)
        return [torch.tensor(observation.state, dtype=torch.bfloat16, requires_grad=True)]

    def draws(between):
        random.seed(1), np.random.seed(1), torch.manual_seed(1)
        between()
        return random.random(), np.random.rand(), float(torch.rand(1))

    assert draws(lambda: run(tmp_path, act, DOT, episodes=2)) == draws(lambda: None)
    assert [line["score"] for line in lines(tmp_path)] == [1, 1]


def test_a_function_with_a_global_queue_plays_one_episode_at_a_time(tmp_path):
    text = """
        queue = []
        def act(observation):
            if observation.step == 0:
                queue[:] = [observation.state / 10] * 12
            return queue.pop()
    """
    policy = write_policy(tmp_path, text)
    done = cli("run", "--suite", DOT, "--policy", policy, "--episodes", 30, "--workers", 4, cwd=tmp_path)
    assert "100.0 [" in done.stdout and "interleaves = True" in done.stderr


def test_a_retry_draws_no_new_outcome_and_is_marked(tmp_path):
    """The policy is lucky on a second try, and crashes late in the first."""
    tries = []

    def act(observation):
        tries.extend([observation.episode] if observation.step == 0 else [])
        is_retry = tries.count(observation.episode) > 1
        if observation.step == 11 and not is_retry:
            raise RuntimeError("out of memory")
        return observation.state if is_retry else -observation.state

    retried = run(tmp_path, act, DOT, episodes=3)
    assert retried.score == 0
    assert "3 of the scores came from retries after an error" in RunSet.of(retried).marks


def test_a_policy_may_alter_what_it_is_shown(tmp_path):
    def tidy(observation):
        return observation.state.copy()

    def in_place(observation):
        action = observation.state.copy()
        observation.state[:] = 9
        return action

    first, second = (run(tmp_path / act.__name__, act, DOT, episodes=3) for act in (tidy, in_place))
    assert results(first.folder) == results(second.folder) and first.steps.equals(second.steps)


@pytest.mark.parametrize("step", [1, 12])
def test_a_state_that_turns_nan_is_an_error_and_no_failure(tmp_path, step):
    with pytest.raises(IncompleteRun, match="NaN"):
        run(tmp_path, lambda _: np.zeros((12, 2)), DOT, episodes=1, retries=0, suite_options={"nan_at": step})


def test_a_policys_error_cannot_clear_the_screen_and_the_resume_command_pastes(tmp_path):
    (folder := tmp_path / "bob's lab").mkdir()
    text = """
        import os
        def act(observation):
            assert "FIXED" in os.environ, "\\x1b[2J"
            return observation.state
    """
    done = cli("run", "--suite", DOT, "--policy", write_policy(folder, text), "--episodes", 1, cwd=tmp_path)
    assert done.returncode == 3 and "\x1b" not in done.stderr
    pasted = done.stderr.splitlines()[-1].replace("udvla-bench", " ".join(PROGRAM), 1)
    assert subprocess.run(pasted, shell=True, cwd=tmp_path, env={**os.environ, "FIXED": ""}).returncode == 0
