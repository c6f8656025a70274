"""Coverage is measured by seeded simulation, on many data sets at once."""

import numpy as np
import pytest
from scipy import stats
from scipy.special import expit, logit

from tests.reports.runs import draw_chains, mean_length
from udvla_bench.analysis.intervals import (
    difference_interval,
    mean_interval,
    running_interval,
    wilson_interval,
)
from udvla_bench.analysis.training_seeds import seeded_difference, seeded_mean

TRIALS = 4000


def coverage(interval, truth):
    return np.mean((interval.low <= truth) & (truth <= interval.high))


def task_rates(tasks, rate, spread):
    return expit(logit(rate) + spread * np.linspace(-1.5, 1.5, tasks))


def draw_task(rng, rate, episodes, repeats):
    """Some episodes are harder than others, so their repeats are correlated."""
    difficulty = rng.beta(2 * rate, 2 - 2 * rate, (TRIALS, episodes)) if repeats > 1 else rate
    return rng.binomial(repeats, difficulty, (TRIALS, episodes)) / repeats


@pytest.mark.parametrize(("successes", "size"), [(0, 24), (24, 24), (1, 1), (13, 24), (470, 500)])
def test_one_task_of_successes_and_failures_gets_wilsons_interval(successes, size):
    expected = stats.binomtest(successes, size).proportion_ci(method="wilson")
    outcomes = (np.arange(size) < successes).astype(float)
    for interval in (wilson_interval(successes / size, size), mean_interval([outcomes], [1])):
        assert interval == pytest.approx((successes / size, *expected))


@pytest.mark.parametrize("size", [24, 50, 96, 500])
def test_wilson_covers_on_average_over_rates(size):
    successes, rates = np.arange(size + 1)[:, None], np.linspace(0.05, 0.95, 91)
    interval = wilson_interval(successes / size, size)
    covered = (interval.low <= rates) & (rates <= interval.high)
    assert 0.94 < (stats.binom.pmf(successes, size, rates) * covered).sum(0).mean() < 0.96


@pytest.mark.parametrize("chains", [100, 500, 1000])
@pytest.mark.parametrize("success", [0.4, 0.7, 0.9, 0.975])
def test_chain_length_intervals_cover(chains, success):
    rng = np.random.default_rng(chains)
    before, after = (draw_chains(rng, rate, (TRIALS, chains)) / 5 for rate in (success, success - 0.02))
    gap = mean_length(success - 0.02) - mean_length(success)
    assert 0.93 <= coverage(mean_interval([before], [1]), mean_length(success) / 5) <= 0.97
    assert 0.93 <= coverage(difference_interval([after - before], [1]), gap / 5) <= 0.97


@pytest.mark.parametrize(
    ("tasks", "episodes", "repeats"), [(4, 24, 1), (4, 24, 5), (10, 10, 1), (10, 50, 1), (40, 5, 1)]
)
@pytest.mark.parametrize(("rate", "spread"), [(0.1, 1), (0.6, 2), (0.93, 1)])
def test_means_over_tasks_cover(tasks, episodes, repeats, rate, spread):
    rng, rates, weights = np.random.default_rng(tasks), task_rates(tasks, rate, spread), [1 / tasks] * tasks
    before = [draw_task(rng, rate, episodes, repeats) for rate in rates]
    changes = [
        draw_task(rng, 0.95 * r, episodes, repeats) - old for r, old in zip(rates, before, strict=True)
    ]
    assert 0.93 <= coverage(mean_interval(before, weights), rates.mean()) <= 0.97
    assert 0.93 <= coverage(difference_interval(changes, weights), -0.05 * rates.mean()) <= 0.97


@pytest.mark.parametrize(
    "sizes", [(3, 100, 100), (5, 50, 50), (5, 20, 20, 20), (1, 50, 50), (2, 2, 200), (15, 200, 40), (4, 40)]
)
@pytest.mark.parametrize(("first", "others"), [(0.7, 0.9), (0.5, 0.95), (0.2, 0.05), (0.5, 0.5), (0.9, 0.5)])
def test_tasks_of_unequal_size_cover(sizes, first, others):
    rng, weights = np.random.default_rng(0), [1 / len(sizes)] * len(sizes)
    rates = [first] + [others] * (len(sizes) - 1)
    before = [draw_task(rng, rate, size, 1) for rate, size in zip(rates, sizes, strict=True)]
    after = [
        draw_task(rng, rate, size, 1) for rate, size in zip([0.6 * first, *rates[1:]], sizes, strict=True)
    ]
    changes = [new - old for old, new in zip(before, after, strict=True)]
    assert coverage(mean_interval(before, weights), np.mean(rates)) >= 0.93
    assert coverage(difference_interval(changes, weights), -0.4 * first / len(sizes)) >= 0.93


@pytest.mark.parametrize("rate", [0.1, 0.5, 0.9])
def test_one_episode_a_task_errs_on_the_wide_side(rate):
    rng, rates = np.random.default_rng(0), task_rates(10, rate, 1)
    assert coverage(mean_interval([draw_task(rng, r, 1, 1) for r in rates], [0.1] * 10), rates.mean()) >= 0.93


@pytest.mark.parametrize("score", [0, 3, 5])
def test_equal_scores_leave_room_for_what_was_not_seen(score):
    widths = [np.ptp(running_interval([score] * chains, 5)) for chains in (1, 10, 1000)]
    assert widths[0] > 0.7 and widths[1] > 0.26 and 0.003 < widths[2] < 0.005


def test_runs_that_agree_everywhere_may_still_differ():
    assert difference_interval([np.zeros(100)], [1]) == pytest.approx((0, -0.0384, 0.0384), abs=1e-4)
    assert difference_interval([np.ones(1)], [1]) == (1, -1, 1)


@pytest.mark.parametrize("seed_spread", [0, 0.01, 0.03])
def test_three_training_seeds_on_shared_chains_cover(seed_spread):
    rng, trials, chains = np.random.default_rng(1), 2000, 200
    hardness = rng.choice([-0.05, 0.05], (trials, 1, chains))

    def recipe(success):
        luck = seed_spread * np.clip(rng.standard_normal((trials, 3, 1)), -3, 3)
        truth = np.mean([mean_length(success + luck + shift) for shift in (-0.05, 0.05)])
        return draw_chains(rng, success + luck + hardness, (trials, 3, chains)) / 5, truth / 5

    (before, old), (after, new) = recipe(0.8), recipe(0.84)
    assert 0.93 <= coverage(seeded_mean([before], [1]), old) <= 0.995
    assert 0.93 <= coverage(seeded_difference([before], [after], [1], same_weights=False), new - old) <= 0.995
    if seed_spread > 0.02:
        assert coverage(mean_interval([before.mean(1)], [1]), old) < 0.85
