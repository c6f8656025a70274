"""The runs of one setting under several seeds, as one row of a table or one series of a plot."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from udvla_bench.analysis.intervals import Floats
from udvla_bench.analysis.results import Estimate, TaskResults, estimate, task_weights
from udvla_bench.analysis.run_sets import RunSet, distinctly_labelled
from udvla_bench.core.hashing import fingerprint


@dataclass(frozen=True)
class Seeds:
    """One run set, or several complete ones on the same episodes that differ in their seed."""

    label: str
    members: tuple[RunSet, ...]

    @classmethod
    def of(cls, run_set: RunSet) -> "Seeds":
        return cls(run_set.label, (run_set,))

    @property
    def first(self) -> RunSet:
        return self.members[0]

    @cached_property
    def marks(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(mark for member in self.members for mark in member.marks))

    def estimate(self, values: Callable[[TaskResults], Floats], group: str | None = None) -> Estimate:
        """As `results.estimate`, over all tasks or one group's. Other weights widen the interval."""
        tasks = [member.groups[group] if group else member.tasks for member in self.members]
        if len(tasks) == 1 or any(np.isnan(values(task)).any() for own in tasks for task in own):
            return estimate(tasks[0], values)
        from udvla_bench.analysis.training_seeds import seeded_mean  # It loads scipy.

        by_weights = defaultdict(list)
        for member, own in zip(self.members, tasks, strict=True):
            by_weights[tuple(run.header.policy.fingerprint for run in member.runs)].append(own)
        scores = [
            np.array(
                [np.hstack([values(own[index]) for own in alike]).mean(-1) for alike in by_weights.values()]
            )
            for index in range(len(tasks[0]))
        ]
        return Estimate(*map(float, seeded_mean(scores, task_weights(task.task for task in tasks[0]))))

    def score(self, group: str | None = None) -> Estimate:
        return self.estimate(lambda task: task.scores / self.first.scale.chain_length, group)

    def position_rates(self) -> list[Estimate]:
        def reaching(position: int) -> Estimate:
            return self.estimate(lambda task: task.reaching(position).scores)

        return [reaching(position) for position in range(1, self.first.scale.chain_length + 1)]


def pool_seeds(run_sets: Sequence[RunSet]) -> list[Seeds]:
    """Run sets of one protocol and split. Those that were asked for alike but for `--seed` become one."""
    families = defaultdict(list)
    for run_set in run_sets:
        families[_setting(run_set)].append(run_set)
    pools: list[tuple[RunSet, ...]] = []
    for family in families.values():
        differ = len({run_set.runs[0].header.seed for run_set in family}) == len(family)
        pools += [tuple(family)] if differ else [(run_set,) for run_set in family]
    named = distinctly_labelled([replace(pool[0], label=pool[0].runs[0].header.label) for pool in pools])
    return [Seeds(first.label, pool) for first, pool in zip(named, pools, strict=True)]


def _setting(run_set: RunSet) -> str:
    header, plans = run_set.runs[0].header, [(task.task.name, task.episodes) for task in run_set.tasks]
    policy = header.policy.model_dump(
        mode="json", include={"name", "options", "wrappers", "origin", "caveats"}
    )
    alone = None if run_set.complete else str(run_set.runs[0].folder)
    return fingerprint(header.label, policy, header.suite.caveats, plans, alone)
