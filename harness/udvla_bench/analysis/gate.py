"""Judging runs against their baselines, with one budget of false alarms for all of them."""

import math
from collections.abc import Sequence
from pathlib import Path

from udvla_bench.analysis.checks import Check
from udvla_bench.analysis.comparison import PairedRuns, join_runs
from udvla_bench.analysis.protocols import require_one_protocol
from udvla_bench.analysis.run import Run, find_runs
from udvla_bench.analysis.scale import Scale, format_number
from udvla_bench.analysis.significance import ALPHA, P_DIGITS, POWER, holm
from udvla_bench.analysis.slowdown import Timings, call_timings, episode_timings
from udvla_bench.core.errors import UsageError
from udvla_bench.records.timing import Timing

SPEED_ALPHA = 0.005
SCORE_ALPHA = ALPHA - SPEED_ALPHA
SPEED_TOLERANCE = 0.25

Pair = tuple[Run | Timing | None, Run | Timing]
"""A run and its baseline."""


def judge(pairs: Sequence[Pair], speed_tolerance: float) -> list[Check]:
    if not pairs:
        raise UsageError("There is nothing to gate. Name a run and its baseline.")
    names = _names([run or baseline for run, baseline in pairs])
    scored: dict[str, PairedRuns] = {}
    checks = []
    for name, (run, baseline) in zip(names, pairs, strict=True):
        if run is None:
            checks.append(
                Check(name, "presence", "incomplete", f"No run matches the baseline {baseline.folder}.")
            )
        elif isinstance(run, Timing) and isinstance(baseline, Timing):
            require_one_protocol([baseline, run])
            if untimed := {b.batch_size for b in baseline.speed.batches} - {
                b.batch_size for b in run.speed.batches
            }:
                checks.append(
                    Check(name, "presence", "incomplete", f"Batch size {min(untimed)} was not timed.")
                )
        else:
            scored[name] = PairedRuns.of(join_runs(baseline), join_runs(run))
    checks += _score_checks(scored) + speed_checks(pairs, speed_tolerance)
    return sorted(checks, key=lambda check: names.index(check.run))


def speed_checks(pairs: Sequence[Pair], tolerance: float) -> list[Check]:
    check_tolerance(tolerance)
    timings: list[Timings] = []
    for name, (run, baseline) in zip(
        _names([run or baseline for run, baseline in pairs]), pairs, strict=True
    ):
        if isinstance(run, Timing) and isinstance(baseline, Timing):
            timings += call_timings(name, baseline, run)
        elif run and (paired := PairedRuns.of(join_runs(baseline), join_runs(run))).complete:
            timings.append(episode_timings(name, paired))
    alpha = SPEED_ALPHA / max(1, sum(not timing.obstacle for timing in timings))
    return [timing.check(tolerance, alpha) for timing in timings]


def check_tolerance(tolerance: float) -> None:
    if not (math.isfinite(tolerance) and tolerance >= 0):
        raise UsageError("The speed tolerance is a share from 0, such as 0.25 for 25%.")


def sensitivity(detectable: float, baseline: float, scale: Scale) -> str:
    """What a check that passed could have seen. Both figures are shares of the full score."""
    if detectable > baseline:
        return f"Even a drop to zero could have been missed: run more {scale.unit}."
    return f"It would have caught a drop of {scale.amount(detectable)}, {POWER:.0%} of the time."


def pair_folders(runs: Path, baselines: Path) -> list[Pair]:
    """A run with its baseline or, in two trees of runs, each with the one at the same relative path."""
    new, old = (
        {run.folder.relative_to(root): run for run in find_runs([root])} for root in (runs, baselines)
    )
    if len(new) == len(old) == 1 and Path() in new | old:
        return list(zip(new.values(), old.values(), strict=True))
    if unmatched := new.keys() - old.keys():
        place = min(unmatched)
        raise UsageError(
            f"{new[place].folder} has no baseline. If it is sound, copy it to {baselines / place}."
        )
    return [(new.get(place), baseline) for place, baseline in old.items()]


def _names(runs: list[Run | Timing]) -> list[str]:
    """Distinct, so that each has its own JUnit case."""
    plain = [
        f"{run.header.label} on {run.header.suite.name}{', timed' if isinstance(run, Timing) else ''}"
        for run in runs
    ]
    return [
        f"{name} ({index + 1}: {run.folder.name})" if plain.count(name) > 1 else name
        for index, (name, run) in enumerate(zip(plain, runs, strict=True))
    ]


def _score_checks(scored: dict[str, PairedRuns]) -> list[Check]:
    p_values = holm([paired.pairing.p_values[0] for paired in scored.values()])
    return [
        _score_check(name, paired, p_value, SCORE_ALPHA / len(scored))
        for (name, paired), p_value in zip(scored.items(), p_values, strict=True)
    ]


def _score_check(name: str, paired: PairedRuns, p_value: float, strictest_alpha: float) -> Check:
    scale, pairing = paired.scale, paired.pairing
    if not paired.complete:
        side = "baseline" if paired.run_set.complete else "run"
        return Check(
            name, scale.measure, "incomplete", f"The {side} has unscored episodes. Resume it.", paired.marks
        )
    before, after = (scale.text(side.mean or 0) for side in pairing.means)
    change, low, high = (
        scale.text(share, signed=True)
        for share in (pairing.change.mean or 0, pairing.change.low, pairing.change.high)
    )
    p_text = format_number(p_value, P_DIGITS, floor=10**-P_DIGITS)
    p_text = f"p < {p_text[1:]}" if p_text.startswith("<") else f"p = {p_text}"
    finding = (
        f"{before} → {after} on {pairing.episode_count} {scale.unit}: {change} [{low}, {high}], {p_text}."
    )
    if p_value <= SCORE_ALPHA:
        return Check(name, scale.measure, "failed", finding, paired.marks)
    if lacking := sum(results.planned for results in paired.baseline.results) - paired.shared:
        finding += f" The run lacks {lacking} of its baseline's {scale.unit}: run those too."
        return Check(name, scale.measure, "incomplete", finding, paired.marks)
    finding += f" {sensitivity(pairing.detectable_drop(strictest_alpha), pairing.means[0].mean or 0, scale)}"
    return Check(name, scale.measure, "passed", finding, paired.marks)
