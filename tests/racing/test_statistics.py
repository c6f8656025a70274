"""Seeded simulations of unrelated runs, through the race's own judge and in its own blocks."""

import numpy as np
import pytest
from scipy.optimize import brentq

from tests.reports.runs import draw_chains, mean_length
from udvla_bench import Task
from udvla_bench.analysis.betting import anytime_interval, detectable_mean, shown_above, shown_ahead
from udvla_bench.analysis.order import Order
from udvla_bench.analysis.racing import BETS_ALPHA, judge_race
from udvla_bench.analysis.significance import sign_flip_test
from udvla_bench.records.schema import Plan


def order_of(*sizes, seed=0):
    tasks = [Task(name=f"t{n}", id=n, group="all", episodes=size) for n, size in enumerate(sizes)]
    return Order.shuffled(
        Plan(episodes={task.name: tuple(range(task.episodes)) for task in tasks}), tasks, seed
    )


def chains(lengths, trials, seed=0):
    """(trials, contestants, 1000) shares of five."""
    rates = [[brentq(lambda rate, goal=length: mean_length(rate) - goal, 0, 1)] for length in lengths]
    return draw_chains(np.random.default_rng(seed), rates, (trials, len(lengths), 1000)) / 5


def episodes(rates, trials):
    return 1.0 * (np.random.default_rng(0).random((trials, len(rates), 2000)) < np.array(rates)[:, None])


def simulate(trials, margin=None):
    """Each race's judgement, and the mean number of episodes that a contestant played."""
    total = trials.shape[-1]
    ends = np.array(list(order_of(total).block_ends()))
    judgements, played = [judge_race(scores, total, margin) for scores in trials], []
    for each in judgements:
        stops = [drop.after for drop in each.dropped.values()] + [each.episodes] * len(each.standing)
        played += list(ends[np.searchsorted(ends, stops)])
    return judgements, np.mean(played)


def share_won(judgements, by=None):
    return np.mean([each.ending == "decided" and by in (None, each.standing[0]) for each in judgements])


@pytest.mark.parametrize(
    "trials", [chains([4.3, 4.3], 2000), episodes([0.9, 0.9], 1500)], ids=["chains", "rates"]
)
def test_equal_policies_get_a_winner_at_most_five_percent_of_the_time(trials):
    rate = share_won(simulate(trials)[0])
    print(f"false alarms {rate:.1%}")
    assert 0.02 < rate <= 0.05


@pytest.mark.parametrize(
    "trials", [chains([4.2, 4.4], 600), episodes([0.92, 0.95], 600)], ids=["chains", "rates"]
)
def test_the_power_is_within_five_points_of_the_full_tests(trials):
    full = np.mean([sign_flip_test(second - first)[1] <= 0.05 for first, second in trials])
    power = share_won(simulate(trials)[0], by=1)
    print(f"power {power:.1%} against {full:.1%}")
    assert full > 0.8 and power >= full - 0.05


@pytest.mark.parametrize(
    ("trials", "most"),
    [(chains([4.1, 4.5], 1500), 330), (episodes([0.85, 0.95], 1500), 220)],
    ids=["chains", "rates"],
)
def test_large_gaps_are_settled_early(trials, most):
    judgements, played = simulate(trials)
    print(f"settled in {played:.0f}")
    assert share_won(judgements, by=1) > 0.99 and played <= most


def test_the_best_of_eight_costs_under_half_of_the_full_runs():
    trials = chains(np.linspace(3.7, 4.4, 8), 100)
    judgements, played = simulate(trials)
    kept = np.mean(
        [scores.sum(1).argmax() in each.standing for scores, each in zip(trials, judgements, strict=True)]
    )
    print(f"cost {played / 1000:.1%}, the full runs' winner kept {kept:.0%}")
    assert played <= 450 and kept >= 0.95


def test_a_margin_ends_a_race_of_equals_and_seldom_hides_a_gap_of_its_size():
    judgements, played = simulate(chains([4.3, 4.3], 200), margin=0.5 / 5)
    assert np.mean([each.ending == "margin" for each in judgements]) > 0.95 and played < 400
    assert np.mean([each.ending == "margin" for each in simulate(chains([4.1, 4.4], 400), 0.3 / 5)[0]]) < 0.02


def test_a_lead_that_could_still_end_in_a_tie_is_no_win():
    assert shown_ahead(np.array([1.0, -1.0]), 2, 0.05) == np.inf
    assert shown_ahead(np.array([1.0, 1.0, -1.0]), 3, 0.05) == 2
    assert judge_race(np.ones((3, 9)), 9).ending == "exhausted"


def test_how_far_each_has_played_changes_no_verdict():
    (scores,) = chains([3.6, 4.0, 4.4], 1)
    whole = judge_race(scores, 1000)
    stops = [whole.dropped[n].after if n in whole.dropped else whole.episodes for n in range(3)]
    assert judge_race([own[:stop] for own, stop in zip(scores, stops, strict=True)], 1000) == whole
    assert judge_race([own[: whole.episodes - 1] for own in scores], 1000).ending is None


def test_errors_and_short_episodes_finishing_first_bias_nothing():
    """Equal policies, of which one has lost or not yet finished a share of its failures."""
    order, rng, fair, naive = order_of(1000), np.random.default_rng(0), [], []
    for first, second in chains([3, 3], 200):
        known = (second == 1) | (rng.random(1000) < np.linspace(1, 0, 1000))
        by_key = {
            key: int(5 * score)
            for key, score, has in zip(order.keys(1000), second, known, strict=True)
            if has
        }
        fair.append(judge_race([first, order.finished(by_key.get) / 5], 1000))
        naive.append(judge_race([first[known], second[known]], 1000))
    assert share_won(fair) <= 0.02 and share_won(naive) > 0.5


def test_the_order_mixes_tasks_weighs_them_equally_and_survives_a_larger_plan():
    order = order_of(10, 90)
    assert order.episodes != order_of(10, 90, seed=1).episodes
    assert [each for each in order_of(20, 90).episodes if each in order.episodes] == order.episodes
    in_small_task = np.array([task == "t0" for task, _ in order.episodes], float)
    assert order.weighted(in_small_task).mean() / order.mean_weight == pytest.approx(0.5)


def test_the_interval_covers_wherever_one_stops():
    covered = []
    for first, second in chains([4.0, 4.2], 150):
        gaps = second - first
        most_flattering = 20 + (gaps.cumsum() / np.sqrt(np.arange(1, 1001)))[20:].argmax()
        _, low, high = anytime_interval(gaps[:most_flattering], BETS_ALPHA)
        covered.append(low <= 0.2 / 5 <= high)
    assert np.mean(covered) >= 0.95


@pytest.mark.parametrize("count", [60, 400])
def test_the_drop_that_the_nightly_says_it_would_catch_is_caught(count):
    rng = np.random.default_rng(0)
    before, after = 1.0 * (rng.random((2, 300, count)) < 0.9)
    drop = detectable_mean(np.square(before - after).mean(), count, 0.01)
    lowered = after * (rng.random(after.shape) > drop / 0.9)
    assert drop < 0.6 and np.mean([np.isfinite(shown_above(row, 0, 0.01)) for row in before - lowered]) >= 0.9
