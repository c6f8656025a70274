"""Runs as the rows of tables: what joins into one row, and what marks a row."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from udvla_bench.analysis.protocols import differing_fields, protocol_fields
from udvla_bench.analysis.results import Estimate, Results, TaskResults, mean_score
from udvla_bench.analysis.run import Run
from udvla_bench.analysis.scale import Scale
from udvla_bench.core.benchmark import benchmark_named
from udvla_bench.core.entry_points import installed
from udvla_bench.core.hashing import fingerprint
from udvla_bench.core.suite import Protocol
from udvla_bench.records.describing import default_label
from udvla_bench.records.schema import PolicyRecord
from udvla_bench.records.timing import Timing

MALFORMED_SHARE = 0.05
"""A run with more chunks than this that did not decode is marked."""
FAR_SHARE = 0.05


@dataclass(frozen=True)
class RunSet:
    """One policy under one protocol: a run, or several runs of different suites of one benchmark."""

    label: str
    runs: tuple[Run, ...]

    @classmethod
    def of(cls, run: Run) -> "RunSet":
        return cls(run.header.label, (run,))

    @property
    def results(self) -> list[Results]:
        return [run.results for run in self.runs]

    @property
    def scale(self) -> Scale:
        return self.runs[0].scale

    @property
    def protocol(self) -> Protocol:
        return self.runs[0].header.suite.protocol

    @cached_property
    def fields(self) -> dict[str, Any]:
        return {k: v for run in self.runs for k, v in protocol_fields(run.header.suite.protocol).items()}

    @property
    def split(self) -> str | None:
        return split_name(self.runs[0].header.policy.training_split)

    @cached_property
    def tasks(self) -> list[TaskResults]:
        return [task for results in self.results for task in results.tasks]

    @cached_property
    def groups(self) -> dict[str, list[TaskResults]]:
        groups = defaultdict(list)
        for task in self.tasks:
            groups[task.task.group].append(task)
        return dict(groups)

    @cached_property
    def complete(self) -> bool:
        return not any(results.unscored for results in self.results)

    @property
    def episode_count(self) -> int:
        return sum(len(task.episodes) for task in self.tasks)

    @property
    def full_size(self) -> int:
        return sum(task.episodes for run in self.runs for task in run.header.suite.tasks)

    @property
    def subset(self) -> bool:
        return self.episode_count < self.full_size

    @property
    def repeats(self) -> list[int]:
        return sorted({run.header.plan.repeats for run in self.runs})

    @cached_property
    def caveats(self) -> tuple[str, ...]:
        """Why the scores are not comparable with published ones."""
        caveats = [c for run in self.runs for c in run.header.suite.caveats + run.header.policy.caveats]
        if self.subset:
            caveats.append(f"subset: {self.episode_count} of {self.full_size} {self.scale.unit}")
        return tuple(dict.fromkeys(caveats))

    @cached_property
    def marks(self) -> tuple[str, ...]:
        """The footnotes of this row in every table."""
        marks = list(self.caveats)
        if len({run.header.policy.fingerprint for run in self.runs}) > 1:
            marks.append("different weights for different suites")
        marks += [each.mark for run in self.runs for each in run.header.amendments if each.mark]
        if retried := sum(results.retried for results in self.results):
            marks.append(f"{retried} of the scores came from retries after an error")
        chunks = sum(results.effort.chunks for results in self.results)
        malformed = sum(results.effort.decode.get("malformed", 0) for results in self.results)
        if chunks and malformed > MALFORMED_SHARE * chunks:
            marks.append(f"{malformed / chunks:.0%} of the chunks were malformed: check the action tokenizer")
        if (far := max(results.far_share for results in self.results)) > FAR_SHARE:
            marks.append(f"{far:.0%} of the actions lay far outside the suite's range: run udvla-bench check")
        if all(results.still_gripper for results in self.results):
            marks.append("the gripper never moved: run udvla-bench check")
        if not self.complete:
            counts = [(results.planned, results.unscored, results.errors) for results in self.results]
            planned, unscored, errors = map(sum, zip(*counts, strict=True))
            is_stopped = not errors and any(run.header.stops_early for run in self.runs)
            marks.append(
                f"{'stopped early' if is_stopped else 'incomplete'}: {planned - unscored} of {planned} "
                f"scored, {errors} in error, {unscored - errors} not run; ranges span every outcome of the "
                "rest"
            )
        return tuple(dict.fromkeys(marks))

    def score(self, tasks: Sequence[TaskResults] | None = None) -> Estimate:
        """The mean score over `tasks`, or over all, as a share of the chain's length."""
        return mean_score(tasks or self.tasks, self.protocol.chain_length)


@dataclass(frozen=True)
class Cohort:
    """The run sets of one protocol, which may share a table."""

    title: str
    run_sets: tuple[RunSet, ...]
    fields: dict[str, Any]
    """The protocol's, with the step limits of all rows."""
    notes: tuple[str, ...] = ()

    @property
    def protocol(self) -> Protocol:
        return self.run_sets[0].protocol

    @property
    def groups(self) -> list[str]:
        return benchmark_named(self.protocol.benchmark).ordered(
            g for run_set in self.run_sets for g in run_set.groups
        )


def split_name(split: str | None) -> str | None:
    """One spelling for "ABC->D" and "ABC→D"."""
    return "→".join(part.strip() for part in split.replace("->", "→").split("→")) if split else None


def rivals_among(run_sets: Sequence[RunSet], *, beside_published: bool = False) -> list[bool]:
    """Which run sets of one protocol and split may be ranked against each other.

    Those without caveats may. If there are none, all may that ran the same episodes with the same caveats.
    """
    terms = {
        (run_set.caveats, tuple((task.task.name, task.episodes) for task in run_set.tasks if run_set.subset))
        for run_set in run_sets
        if run_set.complete
    }
    alike = len(terms) == 1 and not beside_published
    return [run_set.complete and (alike or not run_set.caveats) for run_set in run_sets]


def gather_cohorts(runs: Iterable[Run | Timing]) -> list[Cohort]:
    """Sort runs by protocol, joining those that one policy made on different suites of a benchmark.

    Timings are left out.
    """
    members: list[tuple[dict[str, Any], list[RunSet]]] = []
    for run in {run.folder.resolve(): run for run in runs if isinstance(run, Run)}.values():
        run_set = RunSet.of(run)
        fields = run_set.fields | {
            "table": benchmark_named(run_set.protocol.benchmark).table_of(run_set.groups)
        }
        for known, run_sets in members:
            if not differing_fields(known, fields):
                known.update(fields)
                run_sets.append(run_set)
                break
        else:
            members.append((fields, [run_set]))
    titles = [benchmark_named(fields["benchmark"]).title_for(fields) for fields, _ in members]
    cohorts = []
    for title, (fields, run_sets) in zip(titles, members, strict=True):
        namesakes = [other for name, (other, _) in zip(titles, members, strict=True) if name == title]
        names = dict.fromkeys(name for other in namesakes for name in differing_fields(fields, other))
        note = "Protocol: " + ", ".join(f"{name} = {fields.get(name, 'unset')}" for name in names) + "."
        number = f", protocol {namesakes.index(fields) + 1}" if len(namesakes) > 1 else ""
        cohorts.append(
            Cohort(title + number, distinctly_labelled(_joined(run_sets)), fields, (note,) if names else ())
        )
    return cohorts


def distinctly_labelled(run_sets: Sequence[RunSet]) -> tuple[RunSet, ...]:
    """Add to a label that several rows share the settings that differ, or failing that the folder."""
    namesakes = defaultdict(list)
    for index, run_set in enumerate(run_sets):
        namesakes[run_set.label].append(index)
    labelled = list(run_sets)
    for label, indices in namesakes.items():
        if len(indices) > 1:
            for index, detail in zip(
                indices, _distinctions([run_sets[i].runs[0] for i in indices]), strict=True
            ):
                labelled[index] = replace(run_sets[index], label=f"{label} ({detail or 'default'})")
    return tuple(labelled)


def _distinctions(runs: list[Run]) -> list[str]:
    settings = [run.header.policy.options | {"seed": run.header.seed} for run in runs]
    names = dict.fromkeys(name for other in settings for name in differing_fields(settings[0], other))
    for details in (
        [", ".join(f"{name}={own[name]}" for name in names if own.get(name) is not None) for own in settings],
        [run.folder.resolve().name for run in runs],
    ):
        if len(set(details)) == len(runs):
            return details
    return [str(run.folder) for run in runs]


def _joined(run_sets: list[RunSet]) -> list[RunSet]:
    def asked_for(run_set: RunSet) -> Hashable:
        policy = run_set.runs[0].header.policy
        wrappers = [
            [each.name, each.options] for each in (*policy.wrappers, *run_set.runs[0].header.suite.wrappers)
        ]
        return run_set.label, policy.name, fingerprint(policy.options, wrappers), run_set.split

    def same_policy(run_set: RunSet) -> Hashable:
        header = run_set.runs[0].header
        policy = header.policy
        return asked_for(run_set), policy.fingerprint, policy.code, policy.origin, header.seed

    def labelled_alike(run_set: RunSet) -> Hashable:
        """A default label is only the name of a file, which other policies may have too."""
        header = run_set.runs[0].header
        is_chosen = header.label != default_label(header.policy)
        return (
            asked_for(run_set)
            if is_chosen
            else (
                asked_for(run_set),
                header.policy.fingerprint,
                header.policy.origin,
                _file_code(header.policy),
            )
        )

    # Equal weights join first, so that two checkpoints under one label are never mixed.
    return _join_by(labelled_alike, _join_by(same_policy, run_sets))


def _file_code(policy: PolicyRecord) -> str | None:
    """An installed policy stays the same one across releases."""
    return None if policy.name in installed("policy") else policy.code


def _join_by(key: Callable[[RunSet], Hashable], run_sets: list[RunSet]) -> list[RunSet]:
    """Join the run sets that share a key, unless two of them ran the same suite."""
    families = defaultdict(list)
    for run_set in run_sets:
        families[key(run_set)].append(run_set)
    joined = []
    for family in families.values():
        groups = [
            g for run_set in family for g in {t.group for run in run_set.runs for t in run.header.suite.tasks}
        ]
        if len(family) == 1 or len(groups) > len(set(groups)):
            joined += family
        else:
            runs = tuple(run for run_set in family for run in run_set.runs)
            joined.append(RunSet(family[0].label, runs))
    return joined


def with_split(title: str, split: str | None) -> str:
    if split is None:
        return f"{title}, split not stated"
    return f"{title}, {split}" if "→" in split else f"{title}, trained on {split}"
