"""What stored rollouts, the check before reuse and warm simulators cost."""

import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.libero_vs_vla_eval import cpu_seconds
from benchmarks.reporting import print_figure
from benchmarks.timing import seconds
from udvla_bench import Simulators, UsageError, evaluate, load_run


def rollouts_and_rechecking(folder: Path) -> None:
    """The nano model on 1000 tabletop chains. They are the shortest, so the shares are at their largest."""
    with Simulators("tabletop") as simulators:
        evaluate(simulators, "udvla", episodes=2, out=folder / "warm", progress=False)
        whole, again = (
            seconds(lambda: evaluate(simulators, "udvla", out=folder / "run", progress=False))
            for _ in range(2)
        )
    print_figure("Checking 1000 chains before reuse", 100 * again / whole, "% of the run", under=2)
    run = load_run(folder / "run")
    rollouts, started = [run.rollout(record) for record in run.records], time.perf_counter()
    with (folder / "copy").open("ab", buffering=0) as file:
        for rollout in rollouts:
            file.write(rollout.pack())
    print_figure(
        "Storing its rollouts", 100 * (time.perf_counter() - started) / whole, "% of the run", under=5
    )
    print_figure("Their size", (folder / "run/rollouts.bin").stat().st_size / 1e6, "MB", under=50)


def warm_libero(folder: Path) -> None:
    calls = []

    def act(observation):
        calls.append(cpu_seconds())
        return np.full((10, 7), 0.1)

    runs = []
    with Simulators("libero_goal", suite_options={"step_limits": 10}, workers=1) as simulators:
        for name in ("cold", "warm"):
            before = cpu_seconds()
            runs.append(evaluate(simulators, act, tasks=[0], episodes=1, out=folder / name, progress=False))
            bound = {"under": 1} if name == "warm" else {}
            print_figure(f"LIBERO's first action, {name}", calls[-1] - before, "CPU s", **bound)
    if not np.array_equal(*(run.rollout(run.records[0]).states for run in runs)):
        raise RuntimeError("The warm run differs.")


def main() -> None:
    with TemporaryDirectory() as first, TemporaryDirectory() as second:
        rollouts_and_rechecking(Path(first))
        try:
            warm_libero(Path(second))
        except UsageError as error:
            print(f"Warm LIBERO: skipped. {error}")


if __name__ == "__main__":
    main()
