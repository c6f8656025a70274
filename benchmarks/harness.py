"""What the harness itself costs: start-up, overhead, scaling, keeping a policy busy, and memory."""

import statistics
import sys
import tempfile
import time

import numpy as np
import psutil

from benchmarks import timing
from benchmarks.reporting import print_figure, print_ratio
from udvla_bench import (
    ActionSpace,
    Chunk,
    Needs,
    Options,
    Policy,
    Protocol,
    Simulator,
    Subtask,
    Suite,
    Task,
    View,
    evaluate,
)

CHUNK = np.zeros((10, 7), np.float32)


class Load(Options):
    side: int = 256
    steps: int = 1000
    chunk_seconds: float = 0


class Idle(Suite):
    """A simulator that does no work, so that only the harness is timed."""

    options_type = Load
    tasks = (Task(name="idle", id=0, group="idle", episodes=10**6),)

    @property
    def protocol(self):
        return Protocol(
            benchmark="idle",
            version=1,
            step_limits={"idle": self.options.steps},
            cameras=dict.fromkeys(("main", "wrist"), (self.options.side,) * 2),
            state=("x",),
            action=ActionSpace(convention="none", low=(-1,) * 7, high=(1,) * 7),
            control_hz=10,
        )

    def make_simulator(self, cameras, gpu=None):
        return IdleSimulator(cameras, self.options)


class IdleSimulator(Simulator):
    def __init__(self, cameras, load):
        rng, shape = np.random.default_rng(0), (load.side, load.side, 3)
        self.view = View(
            {name: rng.integers(256, size=shape, dtype=np.uint8) for name in cameras}, np.zeros(1)
        )
        self.seconds = load.chunk_seconds

    def reset(self, episode):
        pass

    def begin_subtask(self, index):
        return Subtask("idle", "do nothing")

    def step(self, action, observed):
        return False

    def observe(self):
        if self.seconds:
            time.sleep(self.seconds)
        return self.view


def run(suite, policy, **settings):
    """The wall time of the call, and the records."""
    with tempfile.TemporaryDirectory() as out:
        started = time.perf_counter()
        result = evaluate(suite, policy, out=out, progress=False, **settings)
        return time.perf_counter() - started, result.records


def help_time():
    times = [timing.seconds(timing.udvla_bench, "--help") for _ in range(5)]
    print_figure("udvla-bench --help", statistics.median(times), "s", under=0.5)


def overhead():
    _, records = run(Idle(Load()), lambda observation: CHUNK, episodes=40, workers=1)
    per_chunk_ms = 1000 * sum(each.seconds for each in records) / sum(each.chunks for each in records)
    print_figure("Overhead with two 256x256 frames", per_chunk_ms, "ms per chunk", under=1)


def second_worker():
    class Still(Policy):
        needs = Needs(cameras=("main", "wrist"))
        interleaves = True

        def act(self, observations):
            return [Chunk(CHUNK)]

    rates = {}
    for workers in (1, 2):
        seconds, records = run("tabletop", Still, episodes=300, workers=workers)
        rates[workers] = sum(each.steps for each in records) / seconds
    print_ratio(
        "Tabletop on 2 workers, start-up included",
        ours=rates[2],
        peer=rates[1],
        unit="steps/s",
        peer_name="1 worker",
        target=1.8,
    )


def steady_state(workers, simulator_seconds, policy_seconds):
    """Calls of the policy per second, and its busy share, from when all workers run until the first ends."""
    calls = []

    def sleeper(observation):
        started = time.perf_counter()
        time.sleep(policy_seconds)
        calls.append((started, time.perf_counter(), observation.episode, observation.step))
        return CHUNK

    sleeper.interleaves = True
    # Long enough for the last of the workers to start while the first still runs.
    chunks = int((5 + workers / 2) / simulator_seconds)
    run(
        Idle(Load(steps=10 * chunks, chunk_seconds=simulator_seconds)),
        sleeper,
        episodes=workers,
        workers=workers,
    )
    start = max(started for started, _, _, step in calls if step == 0)
    end = min({episode: ended for _, ended, episode, _ in calls}.values())
    inside = [ended - started for started, ended, _, _ in calls if start <= started and ended <= end]
    return len(inside) / (end - start), sum(inside) / (end - start)


def busy_shares():
    _, share = steady_state(2, simulator_seconds=0.05, policy_seconds=0.05)
    print_figure("Policy busy, 2 workers that take as long as it does", 100 * share, "%", at_least=90)
    rate, _ = steady_state(64, simulator_seconds=0.1, policy_seconds=0)
    print_figure("64 sleeping workers busy, 100 ms a chunk", 100 * rate * 0.1 / 64, "%", at_least=90)


def memory():
    episodes, samples, process = 100_000, {}, psutil.Process()

    def sampler(observation):
        if observation.episode in (episodes // 10, episodes - 1):
            samples[observation.episode] = sum(
                each.memory_info().rss for each in [process, *process.children()]
            )
        return CHUNK

    with tempfile.TemporaryDirectory() as out:
        evaluate(Idle(Load(side=8, steps=1)), sampler, episodes=episodes, workers=1, out=out, progress=False)
    growth_mb = (samples[episodes - 1] - samples[episodes // 10]) / 1e6
    print_figure("Memory growth from episode 10,000 to 100,000, all processes", growth_mb, "MB", under=5)


def main():
    measures = [help_time, overhead, second_worker, busy_shares, memory]
    for measure in measures:
        if measure.__name__ in (sys.argv[1:] or [measure.__name__]):
            measure()


if __name__ == "__main__":
    main()
