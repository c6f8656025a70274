"""Judging runs against their baselines, with one budget of false alarms for all of them."""

import math
from collections.abc import Sequence
from pathlib import Path

from udvla_bench.errors import UsageError
from udvla_bench.gate.timings import Timings, call_timings, episode_timings
from udvla_bench.gate.verdict import Check, Verdict
from udvla_bench.records.run import Run
from udvla_bench.stats.protocols import require_one_protocol
from udvla_bench.stats.significance import ALPHA, POWER, holm
from udvla_bench.tables.comparison import P_COLUMN, Matchup
from udvla_bench.tables.entries import Entry
from udvla_bench.tables.files import find_runs
from udvla_bench.tables.model import Column, Figure

SPEED_ALPHA = 0.005
SCORE_ALPHA = ALPHA - SPEED_ALPHA
SPEED_TOLERANCE = 0.25


def gate_runs(pairs: Sequence[tuple[Run | None, Run]], speed_tolerance: float = SPEED_TOLERANCE) -> Verdict:
    """Judge each (run, baseline), both made by `run` or both by `speed`. A run of None is missing.

    Where nothing has changed, the chance of any failure is at most 5%. `speed_tolerance` is the share
    by which a policy may be slower, as timings drift between runs by more than they scatter within one.
    """
    if not pairs:
        raise UsageError("There is nothing to gate. Name a run and its baseline.")
    if not (math.isfinite(speed_tolerance) and speed_tolerance >= 0):
        raise UsageError("The speed tolerance is a share from 0, such as 0.25 for 25%.")
    names = _names([run or baseline for run, baseline in pairs])
    matchups: dict[str, Matchup] = {}
    timings: list[Timings] = []
    checks = []
    for name, (run, baseline) in zip(names, pairs, strict=True):
        if run is None:
            checks.append(
                Check(name, "presence", "incomplete", f"No run matches the baseline {baseline.folder}.")
            )
        elif run.header.plan.size or baseline.header.plan.size:
            matchups[name] = Matchup.of(Entry.of(baseline), Entry.of(run))
            timings += [episode_timings(name, matchups[name])] * matchups[name].complete
        else:
            require_one_protocol([baseline, run])
            timings += call_timings(name, baseline, run)
    speed_alpha = SPEED_ALPHA / max(1, sum(not timing.obstacle for timing in timings))
    checks += _score_checks(matchups) + [timing.check(speed_tolerance, speed_alpha) for timing in timings]
    return Verdict(tuple(sorted(checks, key=lambda check: names.index(check.run))))


def pair_folders(runs: Path, baselines: Path) -> list[tuple[Run | None, Run]]:
    """A run with its baseline or, in two trees of runs, each with the one at the same relative path."""
    new, old = (
        {run.folder.relative_to(root): run for run in find_runs([root])} for root in (runs, baselines)
    )
    if len(new) == len(old) == 1 and Path() in new | old:
        return list(zip(new.values(), old.values(), strict=True))
    for place in sorted(new.keys() - old.keys()):
        raise UsageError(
            f"{new[place].folder} has no baseline. If it is sound, copy it to {baselines / place}."
        )
    return [(new.get(place), baseline) for place, baseline in old.items()]


def _names(runs: list[Run]) -> list[str]:
    """Distinct, so that each has its own JUnit case."""
    plain = [
        f"{run.header.label} on {run.header.suite.name}" + ", timed" * (not run.header.plan.size)
        for run in runs
    ]
    return [
        f"{name} ({index + 1}: {run.folder.name})" if plain.count(name) > 1 else name
        for index, (name, run) in enumerate(zip(plain, runs, strict=True))
    ]


def _score_checks(matchups: dict[str, Matchup]) -> list[Check]:
    p_values = holm([matchup.pairing.p_values[0] for matchup in matchups.values()])
    return [
        _score_check(name, matchup, p_value, SCORE_ALPHA / len(matchups))
        for (name, matchup), p_value in zip(matchups.items(), p_values, strict=True)
    ]


def _score_check(name: str, matchup: Matchup, p_value: float, strictest_alpha: float) -> Check:
    measure, pairing = "average length" if matchup.chained else "success rate", matchup.pairing
    if not matchup.complete:
        side = "baseline" if matchup.entry.complete else "run"
        return Check(
            name, measure, "incomplete", f"The {side} has unscored episodes. Resume it.", matchup.marks
        )
    digits = 2 if matchup.chained else 1
    before, after = (Column("", digits).texts(Figure.of(mean, matchup.scale))[0] for mean in pairing.means)
    change = " ".join(
        Column("", digits, intervals=True, signed=True).texts(Figure.of(pairing.change, matchup.scale))
    )
    p_text = P_COLUMN.number(p_value)
    p_text = f"p < {p_text[1:]}" if p_text.startswith("<") else f"p = {p_text}"
    finding = f"{before} → {after} on {pairing.episode_count} {matchup.unit}: {change}, {p_text}."
    if p_value <= SCORE_ALPHA:
        return Check(name, measure, "failed", finding, matchup.marks)
    visible = pairing.detectable_drop(strictest_alpha)
    if visible > (pairing.means[0].mean or 0):
        finding += f" Even a drop to zero could have been missed: run more {matchup.unit}."
    else:
        finding += f" It would have caught a drop of {matchup.amount(visible)}, {POWER:.0%} of the time."
    return Check(name, measure, "passed", finding, matchup.marks)
