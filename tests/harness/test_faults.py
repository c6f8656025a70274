import signal
import subprocess

import numpy as np
import psutil
import pytest

from tests.harness.plugins import HERE
from tests.harness.support import NOISY, PROGRAM, SPIED, cli, events, is_gone, lines, run, wait_until
from udvla_bench import IncompleteRun
from udvla_bench.running.backlog import FAILURES_IN_A_ROW
from udvla_bench.toolkit import check_actions


@pytest.fixture
def faults(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("faults")
    monkeypatch.setenv("FAULTS_DIR", str(folder))
    return folder


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ("segfault", "simulator: the process died: Segmentation fault"),
        ("hang", "simulator: no answer within 3 s"),
        ("simulator_error", "simulator: RuntimeError: the simulator broke"),
        ("nan", "policy: BadActions: the actions hold NaN"),
        ("misshapen", "policy: BadActions: the actions have shape (2, 6)"),
    ],
)
def test_a_fault_is_recorded_as_an_error_and_the_episode_retried(tmp_path, faults, fault, reason):
    (faults / fault).touch()
    assert run(tmp_path, episodes=1, simulator_timeout_s=3).complete
    failed, retried = lines(tmp_path)
    assert failed["error"].startswith(reason)
    assert (failed["score"], retried["status"]) == (None, "scored")


def test_a_retry_drops_what_is_left_of_the_failed_chunk_when_it_ends_a_subtask(tmp_path, faults):
    def action_log(name, **options):
        played = run(tmp_path / name, episode_ids=[2], suite_options=options)
        return played.records[0], played.rollout(played.records[0]).actions

    record, expected = action_log("undisturbed")
    # The first subtask of odd length ends on the first action of a chunk of two.
    place = next(place for place, steps in enumerate(record.subtask_steps[:-1]) if steps % 2)
    (faults / "once").touch()
    _, retried = action_log("retried", fail_once_at_step=sum(record.subtask_steps[: place + 1]))
    assert [line["status"] for line in lines(tmp_path / "retried")] == ["error", "scored"]
    np.testing.assert_array_equal(retried, expected)


@pytest.mark.parametrize(
    "actions", [None, "up", [], np.zeros((0, 7)), np.zeros((1, 2, 7)), [[1e39] * 7], [[0] * 7, [0] * 6]]
)
def test_malformed_actions_are_refused(actions):
    with pytest.raises(ValueError, match="the actions"):
        check_actions(actions, 7)


def test_an_episode_that_always_crashes_keeps_no_other_from_running(tmp_path):
    with pytest.raises(IncompleteRun, match="1 of 3 episodes have no score") as raised:
        run(tmp_path, episodes=3, retries=1, suite_options={"crash_on": 0})
    assert [record.status for record in raised.value.run.records] == ["error", "scored", "scored"]
    assert [line["episode"] for line in lines(tmp_path)] == [0, 1, 2, 0]
    assert run(tmp_path, episodes=3).complete, "a resume retries errors"


def test_a_leaking_worker_is_replaced(tmp_path):
    log = tmp_path / "log"
    run(tmp_path / "run", episodes=3, suite_options={"leak_gb": 0.15, "log": log})
    assert len(events(log, "built")) == 2


def test_a_policy_that_fails_on_everything_stops_the_run_early(tmp_path):
    done = cli("run", "--suite", "tabletop", "--policy", f"{HERE}:Broken", "--workers", 1, "--out", tmp_path)
    assert done.returncode == 3
    assert "no weights loaded" in done.stderr
    assert len(lines(tmp_path)) == FAILURES_IN_A_ROW
    assert "Traceback" in (tmp_path / "logs" / "errors.log").read_text()


def test_a_policy_that_hangs_stops_the_run(tmp_path):
    policy = f"{HERE}:Hung"
    done = cli("run", "--suite", "tabletop", "--policy", policy, "--policy-timeout", 1, "--out", tmp_path)
    assert done.returncode == 3
    assert "no answer within 1 s" in done.stderr


@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_stops_the_run_and_even_a_hung_worker(tmp_path, faults, sent):
    command = ["run", "--suite", SPIED, "--policy", NOISY, "--workers", "2", "--out", str(tmp_path)]
    parent = psutil.Popen([*PROGRAM, *command], stderr=subprocess.PIPE, text=True)
    try:
        wait_until(lambda: len(lines(tmp_path)) > 2)
        (faults / "hang").touch()
        wait_until(lambda: not (faults / "hang").exists())
        workers, finished = parent.children(recursive=True), lines(tmp_path)
        parent.send_signal(sent)
        _, stderr = parent.communicate(timeout=30)
    finally:
        if parent.poll() is None:
            parent.kill()
    assert len(workers) == 3, "two simulators and the policy"
    wait_until(lambda: all(map(is_gone, workers)), timeout_s=10)
    assert lines(tmp_path)[: len(finished)] == finished
    if sent != signal.SIGKILL:
        assert parent.returncode == 3
        assert "To resume, run the same command again:\n  udvla-bench run --suite" in stderr
        assert {line["status"] for line in lines(tmp_path)} == {"scored"}
