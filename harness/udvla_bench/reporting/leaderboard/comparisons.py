"""What the page that compares two runs needs: each run's scores, and the statistics of each pair."""

import json
from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numpy as np

from udvla_bench.analysis.comparison import PairedRuns
from udvla_bench.analysis.run_sets import Cohort, RunSet
from udvla_bench.analysis.scale import format_number
from udvla_bench.analysis.significance import ALPHA, P_DIGITS
from udvla_bench.core.errors import UsageError

MOST_PAIRED = 48
"""Pairs grow with the square of the runs.

Past this many of one protocol, the page lists only what changed.
"""


def comparison_script(cohorts: Sequence[Cohort]) -> str | None:
    """A script, as a page that is opened from a file cannot fetch data. None if no two runs compare."""
    groups = [
        _group(cohort, whole)
        for cohort in cohorts
        if len(whole := [e for e in cohort.run_sets if e.complete]) > 1
    ]
    return f"const cohorts = {json.dumps(groups, separators=(',', ':'))};\n" if groups else None


def _group(cohort: Cohort, run_sets: list[RunSet]) -> dict[str, Any]:
    pairs = combinations(enumerate(run_sets), 2) if len(run_sets) <= MOST_PAIRED else ()
    return {
        "title": cohort.title,
        "unit": run_sets[0].scale.unit,
        "runs": [{"label": each.label, "marks": each.marks, "tasks": _scores(each)} for each in run_sets],
        "pairs": {
            f"{a},{b}": found for (a, first), (b, second) in pairs if (found := _statistics(first, second))
        },
    }


def _scores(run_set: RunSet) -> list[dict[str, Any]]:
    return [
        {"name": task.task.name, "episodes": task.episodes, "scores": task.scores.astype(np.int16).tolist()}
        for task in run_set.tasks
    ]


def _statistics(first: RunSet, second: RunSet) -> dict[str, Any] | None:
    try:
        paired = PairedRuns.of(first, second)
    except UsageError:
        return None
    pairing, text = paired.pairing, paired.scale.text
    mean, low, high, p_value = (
        pairing.change.mean or 0,
        pairing.change.low,
        pairing.change.high,
        pairing.p_values[1],
    )

    def gap(*figures: float) -> str:
        return "{} [{}, {}]".format(*(text(figure, signed=True) for figure in figures))

    return {
        "means": [text(side.mean or 0) for side in pairing.means],
        "gaps": [gap(mean, low, high), gap(-mean, -high, -low)],
        "p": format_number(p_value, P_DIGITS, floor=10**-P_DIGITS),
        "real": p_value <= ALPHA,
        "splitsDiffer": first.split != second.split,
    }
