"""Each command and interface at a usual size and at ten times that. Commands include their start-up.

Where LeRobot is installed, `export` is timed in place of the other commands.
"""

import importlib.util
import random
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np

from benchmarks.reports import write_runs
from benchmarks.timing import seconds, udvla_bench
from udvla_bench import load_run

SWEEP = """
suites = [{{ name = "tabletop", episodes = {episodes} }}]
policies = [{{ label = "Steps", grid = {{ steps = [1, 2] }} }}]
"""


def step_gymnasium(steps: int) -> None:
    with gymnasium.make("udvla_bench.gym:tabletop", cameras=["wrist"]) as env:
        env.reset(seed=0)
        for _ in range(steps):
            if any(env.step(np.zeros(7, np.float32))[2:4]):
                env.reset()


def jobs(folder: Path, scale: int) -> dict[str, Callable[[], object]]:
    """By what each does at scale 1."""
    write_runs(folder / "old", 1, repeats=scale, seed=0)
    write_runs(folder / "new", 1, repeats=scale, seed=1)
    write_runs(folder / "many", 10 * scale, repeats=1)
    rng = random.Random(0)
    trials = (f"task {row % 40},{row // 40},{rng.getrandbits(1)}\n" for row in range(2000 * scale))
    (folder / "trials.csv").write_text("task,trial,success\n" + "".join(trials))
    (folder / "sweep.toml").write_text(SWEEP.format(episodes=20 * scale))
    lines = {
        "run, 50 nano chains": f"run --suite tabletop --policy udvla --episodes {50 * scale} --out run",
        "run, resuming when done": f"run --suite tabletop --policy udvla --episodes {50 * scale} --out run",
        "collect, 50 chains": f"collect --suite tabletop --cameras wrist --episodes {50 * scale} --out data",
        "speed, 20 calls": f"speed --suite tabletop --policy udvla --calls {20 * scale}",
        "report, 1000 chains": "report new",
        "report with plots": "report new --plots plots",
        "compare, 1000 chains": "compare old/0 new/0",
        "gate, 1000 chains": "gate new/0 --baseline old/0",
        "leaderboard, 10 runs": "leaderboard many --out site",
        "report for a paper": "report new --published UD-VLA,MDT --out paper.tex",
        "verify, 50 chains": "verify run",
        "film, 2 chains": f"film run --episode-ids {','.join(map(str, range(2 * scale)))}",
        "amend, 50 chains": "amend run --label other",
        "check, 64 moments": f"check --suite tabletop --policy udvla --moments {64 * scale}",
        "race to the end, 20 chains": "race --suite tabletop --policy random,chunk=2 --policy random,chunk=4 "
        f"--episodes {20 * scale} --out race",
        "study, a sweep of 2 x 20 chains": "study sweep.toml --results baseline",
        "nightly, that study": "nightly sweep.toml --baseline baseline --out tonight --speed-tolerance 9",
        "import, 2000 trials": "import trials.csv --benchmark robot --out imported",
    }
    if importlib.util.find_spec("lerobot"):
        lines = {
            "collect, 2 chains": f"collect --suite tabletop --noise 0 --episodes {2 * scale} --out data",
            "export, 2 chains": "export data --out exported",
        }
    return {title: partial(udvla_bench, *line.split(), cwd=folder) for title, line in lines.items()} | {
        "load_run as a frame, 1000 chains": lambda: load_run(folder / "new/0").episodes,
        "Gymnasium, 1000 tabletop steps": partial(step_gymnasium, 1000 * scale),
    }


def main() -> None:
    with tempfile.TemporaryDirectory() as usual, tempfile.TemporaryDirectory() as large:
        small_jobs, large_jobs = jobs(Path(usual), 1), jobs(Path(large), 10)
        for title, job in small_jobs.items():
            print(f"{title}: {seconds(job):.2f} s; ten times that: {seconds(large_jobs[title]):.2f} s")


if __name__ == "__main__":
    main()
