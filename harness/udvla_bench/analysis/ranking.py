"""Ranks that show what noise leaves open."""

from collections.abc import Sequence

import numpy as np

from udvla_bench.analysis.intervals import Interval


def rank_ranges(scores: Sequence[Interval]) -> list[tuple[int, int]]:
    """The best and worst rank of each score, from 1.

    One score beats another if the 95% interval of their difference, combined from their own intervals
    (Newcombe 1998), is above zero. A rank is a range because being within noise is not transitive.
    """
    means, lows, highs = np.array(scores, float).reshape(-1, 3).T
    ranges = []
    for mean, low, high in zip(means, lows, highs, strict=True):
        above = means - mean > np.hypot(means - lows, high - mean)
        below = mean - means > np.hypot(mean - low, highs - means)
        ranges.append((1 + int(above.sum()), len(means) - int(below.sum())))
    return ranges
