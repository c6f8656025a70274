"""Settings that were each trained under several seeds, compared on the episodes that all of them played."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from udvla_bench.analysis.intervals import Floats
from udvla_bench.analysis.pairing import shared_episodes
from udvla_bench.analysis.protocols import require_one_protocol
from udvla_bench.analysis.results import Estimate, TaskResults, mean_bounds, task_weights
from udvla_bench.analysis.run import Run
from udvla_bench.analysis.run_sets import RunSet
from udvla_bench.analysis.training_seeds import seeded_difference, seeded_mean
from udvla_bench.core.errors import UsageError


@dataclass(frozen=True)
class Setting:
    run_sets: list[RunSet]
    checkpoints: list[str]
    scores: list[Floats]
    """For each task, (checkpoints, episodes), as shares of the full score."""
    weights: list[float]

    @property
    def complete(self) -> bool:
        return all(run_set.complete for run_set in self.run_sets)

    @property
    def split(self) -> str | None:
        return self.run_sets[0].split

    @property
    def episode_count(self) -> int:
        return sum(task.shape[-1] for task in self.scores)

    def mean(self) -> Estimate:
        if not self.complete:
            return Estimate(None, *mean_bounds(self.scores, self.weights))
        return Estimate(*map(float, seeded_mean(self.scores, self.weights)))

    def gain_over(self, reference: "Setting") -> Estimate | None:
        """None unless both are complete and of one training split."""
        if not (self.complete and reference.complete and self.split == reference.split):
            return None
        same = reference.checkpoints == self.checkpoints
        return Estimate(
            *map(float, seeded_difference(reference.scores, self.scores, self.weights, same_weights=same))
        )


def gather_settings(runs_by_name: Mapping[str, Sequence[Run]]) -> dict[str, Setting]:
    by_name = {name: [RunSet.of(run) for run in runs] for name, runs in runs_by_name.items()}
    run_sets = [run_set for named in by_name.values() for run_set in named]
    if not run_sets:
        return {}
    require_one_protocol([run_set.runs[0] for run_set in run_sets])
    shared = shared_episodes([run_set.tasks for run_set in run_sets])
    if not shared[0]:
        raise UsageError("The runs of an ablation have no episode in common. Run all on the same episodes.")
    cut = iter(shared)
    return {name: _setting(name, named, [next(cut) for _ in named]) for name, named in by_name.items()}


def _setting(name: str, run_sets: list[RunSet], tasks: list[list[TaskResults]]) -> Setting:
    if len({run_set.split for run_set in run_sets}) > 1:
        raise UsageError(f"The runs of '{name}' have different training splits. Give each its own study.")
    # Runs of the same weights under other policy seeds are repeats, and say nothing of training.
    by_checkpoint = defaultdict(list)
    for run_set, results in zip(run_sets, tasks, strict=True):
        run = run_set.runs[0]
        by_checkpoint[run.header.policy.fingerprint or str(run.folder)].append(results)
    checkpoints = sorted(by_checkpoint)
    scores = [
        np.array([np.hstack([run[index].scores for run in by_checkpoint[c]]).mean(-1) for c in checkpoints])
        / run_sets[0].protocol.chain_length
        for index in range(len(tasks[0]))
    ]
    return Setting(run_sets, checkpoints, scores, task_weights(task.task for task in tasks[0]))
