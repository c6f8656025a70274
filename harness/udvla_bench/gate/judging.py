"""Judging runs against their baselines, with one budget of false alarms for all of them."""

import math
from collections.abc import Sequence

from udvla_bench.errors import UsageError
from udvla_bench.gate.timings import Timings, call_timings, episode_timings
from udvla_bench.gate.verdict import Check, Verdict
from udvla_bench.records.run import Run
from udvla_bench.stats.protocols import require_one_protocol
from udvla_bench.stats.significance import ALPHA, POWER, holm
from udvla_bench.tables.comparison import P_COLUMN, Matchup, single_entry
from udvla_bench.tables.model import Column, Figure

SPEED_ALPHA = 0.005
SCORE_ALPHA = ALPHA - SPEED_ALPHA
SPEED_TOLERANCE = 0.25

Side = Run | Sequence[Run]
"""A run, or the runs of one policy that join into one row."""


def gate_runs(pairs: Sequence[tuple[Side, Side]], speed_tolerance: float = SPEED_TOLERANCE) -> Verdict:
    """Judge each (run, baseline), both made by `run` or both by `speed`.

    Where nothing has changed, the chance of any failure is at most 5%. `speed_tolerance` is the share
    by which a policy may be slower, as timings drift between runs by more than they scatter within one.
    """
    if not pairs:
        raise UsageError("There is nothing to gate. Name a run and its baseline.")
    if not (math.isfinite(speed_tolerance) and speed_tolerance >= 0):
        raise UsageError("The speed tolerance is a share from 0, such as 0.25 for 25%.")
    matchups: dict[str, Matchup] = {}
    timings: list[Timings] = []
    names: list[str] = []
    for pair in pairs:
        runs, baselines = ([side] if isinstance(side, Run) else list(side) for side in pair)
        names.append(name := _name(runs, names))
        if len(runs) == len(baselines) == 1 and not (
            runs[0].header.plan.size or baselines[0].header.plan.size
        ):
            require_one_protocol(baselines + runs)
            timings += call_timings(name, baselines[0], runs[0])
        else:
            matchups[name] = Matchup.of(single_entry(baselines), single_entry(runs))
            timings += [episode_timings(name, matchups[name])] * matchups[name].complete
    speed_alpha = SPEED_ALPHA / max(1, sum(not timing.obstacle for timing in timings))
    checks = _score_checks(matchups) + [timing.check(speed_tolerance, speed_alpha) for timing in timings]
    return Verdict(tuple(sorted(checks, key=lambda check: names.index(check.run))))


def _name(runs: list[Run], taken: list[str]) -> str:
    suites = ", ".join(dict.fromkeys(run.header.suite.name for run in runs))
    name = f"{runs[0].header.label} on {suites}"
    return f"{name} (pair {len(taken) + 1})" if name in taken else name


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
