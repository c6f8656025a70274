"""The tables of `compare`."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from udvla_bench.analysis.comparison import PairedRuns, join_runs
from udvla_bench.analysis.pairing import Pairing
from udvla_bench.analysis.run import Run
from udvla_bench.analysis.run_sets import distinctly_labelled
from udvla_bench.analysis.significance import ALPHA, P_DIGITS, POWER, holm
from udvla_bench.core.benchmark import benchmark_named
from udvla_bench.core.errors import UsageError
from udvla_bench.records.timing import Timing
from udvla_bench.reporting.table import Cell, Column, Figure, Row, Table

MAX_FLIPS = 20
Runs = Run | Timing | Sequence[Run | Timing]


@dataclass(frozen=True)
class Comparison:
    pairs: tuple[PairedRuns, ...]

    @property
    def complete(self) -> bool:
        return all(paired.complete for paired in self.pairs)

    @cached_property
    def p_values(self) -> list[float]:
        """Two-sided, and Holm-corrected over the pairs."""
        return holm([paired.pairing.p_values[1] for paired in self.pairs])

    def tables(self, max_flips: int | None = MAX_FLIPS) -> list[Table]:
        details = [(_parts_table(paired), _flips_table(paired, max_flips)) for paired in self.pairs]
        return [self._summary(), *(table for pair in details for table in pair if table.rows)]

    def _summary(self) -> Table:
        first = self.pairs[0]
        results = list(zip(self.pairs, self.p_values, strict=True))
        rows = [Row((m.run_set.label, *_cells(m.pairing, m.scale.full, p)), m.marks) for m, p in results]
        notes = [_finding(paired, p, ALPHA / len(results)) for paired, p in results]
        corrected = ", Holm-corrected over the rows" if len(rows) > 1 else ""
        notes.append(f"Brackets are 95% intervals. p is from an exact two-sided paired test{corrected}.")
        benchmark = benchmark_named(first.baseline.protocol.benchmark).title_for(first.baseline.fields)
        measure = first.scale.measure + ("" if first.scale.chained else " (%)")
        columns = (Column("Policy"), *_columns(first.scale.unit, first.scale.digits))
        return Table(
            f"{benchmark}: {measure} against {first.baseline.label}", columns, tuple(rows), tuple(notes)
        )


def compare_runs(baseline: Runs, *others: Runs) -> Comparison:
    """Pair each of `others` with the baseline. A sequence is the suites of one policy, joined.

    Raises `UsageError`, naming the fields, where protocols differ.
    """
    if not others:
        raise UsageError("A comparison takes at least two runs.")
    first, *rest = distinctly_labelled([join_runs(runs) for runs in (baseline, *others)])
    return Comparison(tuple(PairedRuns.of(first, run_set) for run_set in rest))


def _finding(paired: PairedRuns, p_value: float, alpha: float) -> str:
    pairing, label = paired.pairing, paired.run_set.label
    if pairing.change.mean is None:
        return f"{label}: no verdict while episodes are unscored. Resume the incomplete run."
    gap = f"{'higher' if pairing.change.mean > 0 else 'lower'} by {paired.scale.amount(pairing.change.mean)}"
    if p_value <= ALPHA:
        return f"{label} is {gap}, which is more than noise."
    more = pairing.more_episodes(alpha)
    if more is None:
        seen = paired.scale.amount(min(pairing.detectable_drop(alpha / 2), 1))
        return f"{label} has the same score. A gap of {seen} would have shown, {POWER:.0%} of the time."
    beyond = pairing.episode_count + more > paired.run_set.full_size
    return (
        f"{label} is {gap}, which is within noise. If that gap is real, about {float(f'{more:.2g}'):.0f} "
        f"more {paired.scale.unit} for each policy would show it, {POWER:.0%} of the time."
    ) + (" The suite has fewer; --repeats helps where a policy is random." if beyond else "")


def _columns(unit: str, digits: int) -> list[Column]:
    return [
        Column(unit.capitalize(), 0),
        Column("Baseline", digits),
        Column("Score", digits),
        Column("Difference", digits, intervals=True, signed=True),
        Column("p", P_DIGITS, floor=10**-P_DIGITS),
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


def _parts(paired: PairedRuns) -> list[tuple[str, str, Pairing]]:
    """Section, name and pairing of each position in the chain, or of each group and task."""
    pairing = paired.pairing
    if paired.scale.chained:
        return [("", f"{n} in a row", _reaching(pairing, n)) for n in range(1, pairing.chain_length + 1)]
    tasks = [task.task for task in pairing.before]
    groups = {
        group: {t.name for t in tasks if t.group == group} for group in dict.fromkeys(t.group for t in tasks)
    }
    heading = benchmark_named(paired.run_set.protocol.benchmark).heading
    parts = [
        ("groups", heading(group), names) for group, names in groups.items() if 1 < len(groups) < len(tasks)
    ]
    parts += [("tasks", task.name, {task.name}) for task in tasks if len(tasks) > 1]
    return [(section, name, pairing.only(names)) for section, name, names in parts]


def _reaching(pairing: Pairing, position: int) -> Pairing:
    before, after = ([task.reaching(position) for task in side] for side in (pairing.before, pairing.after))
    return Pairing(before, after, 1)


def _parts_table(paired: PairedRuns) -> Table:
    parts = _parts(paired) if paired.pairing.complete else []
    p_values = holm([pairing.p_values[1] for _, _, pairing in parts])
    rows = tuple(
        Row((name, *_cells(pairing, 100, p_value)), section=section)
        for (section, name, pairing), p_value in zip(parts, p_values, strict=True)
    )
    columns = (
        Column("Tasks" if paired.scale.chained else "Task", marks=paired.marks),
        *_columns(paired.scale.unit, 1),
    )
    title = f"{paired.run_set.label} against {paired.baseline.label}: success rate (%) in detail"
    return Table(title, columns, rows, ("p is Holm-corrected over the rows. The intervals are not.",))


def _flips_table(paired: PairedRuns, limit: int | None) -> Table:
    flips = paired.pairing.flips
    shown = flips
    if limit is not None and len(flips) > limit:
        worse = sum(flip.after < flip.before for flip in flips)
        losses = round(limit * worse / len(flips))
        shown = flips[:losses] + flips[len(flips) - (limit - losses) :]
    notes = (
        ()
        if shown is flips
        else (f"{limit} of {len(flips)} changes: the largest each way. --flips N lists more.",)
    )
    digits = 0 if paired.baseline.repeats == [1] or paired.run_set.repeats == [1] else 2
    columns = (
        Column("Task", marks=paired.marks),
        Column("Episode", 0),
        Column("Baseline", digits),
        Column("Score", digits),
    )
    rows = tuple(Row((flip.task, *map(Figure, flip[1:]))) for flip in shown)
    return Table(
        f"{paired.run_set.label} against {paired.baseline.label}: {paired.scale.unit} that changed",
        columns,
        rows,
        notes,
    )
