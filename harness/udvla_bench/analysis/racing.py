"""Who is still in a race, as a function of the scores alone. So blocks and restarts change no verdict."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations, permutations
from typing import Literal

from udvla_bench.analysis.betting import shown_above, shown_ahead
from udvla_bench.analysis.intervals import Floats
from udvla_bench.analysis.significance import ALPHA, sign_flip_test

BETS_ALPHA = 0.015
"""Of a duel's 5%. The rest is for an ordinary test at the end, which keeps the power of a full run."""

Ending = Literal["decided", "margin", "exhausted"]


@dataclass(frozen=True)
class Drop:
    beaten_by: int
    after: int
    """Episodes."""


@dataclass(frozen=True)
class Judgement:
    standing: list[int]
    dropped: dict[int, Drop]
    episodes: int
    """How many of each standing contestant's it rests on."""
    ending: Ending | None
    """None while more episodes could change it."""


def judge_race(scores: Sequence[Floats], total: int, margin: float | None = None) -> Judgement:
    """`scores` holds each contestant's finished beginning of one order of `total` episodes, in [0, 1].

    Of two, one is dropped once the other is shown to be better on such episodes. Of more, one is dropped once
    it is shown that full runs would put another ahead of it, which takes far fewer.
    """
    is_duel, standing = len(scores) == 2, list(range(len(scores)))
    gaps = {(a, b): _gaps(scores[a], scores[b]) for a, b in permutations(standing, 2)}
    beats = {
        pair: shown_above(gap, 0, BETS_ALPHA / 2)
        if is_duel
        else shown_ahead(gap, total, ALPHA / (len(scores) - 1))
        for pair, gap in gaps.items()
    }
    not_far_behind = {
        pair: shown_above(gap, -margin, BETS_ALPHA / 2) if margin else math.inf for pair, gap in gaps.items()
    }
    dropped: dict[int, Drop] = {}
    now = 0
    while len(standing) > 1:
        played = min(len(scores[each]) for each in standing)
        next_drop, winner, loser = min((beats[pair], *pair) for pair in permutations(standing, 2))
        all_close = max(now, *(not_far_behind[pair] for pair in permutations(standing, 2)))
        if all_close <= played and all_close < next_drop:
            return Judgement(standing, dropped, int(all_close), "margin")
        if next_drop > played:
            if played < total:
                return Judgement(standing, dropped, played, None)
            if not is_duel or sign_flip_test(gaps[0, 1])[1] > ALPHA - BETS_ALPHA:
                return Judgement(standing, dropped, total, "exhausted")
            next_drop, (winner, loser) = total, (0, 1) if gaps[0, 1].sum() > 0 else (1, 0)
        now = int(next_drop)
        dropped[loser] = Drop(winner, now)
        standing.remove(loser)
    return Judgement(standing, dropped, now, "decided")


def is_clear_lead(scores: Sequence[Floats], leader: int) -> bool:
    """Whether it is also shown to be better than each of the others, beyond these very episodes."""
    alpha = ALPHA / len(list(combinations(scores, 2))) / 2
    rivals = (own for number, own in enumerate(scores) if number != leader)
    return all(math.isfinite(shown_above(_gaps(scores[leader], own), 0, alpha)) for own in rivals)


def _gaps(first: Floats, second: Floats) -> Floats:
    shared = min(len(first), len(second))
    return first[:shared] - second[:shared]
