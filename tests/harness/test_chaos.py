"""Faults at seeded random moments. `make soak` sets CHAOS_FAULTS to 200."""

import contextlib
import itertools
import os
import random
import resource
import subprocess
import time
from collections import Counter

import psutil

from tests.harness.support import NOISY, PROGRAM, SPIED, is_gone, lines, results, run, wait_until

EPISODES = 150
CLAIMED = ["segfault", "hang", "simulator_error", "policy_error", "nan", "misshapen"]
FAULTS = [*CLAIMED, "kill_parent", "kill_worker", "terminate", "full_disk"]


class Victim:
    """A run that is started again whenever it has stopped."""

    def __init__(self, out, faults):
        self.out, self.faults, self.process = out, faults, None

    def keep_running(self):
        """Returns False once the run has completed."""
        if self.process and (code := self.process.poll()) in (None, 0):
            return code is None
        assert self.process is None or code in (3, -9), self.process.stderr.read()
        options = ["--episodes", EPISODES, "--workers", 2, "--simulator-timeout", 2, "--out", self.out]
        self.process = psutil.Popen(
            [*PROGRAM, "run", "--suite", SPIED, "--policy", NOISY, *map(str, options)],
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            env={**os.environ, "FAULTS_DIR": str(self.faults)},
        )
        return True

    def strike(self, fault, rng):
        """Returns whether the fault landed before the run completed."""
        written = len(lines(self.out))
        wait_until(lambda: not self.keep_running() or len(lines(self.out)) > written)
        time.sleep(rng.uniform(0, 0.1))
        if not self.keep_running():
            return False
        with contextlib.suppress(psutil.NoSuchProcess):
            if fault in CLAIMED:
                return self._offer(self.faults / fault)
            if workers := self.process.children():
                self._hit(fault, workers, rng)
                return True
        return False

    def _offer(self, request):
        request.touch()
        wait_until(lambda: not request.exists() or not self.keep_running())
        landed = not request.exists()
        request.unlink(missing_ok=True)
        return landed

    def _hit(self, fault, workers, rng):
        if fault == "kill_worker":
            workers[rng.randrange(2) % len(workers)].kill()
            return
        if fault == "full_disk":
            # Like a full disk, a size limit lets part of a line through and then fails the write.
            room = (self.out / "episodes.jsonl").stat().st_size + rng.randrange(1, 300)
            self.process.rlimit(resource.RLIMIT_FSIZE, (room, room))
        else:
            (self.process.kill if fault == "kill_parent" else self.process.terminate)()
        self.process.wait(timeout=60)
        wait_until(lambda: all(map(is_gone, workers)), timeout_s=10)


def test_after_any_faults_and_resumes_the_results_are_those_of_an_undisturbed_run(tmp_path):
    expected = results(run(tmp_path / "undisturbed", episodes=EPISODES, workers=2).folder)
    assert len({result["score"] for result in expected}) > 2
    rng = random.Random(7)
    planned = list(
        itertools.islice(itertools.cycle(FAULTS), int(os.environ.get("CHAOS_FAULTS", len(FAULTS))))
    )
    rng.shuffle(planned)
    print(Counter(planned))
    (tmp_path / "faults").mkdir()
    for number in itertools.count():
        victim = Victim(tmp_path / f"run-{number}", tmp_path / "faults")
        while planned and victim.keep_running():
            if victim.strike(planned[-1], rng):
                planned.pop()
        wait_until(lambda: not victim.keep_running(), timeout_s=300)  # noqa: B023
        assert results(victim.out) == expected
        assert sum(line["status"] == "scored" for line in lines(victim.out)) == EPISODES
        if not planned:
            break
