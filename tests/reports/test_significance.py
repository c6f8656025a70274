import itertools

import numpy as np
import pytest
from scipy import stats

from tests.reports.runs import draw_chains, mean_length
from udvla_bench.analysis.gate import SCORE_ALPHA, SPEED_ALPHA
from udvla_bench.analysis.intervals import Interval
from udvla_bench.analysis.ranking import rank_ranges
from udvla_bench.analysis.significance import detectable_drop, episodes_to_settle, holm, sign_flip_test
from udvla_bench.analysis.slowdown import Sample, Timings

PAPER_RATES = np.array([0.992, 0.968, 0.936, 0.904, 0.840])


def chains_at(rates, luck):
    return (luck[..., None] < rates).sum(-1)


def lowered(rates, drop):
    """The rates once each subtask has the further chance of failing that costs `drop` in length."""
    candidates = rates * np.linspace(0.9, 1, 20001)[:, None] ** np.arange(1, 6)
    return candidates[np.abs(candidates.sum(1) - (rates.sum() - drop)).argmin()]


def alarms(differences, alpha=SCORE_ALPHA):
    return np.mean([sign_flip_test(row)[0] <= alpha for row in differences])


@pytest.mark.parametrize("seed", range(6))
def test_p_values_equal_those_of_every_sign_pattern(seed):
    differences = np.random.default_rng(seed).integers(-11, 12, 10) / 7
    sums = np.array(list(itertools.product([-1, 1], repeat=10))) @ differences
    seen = differences.sum()
    assert sign_flip_test(differences) == pytest.approx(
        (np.mean(sums <= seen + 1e-9), np.mean(np.abs(sums) >= abs(seen) - 1e-9))
    )


@pytest.mark.parametrize(("better", "worse"), [(0, 5), (30, 50), (400, 400), (1100, 1000)])
def test_successes_and_failures_get_mcnemars_exact_test(better, worse):
    differences = np.array([1.0] * better + [-1.0] * worse + [0.0] * 50)
    expected = [stats.binomtest(better, better + worse, alternative=a).pvalue for a in ("less", "two-sided")]
    assert sign_flip_test(differences) == pytest.approx(expected)


def test_holm_steps_down_and_keeps_the_order():
    assert holm([0.04, 0.01, 0.03, 0.9, 0.005]) == pytest.approx([0.09, 0.04, 0.09, 0.9, 0.025])
    assert holm([0.6, 0.7]) == [1, 1]


def test_the_gate_raises_at_most_five_percent_false_alarms():
    rng = np.random.default_rng(0)
    before, after = chains_at(PAPER_RATES, rng.random((2, 3000, 1000)))
    assert 0.03 < alarms(after - before) <= 0.05


def test_false_alarms_stay_at_five_percent_over_several_pairs():
    before, after = draw_chains(np.random.default_rng(0), 0.9, (2, 1500, 4, 200))
    nights = [[sign_flip_test(pair)[0] for pair in night] for night in after - before]
    assert np.mean([min(holm(night)) <= SCORE_ALPHA for night in nights]) <= 0.05
    assert np.mean([min(night) <= SCORE_ALPHA for night in nights]) > 0.12


def test_timings_at_the_edge_of_the_tolerance_keep_to_their_share_of_alarms():
    times = np.random.default_rng(0).lognormal(4, 0.3, (3000, 2, 12))
    samples = [(Sample(old, {"hardware": 1}), Sample(1.25 * new, {"hardware": 1})) for old, new in times]
    statuses = [Timings("", "", *pair, ()).check(0.25, SPEED_ALPHA).status for pair in samples]
    assert 0 < statuses.count("failed") / len(statuses) < 0.01


def power(rates, shared_luck):
    """Against a drop of 0.15 on 1000 chains, of which the share `shared_luck` go alike but for the drop."""
    old_luck, fresh, same = np.random.default_rng(0).random((3, 1500, 1000))
    new_luck = np.where(same < shared_luck, old_luck, fresh)
    return alarms(chains_at(lowered(rates, 0.15), new_luck) - chains_at(rates, old_luck))


def test_the_gate_catches_a_drop_of_015_from_the_papers_rates():
    assert power(PAPER_RATES, 0) >= 0.9 and power(PAPER_RATES, 0.6) >= 0.99


@pytest.mark.parametrize(("success", "unpaired"), [(0.975, 0.85), (0.95, 0.67), (0.927, 0.56)])
def test_more_variable_scores_need_pairing_to_show_that_drop(success, unpaired):
    rates = success ** np.arange(1, 6)
    assert power(rates, 0) == pytest.approx(unpaired, abs=0.02) and power(rates, 0.6) >= 0.9


@pytest.mark.parametrize("shared_luck", [0, 0.9, 1])
def test_the_drop_that_the_gate_says_it_would_catch_is_caught(shared_luck):
    old_luck, fresh, same = np.random.default_rng(0).random((3, 800, 500))
    rates, new_luck = 0.93 ** np.arange(1, 6), np.where(same < shared_luck, old_luck, fresh)
    before = chains_at(rates, old_luck)
    drop = 5 * detectable_drop(np.square((chains_at(rates, new_luck) - before) / 5).mean(), 500, SCORE_ALPHA)
    assert alarms(chains_at(lowered(rates, drop), new_luck) - before) >= 0.9
    assert drop < {0: 0.4, 0.9: 0.18, 1: 0.1}[shared_luck]


def test_the_episodes_said_to_settle_a_gap_do():
    rng = np.random.default_rng(0)
    sample = draw_chains(rng, 0.85, 100_000) - draw_chains(rng, 0.9, 100_000)
    size = round(episodes_to_settle(mean_length(0.85) - mean_length(0.9), np.square(sample).mean()))
    differences = draw_chains(rng, 0.85, (1000, size)) - draw_chains(rng, 0.9, (1000, size))
    assert 0.86 < np.mean([sign_flip_test(row)[1] <= 0.05 for row in differences]) < 0.94


def test_scores_within_noise_share_their_ranks():
    scores = [Interval(mean, mean - 1, mean + 1) for mean in (20, 11, 10, 9, 0)]
    assert rank_ranges(scores) == [(1, 1), (2, 3), (2, 4), (3, 4), (5, 5)]
