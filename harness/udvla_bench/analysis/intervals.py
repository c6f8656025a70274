"""95% intervals for rates, means over tasks and paired differences.

The unit is the episode: average its repeats first. Tasks are fixed strata, so that differences
between tasks are not counted as noise. Leading array axes are independent data sets.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

Z = 1.959963984540054
Floats = NDArray[np.float64]


class Interval(NamedTuple):
    """Each field is a float, or an array of the inputs' leading axes."""

    mean: Any
    low: Any
    high: Any


def wilson_interval(rate: ArrayLike, size: ArrayLike) -> Interval:
    """Wilson's (1927) score interval. `size` may be an effective, fractional one."""
    mean, pull = np.asarray(rate, float), Z**2 / np.asarray(size, float)
    centre = (mean + pull / 2) / (1 + pull)
    half = np.sqrt(pull * mean * (1 - mean) + pull**2 / 4) / (1 + pull)
    return Interval(mean[()], np.clip(centre - half, 0, mean), np.clip(centre + half, mean, 1))


def mean_interval(tasks: Sequence[Floats], weights: Sequence[float]) -> Interval:
    """The weighted mean over tasks of values in [0, 1]; each task is (..., episodes).

    It is Wilson's interval at the sample size that the observed variance implies (a design effect,
    as in Kish 1965), and equals Wilson's for the successes and failures of one task.
    """
    mean, squares, size = _stratified_moments(tasks, weights)
    pooled = interval_from_moments(np.clip(mean, 0, 1), squares, size)
    return _widened_for_small_tasks(pooled, tasks, weights, least=0)


def interval_from_moments(mean: Any, squares: Any, size: float) -> Interval:
    """`mean_interval` from the mean and the sum of squared deviations of `size` values in [0, 1]."""
    # Wilson's own pseudo-observations, at 0 and 1, keep equal scores from giving a width of zero.
    prior = Z**2 / 4
    design_effect = (squares + prior) / (size * mean * (1 - mean) + prior)
    return wilson_interval(mean, size / design_effect)


def difference_interval(tasks: Sequence[Floats], weights: Sequence[float]) -> Interval:
    """The weighted mean over tasks of paired differences in [-1, 1], with Student's interval."""
    from scipy.special import stdtrit

    mean, squares, size = _stratified_moments(tasks, weights)
    # With no flip seen the half-width is Z²/size, Wilson's bound on the share that could flip.
    floor = Z**2 / size
    if size <= 1:
        return Interval(mean, mean * 0 - 1, mean * 0 + 1)
    half = np.maximum(stdtrit(size - 1, 0.975) * np.sqrt(squares / (size * (size - 1))), floor)
    pooled = Interval(mean, np.maximum(mean - half, -1), np.minimum(mean + half, 1))
    return _widened_for_small_tasks(pooled, tasks, weights, least=-1)


def running_interval(scores: Sequence[int], chain_length: int) -> tuple[float, float, float]:
    """The mean of some scores with its interval, as shares. Cheap: it ignores tasks and repeats."""
    mean, low, high = mean_interval([np.asarray(scores, float) / chain_length], [1.0])
    return float(mean), float(low), float(high)


def effective_size(sizes: Sequence[int], weights: Sequence[float]) -> float:
    """The size of an unweighted sample that is as precise. The weights sum to 1."""
    return 1 / sum(weight**2 / size for size, weight in zip(sizes, weights, strict=True))


def variance_of_mean(tasks: Sequence[Floats], weights: Sequence[float]) -> Any:
    """What the choice of episodes adds to the variance of the weighted mean."""
    _, squares, size = _stratified_moments(tasks, weights)
    return squares / (size * max(size - 1, 1))


def _stratified_moments(tasks: Sequence[Floats], weights: Sequence[float]) -> tuple[Any, Any, float]:
    """The mean, and the sum of squares and size of a plain sample whose mean is as variable."""
    sizes = [task.shape[-1] for task in tasks]
    means = [task.sum(-1) / size for task, size in zip(tasks, sizes, strict=True)]
    mean = sum(weight * task_mean for weight, task_mean in zip(weights, means, strict=True))
    count, size = sum(sizes), effective_size(sizes, weights)
    variance = 0.0
    for task, task_mean, weight, episodes in zip(tasks, means, weights, sizes, strict=True):
        if episodes > 1:
            spread = np.square(task - task_mean[..., None]).sum(-1) / (episodes - 1)
        else:  # One episode shows no spread of its own, so that between tasks stands in.
            spread = np.square(task_mean - mean) * count / max(count - 1, 1)
        variance += weight**2 * spread / episodes
    return mean, variance * size**2 * (count - 1) / count, size


def _widened_for_small_tasks(
    pooled: Interval, tasks: Sequence[Floats], weights: Sequence[float], least: int
) -> Interval:
    """A small task's few episodes may all agree by chance, and yet count for much.

    Values run up from `least`.
    So each end moves out to that of the tasks' own intervals, squared and added (Zou et al. 2009): not at all
    where episodes count equally, and all the way once one counts twice the average.
    """
    count = sum(task.shape[-1] for task in tasks)
    heaviest = max(weight * count / task.shape[-1] for task, weight in zip(tasks, weights, strict=True))
    if (share := min(heaviest - 1, 1)) < 1e-9:
        return pooled
    below = above = 0.0
    for task, weight in zip(tasks, weights, strict=True):
        scaled, size = (task - least) / (1 - least), task.shape[-1]
        own = interval_from_moments(np.clip(scaled.mean(-1), 0, 1), size * scaled.var(-1), size)
        if size < 3:  # Wilson's interval covers too little there.
            own = Interval(own.mean, 0, 1)
        below += (weight * (1 - least) * (own.mean - own.low)) ** 2
        above += (weight * (1 - least) * (own.high - own.mean)) ** 2
    mean, low, high = pooled
    return Interval(
        mean,
        low - share * np.maximum(low - (mean - np.sqrt(below)), 0),
        high + share * np.maximum(mean + np.sqrt(above) - high, 0),
    )
