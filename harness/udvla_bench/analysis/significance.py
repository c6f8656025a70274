"""An exact paired test, Holm's correction, and how many episodes a difference takes."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.fft import irfft, next_fast_len
from scipy.special import ndtri

from udvla_bench.analysis.intervals import Floats

ALPHA = 0.05
POWER = 0.9
SMALLEST_P = 1e-12
"""Below this the transform's rounding would show."""
P_DIGITS = 4
MAX_LEVELS = 120


def sign_flip_test(differences: Floats) -> tuple[float, float]:
    """The p-values of a drop, and of a change either way, in the sum of paired differences.

    If two policies are alike, each difference is as likely to have the other sign (Fisher 1935).
    All 2^n sign patterns are counted, by convolution. On successes and failures this is McNemar's exact test.
    """
    changed = differences[np.abs(differences) > 1e-15]
    if not changed.size:
        return 1.0, 1.0
    sizes = _whole_sizes(np.abs(changed))
    total, gains = int(sizes.sum()), int(sizes[changed > 0].sum())
    length = next_fast_len(total + 1, real=True)
    angles = np.pi * np.arange(length // 2 + 1) / length
    spectrum = np.exp(-1j * total * angles)
    for size, count in zip(*np.unique(sizes, return_counts=True), strict=True):
        spectrum *= np.cos(size * angles) ** count
    at_most = np.cumsum(irfft(spectrum, length))
    drop, either = np.clip([at_most[gains], 2 * at_most[min(gains, total - gains)]], SMALLEST_P, 1)
    return float(drop), float(either)


def holm(p_values: Sequence[float]) -> list[float]:
    """Adjusted p-values (Holm 1979): rejecting those up to alpha errs at all with at most that chance."""
    order = np.argsort(p_values)
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(np.asarray(p_values)[order] * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1).tolist()


def detectable_drop(mean_square: float, size: float, alpha: float) -> float:
    """The drop that a one-sided test at `alpha` finds with chance `POWER`, as a share of the full score.

    `mean_square` is that of the paired differences without it. A drop d adds at most d to it, which
    keeps the answer above zero for two runs that agree on every episode.
    """
    pull = float(ndtri(1 - alpha) + ndtri(POWER)) ** 2 / size
    return pull / 2 + math.sqrt(pull**2 / 4 + pull * mean_square)


def episodes_to_settle(difference: float, mean_square: float, alpha: float = ALPHA) -> float:
    """How many paired episodes a two-sided test needs to find this difference with chance `POWER`."""
    return float(ndtri(1 - alpha / 2) + ndtri(POWER)) ** 2 * mean_square / difference**2


def _whole_sizes(sizes: Floats) -> np.ndarray:
    """Whole numbers in the same proportions, or near them: the test is exact for any sizes."""
    shares = sizes / sizes.max()
    distinct = np.unique(shares.round(12))[:MAX_LEVELS]
    scaled = np.arange(1, MAX_LEVELS)[:, None] * distinct
    fits = np.flatnonzero((np.abs(scaled - scaled.round()) < 1e-8).all(1))
    return np.maximum((shares * (fits[0] + 1 if fits.size else MAX_LEVELS)).round(), 1).astype(int)
