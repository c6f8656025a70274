"""Tests that may be looked at after every episode, by betting (Waudby-Smith and Ramdas, arXiv 2010.09686).

A bettor stakes part of its wealth on each paired difference, in [-1, 1], being above a supposed mean. If that
mean is right, the wealth ever reaches 1/alpha with a chance of at most alpha (Ville's inequality).
"""

import math

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtri

from udvla_bench.analysis.intervals import Floats, Interval
from udvla_bench.analysis.significance import POWER

_STAKES = np.array([0.1, 0.2, 0.35, 0.55, 0.8])[:, None]
"""The wealth is spread evenly over these, so that no size of gap must be guessed."""
_NEARLY_LEAST = -1 + 1e-9
_HALVINGS = 20


def shown_above(differences: Floats, mean: ArrayLike, alpha: float) -> float:
    """After how many differences their mean is shown to be above `mean`. Infinity if it is not."""
    supposed = np.maximum(mean, _NEARLY_LEAST)
    log_wealth = np.log1p(_STAKES * (differences - supposed) / (1 + supposed)).cumsum(1)
    wealth = np.exp(np.minimum(log_wealth, 50)).mean(0)
    return _first(wealth >= 1 / alpha)


def shown_ahead(differences: Floats, total: int, alpha: float) -> float:
    """After how many it is shown that all `total` differences, in a random order, add up to over 0."""
    sums, left = differences.cumsum(), total - np.arange(len(differences))
    mean_left_if_tied = np.minimum((differences - sums) / left, 1)
    # A lead equal to what is left could still end in a tie.
    certain = _first(sums > left - 1 + 1e-9)
    return min(certain, shown_above(differences, mean_left_if_tied, alpha))


def anytime_interval(differences: Floats, alpha: float) -> Interval:
    """The means that neither side's bets have ruled out, at `alpha` in all. It holds wherever one stops."""

    def lowest(values: Floats) -> float:
        ruled_out, possible = -1.0, float(values.mean())
        for _ in range(_HALVINGS):
            middle = (ruled_out + possible) / 2
            if math.isinf(shown_above(values, middle, alpha / 2)):
                possible = middle
            else:
                ruled_out = middle
        return ruled_out

    return Interval(float(differences.mean()), lowest(differences), -lowest(-differences))


def detectable_mean(mean_square: float, count: int, alpha: float) -> float:
    """A mean that `count` differences would show to be above 0 with chance `POWER`. Infinity if none would.

    `mean_square` is that of the differences without it. All are taken to be -1, 0 or 1, the hardest case.
    """
    means = np.linspace(0, 1, 2001)
    losing = np.minimum(mean_square, 1 - means) / 2
    outcomes = [(losing + means, np.log1p(_STAKES)), (losing, np.log1p(-_STAKES))]
    growth = sum(chance * gain for chance, gain in outcomes)
    variance = np.maximum(sum(chance * gain**2 for chance, gain in outcomes) - growth**2, 0)
    reached = count * growth - ndtri(POWER) * np.sqrt(count * variance) >= math.log(len(_STAKES) / alpha)
    return float(means[reached.any(0)].min(initial=math.inf))


def _first(holds: np.ndarray) -> float:
    return 1 + int(holds.argmax()) if holds.any() else math.inf
