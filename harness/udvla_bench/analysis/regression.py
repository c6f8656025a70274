"""Whether a score has dropped, from as many episodes of a shuffled order as there was time for."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from udvla_bench.analysis.betting import detectable_mean, shown_above
from udvla_bench.analysis.checks import Check, Status
from udvla_bench.analysis.gate import SCORE_ALPHA, sensitivity
from udvla_bench.analysis.intervals import Floats
from udvla_bench.analysis.order import Order
from udvla_bench.analysis.scale import Scale
from udvla_bench.analysis.significance import POWER, detectable_drop, sign_flip_test


@dataclass(frozen=True)
class Regression:
    before: Floats
    after: Floats
    """The scores of the order's first episodes, in subtasks done."""
    order: Order
    scale: Scale
    share_of_alarms: float
    """Of the gate's.

    Half of that is for the bets, and half for an ordinary test if every episode is played.
    """
    identical: bool = False
    """Whether every action so far is the baseline's."""

    @cached_property
    def is_shown(self) -> bool:
        if math.isfinite(shown_above(self._losses, 0, self._alpha)):
            return True
        return self._is_whole and sign_flip_test(-self._losses)[0] <= self._alpha

    @property
    def detectable(self) -> float:
        """The drop that would have been shown with chance `POWER`, as a share of the full score."""
        count, mean_square = len(self.after), float(np.square(self._losses).mean())
        if self.identical:  # No drop is larger than the share of episodes whose actions change.
            drop = 0 if self._is_whole else 1 - (1 - POWER) ** (1 / count)
        elif self._is_whole:
            drop = detectable_drop(mean_square, count, self._alpha)
        else:
            drop = detectable_mean(mean_square, count, self._alpha)
        return drop / self.order.mean_weight

    def check(self, name: str, trouble: str | None) -> Check:
        """`trouble` is the error, if one ended the playing."""
        scale, count = self.scale, len(self.after)
        if not count:
            return Check(
                name, scale.measure, "incomplete", trouble or "No episode ended in time. Raise the budget."
            )
        weights = self.order.weights[:count]
        before, after = (
            np.average(each, weights=weights) / scale.chain_length for each in (self.before, self.after)
        )
        finding = f"{scale.text(before)} → {scale.text(after)} on {count} of {len(self.order)} {scale.unit}."
        status: Status = "passed"
        if self.is_shown:
            status, finding = "failed", f"{finding} That drop is more than noise."
        elif trouble:
            status, finding = "incomplete", f"{finding} Errors stopped it. {trouble}"
        elif self.identical:
            finding += " Every action is identical to the baseline's."
            if self.detectable:
                finding += (
                    f" A change that costs {scale.amount(min(self.detectable, 1))} would have shown in them, "
                    f"{POWER:.0%} of the time."
                )
        else:
            finding += f" {sensitivity(self.detectable, before, scale)}"
        return Check(name, scale.measure, status, finding)

    @property
    def _alpha(self) -> float:
        return SCORE_ALPHA * self.share_of_alarms / 2

    @property
    def _is_whole(self) -> bool:
        return len(self.after) == len(self.order)

    @cached_property
    def _losses(self) -> Floats:
        return self.order.weighted((self.before - self.after) / self.scale.chain_length)
