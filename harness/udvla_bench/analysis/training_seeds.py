"""Intervals for a recipe that was trained under several seeds and evaluated on the same episodes.

Seeds and episodes are crossed random effects. Each task is (..., seeds, episodes), of values in [0, 1].
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.special import stdtrit

from udvla_bench.analysis.intervals import (
    Floats,
    Interval,
    Z,
    difference_interval,
    mean_interval,
    variance_of_mean,
)


def seeded_mean(tasks: Sequence[Floats], weights: Sequence[float]) -> Interval:
    """With one seed this is `mean_interval`."""
    return _widened(mean_interval([task.mean(-2) for task in tasks], weights), [tasks], weights, 0)


def seeded_difference(
    before: Sequence[Floats], after: Sequence[Floats], weights: Sequence[float], *, same_weights: bool
) -> Interval:
    """After less before. With `same_weights`, seed i of both sides is one checkpoint, whose luck cancels."""
    pairs = list(zip(before, after, strict=True))
    over_episodes = difference_interval([new.mean(-2) - old.mean(-2) for old, new in pairs], weights)
    recipes = [[new - old for old, new in pairs]] if same_weights else [before, after]
    return _widened(over_episodes, recipes, weights, -1)


def _widened(
    base: Interval, recipes: Sequence[Sequence[Floats]], weights: Sequence[float], least: int
) -> Interval:
    """Add the seeds' variance to an interval over episodes, with Satterthwaite's degrees of freedom."""
    parts = [_seed_variance(tasks, weights) for tasks in recipes if tasks[0].shape[-2] > 1]
    if not parts:
        return base
    over_episodes = ((base.high - base.low) / (2 * Z)) ** 2
    total = over_episodes + np.maximum(sum(between - noise for between, noise, _ in parts), 0)
    # Doubled, as a few seeds that happen to agree would otherwise claim many degrees of freedom.
    uncertainty = 2 * sum(between**2 / freedom for between, _, freedom in parts)
    freedom = np.maximum(total**2 / np.maximum(uncertainty, 1e-30), min(freedom for _, _, freedom in parts))
    extra = np.maximum(stdtrit(freedom, 0.975) ** 2 * total - Z**2 * over_episodes, 0)
    low = base.mean - np.sqrt((base.mean - base.low) ** 2 + extra)
    high = base.mean + np.sqrt((base.high - base.mean) ** 2 + extra)
    return Interval(base.mean, np.maximum(low, least), np.minimum(high, 1))


def _seed_variance(tasks: Sequence[Floats], weights: Sequence[float]) -> tuple[Any, Any, int]:
    """The mean's variance as the seeds' scatter shows it, the part that is episode noise, and its freedom."""
    seeds = tasks[0].shape[-2]
    scores = np.asarray(sum(weight * task.mean(-1) for task, weight in zip(tasks, weights, strict=True)))
    residuals = [task - task.mean(-2, keepdims=True) for task in tasks]
    noise = variance_of_mean(residuals, weights).mean(-1) / (seeds - 1)
    return scores.var(-1, ddof=1) / seeds, noise, seeds - 1
