"""Paired comparison of runs with a baseline."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from udvla_bench.errors import UsageError
from udvla_bench.records.run import Run
from udvla_bench.stats.pairing import Pairing, shared_episodes
from udvla_bench.stats.protocols import differing_fields, require_one_protocol
from udvla_bench.stats.significance import ALPHA, POWER, holm
from udvla_bench.tables.entries import Entry, distinctly_labelled, gather_cohorts
from udvla_bench.tables.layouts import layout_of
from udvla_bench.tables.model import Cell, Column, Figure, Row, Table

MAX_FLIPS = 20
P_COLUMN = Column("p", 4, floor=0.0001)


@dataclass(frozen=True)
class Matchup:
    """An entry and its baseline, paired on the episodes that both planned."""

    baseline: Entry
    entry: Entry
    pairing: Pairing

    @classmethod
    def of(cls, baseline: Entry, entry: Entry) -> "Matchup":
        require_one_protocol([*baseline.runs, *entry.runs])
        before, after = shared_episodes([baseline.tasks, entry.tasks])
        if not before:
            raise UsageError(
                f"{baseline.runs[0].folder} and {entry.runs[0].folder} have no episode in common. "
                "Run both on the same suite, tasks and episodes."
            )
        return cls(baseline, entry, Pairing(before, after, baseline.protocol.chain_length))

    @property
    def complete(self) -> bool:
        return self.baseline.complete and self.entry.complete

    @property
    def chained(self) -> bool:
        return self.pairing.chain_length > 1

    @property
    def scale(self) -> int:
        return self.pairing.chain_length if self.chained else 100

    @property
    def unit(self) -> str:
        return "chains" if self.chained else "episodes"

    def amount(self, share: float) -> str:
        """A share of the full score, in the benchmark's unit."""
        size = abs(share) * self.scale
        return f"{size:.2f} in chain length" if self.chained else f"{size:.1f} points"

    @cached_property
    def marks(self) -> tuple[str, ...]:
        marks = list(self.entry.marks)
        marks += [f"baseline: {mark}" for mark in self.baseline.marks if mark not in self.entry.marks]
        paired = sum(task.scores.size for task in self.pairing.before)
        planned = [sum(task.scores.size for task in side.tasks) for side in (self.baseline, self.entry)]
        if paired < max(planned):
            marks.append(f"paired on the {paired} {self.unit} in common, of {planned[0]} and {planned[1]}")
        if self.baseline.split != self.entry.split:
            splits = " and ".join(side.split or "not stated" for side in (self.baseline, self.entry))
            marks.append(f"training splits differ ({splits}), so this does not rank the methods")
        old, new = (side.runs[0].header.suite for side in (self.baseline, self.entry))
        installed = [suite.versions | {"renderer": suite.renderer} for suite in (old, new)]
        if changed := differing_fields(*installed):
            marks.append(f"the simulators differ in {', '.join(changed)}")
        return tuple(marks)


@dataclass(frozen=True)
class Comparison:
    matchups: tuple[Matchup, ...]

    @property
    def complete(self) -> bool:
        return all(matchup.complete for matchup in self.matchups)

    @cached_property
    def p_values(self) -> list[float]:
        """Two-sided, and Holm-corrected over the matchups."""
        return holm([matchup.pairing.p_values[1] for matchup in self.matchups])

    def tables(self, max_flips: int | None = MAX_FLIPS) -> list[Table]:
        details = [(_parts_table(matchup), _flips_table(matchup, max_flips)) for matchup in self.matchups]
        return [self._summary(), *(table for pair in details for table in pair if table.rows)]

    def _summary(self) -> Table:
        first = self.matchups[0]
        results = list(zip(self.matchups, self.p_values, strict=True))
        rows = [Row((m.entry.label, *_cells(m.pairing, m.scale, p)), m.marks) for m, p in results]
        notes = [_finding(matchup, p, ALPHA / len(results)) for matchup, p in results]
        corrected = ", Holm-corrected over the rows" if len(rows) > 1 else ""
        notes.append(f"Brackets are 95% intervals. p is from an exact two-sided paired test{corrected}.")
        benchmark = layout_of(first.baseline.protocol.benchmark).title_for(first.baseline.fields)
        measure = "average length" if first.chained else "success rate (%)"
        columns = (Column("Policy"), *_columns(first.unit, 2 if first.chained else 1))
        return Table(
            f"{benchmark}: {measure} against {first.baseline.label}", columns, tuple(rows), tuple(notes)
        )


def compare_runs(baseline: Run | Sequence[Run], *others: Run | Sequence[Run]) -> Comparison:
    """Pair each of `others` with the baseline. A sequence is the suites of one policy, joined.

    Raises `UsageError`, naming the fields, where protocols differ.
    """
    if not others:
        raise UsageError("A comparison takes at least two runs.")
    first, *rest = distinctly_labelled([_single_entry(runs) for runs in (baseline, *others)])
    return Comparison(tuple(Matchup.of(first, entry) for entry in rest))


def _single_entry(runs: Run | Sequence[Run]) -> Entry:
    runs = [runs] if isinstance(runs, Run) else runs
    if len(runs) == 1:
        return Entry.of(runs[0])
    entries = [entry for cohort in gather_cohorts(runs) for entry in cohort.entries]
    if len(entries) != 1:
        folders = ", ".join(str(run.folder) for run in runs[:5])
        raise UsageError(f"These runs do not join into one row: {folders}. Name one of them.")
    return entries[0]


def _finding(matchup: Matchup, p_value: float, alpha: float) -> str:
    pairing, label = matchup.pairing, matchup.entry.label
    if pairing.change.mean is None:
        return f"{label}: no verdict while episodes are unscored. Resume the incomplete run."
    gap = f"{'higher' if pairing.change.mean > 0 else 'lower'} by {matchup.amount(pairing.change.mean)}"
    if p_value <= ALPHA:
        return f"{label} is {gap}, which is more than noise."
    more = pairing.more_episodes(alpha)
    if more is None:
        seen = matchup.amount(min(pairing.detectable_drop(alpha / 2), 1))
        return f"{label} has the same score. A gap of {seen} would have shown, {POWER:.0%} of the time."
    beyond = pairing.episode_count + more > matchup.entry.full_size
    return (
        f"{label} is {gap}, which is within noise. If that gap is real, about {float(f'{more:.2g}'):.0f} "
        f"more {matchup.unit} for each policy would show it, {POWER:.0%} of the time."
    ) + " The suite has fewer; --repeats helps where a policy is random." * beyond


def _columns(unit: str, digits: int) -> list[Column]:
    return [
        Column(unit.capitalize(), 0),
        Column("Baseline", digits),
        Column("Score", digits),
        Column("Difference", digits, intervals=True, signed=True),
        P_COLUMN,
        Column("Better", 0),
        Column("Worse", 0),
    ]


def _cells(pairing: Pairing, scale: int, p_value: float) -> list[Cell]:
    better = sum(flip.after > flip.before for flip in pairing.flips)
    return [
        Figure(pairing.episode_count),
        *(Figure.of(estimate, scale) for estimate in (*pairing.means, pairing.change)),
        Figure(p_value) if pairing.complete else None,
        Figure(better),
        Figure(len(pairing.flips) - better),
    ]


def _parts(matchup: Matchup) -> list[tuple[str, str, Pairing]]:
    """Section, name and pairing of each position in the chain, or of each group and task."""
    pairing = matchup.pairing
    if matchup.chained:
        return [("", f"{n} in a row", _reaching(pairing, n)) for n in range(1, pairing.chain_length + 1)]
    tasks = [task.task for task in pairing.before]
    groups = {
        group: {t.name for t in tasks if t.group == group} for group in dict.fromkeys(t.group for t in tasks)
    }
    heading = layout_of(matchup.entry.protocol.benchmark).heading
    parts = [
        ("groups", heading(group), names) for group, names in groups.items() if 1 < len(groups) < len(tasks)
    ]
    parts += [("tasks", task.name, {task.name}) for task in tasks if len(tasks) > 1]
    return [(section, name, pairing.only(names)) for section, name, names in parts]


def _reaching(pairing: Pairing, position: int) -> Pairing:
    before, after = ([task.reaching(position) for task in side] for side in (pairing.before, pairing.after))
    return Pairing(before, after, 1)


def _parts_table(matchup: Matchup) -> Table:
    parts = _parts(matchup) if matchup.pairing.complete else []
    p_values = holm([pairing.p_values[1] for _, _, pairing in parts])
    rows = tuple(
        Row((name, *_cells(pairing, 100, p_value)), section=section)
        for (section, name, pairing), p_value in zip(parts, p_values, strict=True)
    )
    columns = (
        Column("Tasks" if matchup.chained else "Task", marks=matchup.marks),
        *_columns(matchup.unit, 1),
    )
    title = f"{matchup.entry.label} against {matchup.baseline.label}: success rate (%) in detail"
    return Table(title, columns, rows, ("p is Holm-corrected over the rows. The intervals are not.",))


def _flips_table(matchup: Matchup, limit: int | None) -> Table:
    flips = matchup.pairing.flips
    shown = flips
    if limit is not None and len(flips) > limit:
        worse = sum(flip.after < flip.before for flip in flips)
        losses = round(limit * worse / len(flips))
        shown = flips[:losses] + flips[len(flips) - (limit - losses) :]
    notes = (f"{limit} of {len(flips)} changes: the largest each way. --flips N lists more.",) * (
        shown is not flips
    )
    digits = 0 if matchup.baseline.repeats == [1] or matchup.entry.repeats == [1] else 2
    columns = (
        Column("Task", marks=matchup.marks),
        Column("Episode", 0),
        Column("Baseline", digits),
        Column("Score", digits),
    )
    rows = tuple(Row((flip.task, *map(Figure, flip[1:]))) for flip in shown)
    return Table(
        f"{matchup.entry.label} against {matchup.baseline.label}: {matchup.unit} that changed",
        columns,
        rows,
        notes,
    )
