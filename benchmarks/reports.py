"""How long `udvla-bench report` takes over many runs, start-up included.

python -m benchmarks.reports [RUNS]    # 100 by default, then ten times as many
"""

import os
import random
import sys
import tempfile
from datetime import datetime, timezone
from pathlib import Path

from benchmarks.reporting import print_figure
from benchmarks.timing import seconds, udvla_bench
from udvla_bench import load_suite
from udvla_bench.records.schema import (
    EPISODES_FILE,
    HEADER_FILE,
    EpisodeRecord,
    Plan,
    PolicyRecord,
    RunHeader,
    SuiteRecord,
)

CHAINS = 1000
REPEATS = 2
SUBTASKS = [f"subtask_{number}" for number in range(34)]


def write_runs(folder: Path, count: int, repeats: int = REPEATS, seed: int = 0) -> None:
    """Runs of CALVIN with every field that UD-VLA fills. They share one file of episodes."""
    suite, rng = load_suite("calvin"), random.Random(seed)
    folder.mkdir(exist_ok=True)
    episodes = folder / "shared.jsonl"
    with episodes.open("w") as file:
        for index in range(CHAINS * repeats):
            score = rng.choices(range(6), (1, 2, 3, 3, 6, 85))[0]
            subtasks = tuple(rng.sample(SUBTASKS, min(score + 1, 5)))
            record = EpisodeRecord(
                task="chain",
                episode=index // repeats,
                repeat=index % repeats,
                status="scored",
                score=score,
                steps=400,
                policy_seed=rng.getrandbits(32),
                subtasks=subtasks,
                subtask_steps=(80,) * len(subtasks),
                chunks=40,
                decode={
                    "tokens": 32680,
                    "forward_passes": 2880,
                    "decode_seconds": rng.random(),
                    "malformed": 0,
                },
                policy_seconds=rng.random(),
                latency_seconds=rng.random(),
                seconds=rng.random(),
            )
            print(record.model_dump_json(exclude_none=True), file=file)
    for number in range(count):
        header = RunHeader(
            identity=str(number),
            label=f"checkpoint {number}",
            created=datetime.now(timezone.utc),
            suite=SuiteRecord(name="calvin", protocol=suite.protocol, tasks=tuple(suite.tasks)),
            policy=PolicyRecord(name="udvla", training_split="ABCD->D"),
            plan=Plan(episodes={"chain": tuple(range(CHAINS))}, repeats=repeats),
        )
        (run := folder / str(number)).mkdir()
        (run / HEADER_FILE).write_text(header.model_dump_json())
        os.link(episodes, run / EPISODES_FILE)


def time_report(count: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        write_runs(Path(folder), count)
        return seconds(udvla_bench, "report", folder)


def main(count: int = 100) -> None:
    usual = time_report(count)
    usage = os.times()
    print_figure(f"report over {count} runs of {CHAINS * REPEATS} episodes", usual, "s", under=5)
    print_figure("its processor time", usage.children_user + usage.children_system, "s")
    print_figure("report over ten times as many", time_report(10 * count) / usual, "times as long", under=10)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
