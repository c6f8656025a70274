import json
import subprocess
import sys
import time

import psutil

from tests.harness.plugins import HERE
from udvla_bench import evaluate, load_run

SPIED = f"{HERE}:Spied"
NOISY = f"{HERE}:NoisyExpert"
PROGRAM = [sys.executable, "-m", "udvla_bench"]


def run(out, policy=NOISY, suite=SPIED, **settings):
    return evaluate(suite, policy, **{"out": out, "workers": 1, "progress": False, **settings})


def cli(*words, **options):
    command = [*PROGRAM, *map(str, words)]
    return subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL, **options)


def results(folder):
    """What must be equal between two runs: everything but the timings."""
    fields = {
        "task",
        "episode",
        "repeat",
        "status",
        "score",
        "steps",
        "subtask_steps",
        "metrics",
        "policy_seed",
    }
    return [record.model_dump(include=fields) for record in load_run(folder).records]


def lines(folder):
    path = folder / "episodes.jsonl"
    return [json.loads(line) for line in path.read_bytes().split(b"\n")[:-1]] if path.exists() else []


def events(log, name):
    return [
        (value, pid) for event, value, pid in map(json.loads, log.read_text().splitlines()) if event == name
    ]


def wait_until(condition, timeout_s=120):
    deadline = time.monotonic() + timeout_s
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.01)


def is_gone(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
