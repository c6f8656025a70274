"""Runs as the rows of tables: what joins into one row, and what marks a row."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from udvla_bench.hashing import fingerprint
from udvla_bench.records.run import Run
from udvla_bench.stats.protocols import differing_fields, protocol_fields
from udvla_bench.stats.results import Estimate, Results, TaskResults, estimate, read_results
from udvla_bench.suite import Protocol
from udvla_bench.tables.layouts import layout_of


@dataclass(frozen=True)
class Entry:
    """One policy under one protocol: a run, or several runs of different suites of one benchmark."""

    label: str
    runs: tuple[Run, ...]
    results: tuple[Results, ...]

    @classmethod
    def of(cls, run: Run) -> "Entry":
        return cls(run.header.label, (run,), (read_results(run),))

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
            unit = "chains" if self.protocol.chain_length > 1 else "episodes"
            caveats.append(f"subset: {self.episode_count} of {self.full_size} {unit}")
        return tuple(dict.fromkeys(caveats))

    @cached_property
    def marks(self) -> tuple[str, ...]:
        """The footnotes of this entry in every table."""
        marks = list(self.caveats)
        if len({run.header.policy.fingerprint for run in self.runs}) > 1:
            marks.append("different weights for different suites")
        if not self.complete:
            planned, unscored, errors = (
                sum(getattr(results, count) for results in self.results)
                for count in ("planned", "unscored", "errors")
            )
            marks.append(
                f"incomplete: {planned - unscored} of {planned} scored, {errors} in error, "
                f"{unscored - errors} not run; ranges span every outcome of the rest"
            )
        return tuple(marks)

    def score(self, tasks: Sequence[TaskResults] | None = None) -> Estimate:
        """The mean score over `tasks`, or over all, as a share of the chain's length."""
        return estimate(tasks or self.tasks, lambda task: task.scores / self.protocol.chain_length)


@dataclass(frozen=True)
class Cohort:
    """The entries of one protocol, which may share a table."""

    title: str
    entries: tuple[Entry, ...]
    fields: dict[str, Any]
    """The protocol's, with the step limits of all entries."""
    notes: tuple[str, ...] = ()

    @property
    def protocol(self) -> Protocol:
        return self.entries[0].protocol

    @property
    def groups(self) -> list[str]:
        return layout_of(self.protocol.benchmark).ordered(g for entry in self.entries for g in entry.groups)


def split_name(split: str | None) -> str | None:
    """One spelling for "ABC->D" and "ABC→D"."""
    return "→".join(part.strip() for part in split.replace("->", "→").split("→")) if split else None


def rivals_among(entries: Sequence[Entry], *, beside_published: bool = False) -> list[bool]:
    """Which entries of one protocol and split may be ranked against each other.

    Those without caveats may. If there are none, all may that ran the same episodes with the same caveats.
    """
    terms = {
        (entry.caveats, tuple((task.task.name, task.episodes) for task in entry.tasks if entry.subset))
        for entry in entries
        if entry.complete
    }
    alike = len(terms) == 1 and not beside_published
    return [entry.complete and (alike or not entry.caveats) for entry in entries]


def gather_cohorts(runs: Iterable[Run]) -> list[Cohort]:
    """Sort runs by protocol, joining those that one policy made on different suites of a benchmark.

    Runs that only timed a policy have no episodes, and are left out.
    """
    members: list[tuple[dict[str, Any], list[Entry]]] = []
    for run in {run.folder.resolve(): run for run in runs if run.header.plan.size}.values():
        entry = Entry.of(run)
        fields = entry.fields | {"table": layout_of(entry.protocol.benchmark).table_of(entry.groups)}
        for known, entries in members:
            if not differing_fields(known, fields):
                known.update(fields)
                entries.append(entry)
                break
        else:
            members.append((fields, [entry]))
    titles = [layout_of(fields["benchmark"]).title_for(fields) for fields, _ in members]
    cohorts = []
    for title, (fields, entries) in zip(titles, members, strict=True):
        namesakes = [other for name, (other, _) in zip(titles, members, strict=True) if name == title]
        names = dict.fromkeys(name for other in namesakes for name in differing_fields(fields, other))
        note = "Protocol: " + ", ".join(f"{name} = {fields.get(name, 'unset')}" for name in names) + "."
        number = f", protocol {namesakes.index(fields) + 1}" if len(namesakes) > 1 else ""
        cohorts.append(
            Cohort(title + number, distinctly_labelled(_joined(entries)), fields, (note,) if names else ())
        )
    return cohorts


def distinctly_labelled(entries: Sequence[Entry]) -> tuple[Entry, ...]:
    """Add to a label that several entries share the settings that differ, or failing that the folder."""
    namesakes = defaultdict(list)
    for index, entry in enumerate(entries):
        namesakes[entry.label].append(index)
    labelled = list(entries)
    for label, indices in namesakes.items():
        if len(indices) > 1:
            for index, detail in zip(
                indices, _distinctions([entries[i].runs[0] for i in indices]), strict=True
            ):
                labelled[index] = replace(entries[index], label=f"{label} ({detail})")
    return tuple(labelled)


def _distinctions(runs: list[Run]) -> list[str]:
    settings = [run.header.policy.options | {"seed": run.header.seed} for run in runs]
    names = dict.fromkeys(name for other in settings for name in differing_fields(settings[0], other))
    for details in (
        [", ".join(f"{name}={own.get(name)}" for name in names) for own in settings],
        [run.folder.resolve().name for run in runs],
    ):
        if len(set(details)) == len(runs):
            return details
    return [str(run.folder) for run in runs]


def _joined(entries: list[Entry]) -> list[Entry]:
    def policy(entry: Entry) -> Hashable:
        header = entry.runs[0].header
        return entry.label, header.policy.name, fingerprint(header.policy.options), entry.split

    def weights_and_seed(entry: Entry) -> Hashable:
        header = entry.runs[0].header
        return policy(entry), header.policy.fingerprint, header.policy.code, header.seed

    # Equal weights join first, so that two checkpoints under one label are never mixed.
    return _join_by(policy, _join_by(weights_and_seed, entries))


def _join_by(key: Callable[[Entry], Hashable], entries: list[Entry]) -> list[Entry]:
    """Join the entries that share a key, unless two of them ran the same suite."""
    families = defaultdict(list)
    for entry in entries:
        families[key(entry)].append(entry)
    joined = []
    for family in families.values():
        groups = [
            g for entry in family for g in {t.group for run in entry.runs for t in run.header.suite.tasks}
        ]
        if len(family) == 1 or len(groups) > len(set(groups)):
            joined += family
        else:
            runs = tuple(run for entry in family for run in entry.runs)
            joined.append(Entry(family[0].label, runs, tuple(r for entry in family for r in entry.results)))
    return joined
