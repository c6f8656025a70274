"""A run with its score, and finding the runs that a command names."""

import os
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

from udvla_bench.analysis.results import Estimate, Results, gather_results, mean_score, position_rates
from udvla_bench.analysis.scale import Scale
from udvla_bench.core.errors import UsageError
from udvla_bench.records.folders import SUPERSEDED_FOLDER
from udvla_bench.records.run import RunRecord, read_header
from udvla_bench.records.schema import EPISODES_FILE, HEADER_FILE, RunHeader
from udvla_bench.records.timing import Timing


class Run(RunRecord):
    """A run folder. Its episodes are read on first use."""

    @cached_property
    def results(self) -> Results:
        return gather_results(self)

    @property
    def scale(self) -> Scale:
        return Scale(self.header.suite.protocol.chain_length)

    @property
    def score(self) -> float | None:
        """The headline: the average chain length, or else the success rate in percent. None if incomplete."""
        return None if self._estimate.mean is None else self._estimate.mean * self.scale.full

    @property
    def interval(self) -> tuple[float, float]:
        """The score's 95% interval or, if the run is incomplete, its bounds."""
        return self._estimate.low * self.scale.full, self._estimate.high * self.scale.full

    def summary(self) -> dict[str, float]:
        """Flat figures for a logger. Rates are in percent, and those that are not yet known are left out."""
        results, length = self.results, self.scale.chain_length
        if self.scale.chained:
            rates = {
                f"in_a_row/{n}": rate for n, rate in enumerate(position_rates(results.tasks, length), start=1)
            }
        else:
            rates = {f"task/{task.task.name}": mean_score([task], 1) for task in results.tasks}
        return {
            **({} if self.score is None else {"score": self.score}),
            "score_low": self.interval[0],
            "score_high": self.interval[1],
            "episodes": results.planned - results.unscored,
            "unscored": results.unscored,
            **{name: 100 * rate.mean for name, rate in rates.items() if rate.mean is not None},
        }

    @cached_property
    def _estimate(self) -> Estimate:
        return mean_score(self.results.tasks, self.scale.chain_length)


def load_run(folder: str | Path) -> Run | Timing:
    """Open a folder that `run` wrote, or as a `Timing` one that `speed` wrote.

    Raises `UsageError`, naming the file and line, if it is damaged or too new.
    """
    path = Path(folder).expanduser()
    header = read_header(path)
    return Run(path, header) if isinstance(header, RunHeader) else Timing(path, header)


def open_run(folder: Path) -> Run:
    return require_episodes(load_run(folder))


def require_episodes(run: Run | Timing) -> Run:
    if isinstance(run, Timing):
        raise UsageError(f"{run.folder} has no episodes. Name a folder that `run` wrote, not `speed`.")
    return run


def find_runs(paths: Iterable[Path]) -> list[Run | Timing]:
    """The run or timing in each folder or, where it is neither, every one below it that is not superseded."""
    return [load_run(folder) for path in paths for folder in _run_folders(path)]


def _run_folders(path: Path) -> list[Path]:
    found, visited = [], set()
    for name, subfolders, files in os.walk(path, followlinks=True):
        folder = Path(name)
        if (real := folder.resolve()) in visited:
            subfolders.clear()
            continue
        visited.add(real)
        # Episodes without a header are a damaged run, which must be named and not passed over.
        if HEADER_FILE in files or (EPISODES_FILE in files and (folder / EPISODES_FILE).stat().st_size):
            found.append(folder)
            subfolders.clear()
        subfolders[:] = sorted(
            child for child in subfolders if not child.startswith(".") and child != SUPERSEDED_FOLDER
        )
    if not found:
        problem = (
            "holds no run" if path.is_dir() else "is not a folder" if path.exists() else "does not exist"
        )
        raise UsageError(f"{path} {problem}. Name a folder that `run` wrote, or one above it.")
    return found
