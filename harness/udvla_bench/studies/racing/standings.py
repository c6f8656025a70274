"""A race's judgement in figures and plain words."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from udvla_bench.analysis.betting import anytime_interval
from udvla_bench.analysis.intervals import Floats
from udvla_bench.analysis.order import Order
from udvla_bench.analysis.racing import BETS_ALPHA, Judgement, is_clear_lead, judge_race
from udvla_bench.analysis.scale import Scale, format_number
from udvla_bench.records.race import ContestantRecord, Gap
from udvla_bench.studies.racing.contestants import Contestant


@dataclass(frozen=True)
class Standings:
    contestants: Sequence[Contestant]
    scores: Sequence[Floats]
    """Of each, the finished beginning of the order, in subtasks done."""
    order: Order
    scale: Scale
    margin: float | None

    @cached_property
    def judgement(self) -> Judgement:
        margin = self.margin and self.margin / self.scale.full * self.order.mean_weight
        return judge_race(self._shares, len(self.order), margin)

    @cached_property
    def ranking(self) -> list[int]:
        """Those standing by their means, and then the others, the last to be dropped first."""
        dropped = self.judgement.dropped
        standing = sorted(self.judgement.standing, key=lambda number: -(self.mean(number) or 0))
        return standing + list(reversed(dropped))

    @property
    def winner(self) -> str | None:
        return self._label(self.ranking[0]) if self.judgement.ending == "decided" else None

    def judged(self, number: int) -> int:
        drop = self.judgement.dropped.get(number)
        return drop.after if drop else self.judgement.episodes

    def running_mean(self, number: int) -> Floats:
        count = self.judged(number)
        return self._shares[number][:count].cumsum() / self.order.weights[:count].cumsum() * self.scale.full

    def mean(self, number: int) -> float | None:
        return float(self.running_mean(number)[-1]) if self.judged(number) else None

    def gap_to_leader(self, number: int) -> Gap | None:
        leader, count = self.ranking[0], self.judged(number)
        if number == leader or not count:
            return None
        interval = anytime_interval(self._shares[number][:count] - self._shares[leader][:count], BETS_ALPHA)
        mean, low, high = (
            self.scale.full * max(-1, min(1, end / self.order.mean_weight)) for end in interval
        )
        return Gap(mean=mean, low=low, high=high)

    def record_of(self, number: int, played: int) -> ContestantRecord:
        drop = self.judgement.dropped.get(number)
        return ContestantRecord(
            label=self._label(number),
            folder=self.contestants[number].folder_name,
            played=played,
            judged=self.judged(number),
            mean=self.mean(number),
            gap_to_leader=self.gap_to_leader(number),
            dropped_by=self._label(drop.beaten_by) if drop else None,
        )

    def line(self) -> str:
        """The front of the field, for the progress bar."""
        standing = self.ranking[: len(self.judgement.standing)]
        means = [
            f"{self._label(each)} {self._number(mean)}" for each in standing if (mean := self.mean(each))
        ]
        return f"{len(standing)} standing" + (f": {', '.join(means[:3])}" if means else "")

    def verdict(self) -> str:
        judgement, (first, second, *_) = self.judgement, self.ranking
        leader, rival, played = (
            self._label(first),
            self._label(second),
            f"{judgement.episodes} {self.scale.unit}",
        )
        field = " and ".join(self._label(number) for number in judgement.standing)
        gap = self.gap_to_leader(second)
        reached = ""
        if gap:
            mean, low, high = (self._number(-end, signed=True) for end in (gap.mean, gap.high, gap.low))
            reached = f" {leader} less {rival}: {mean} [{low}, {high}]."
        if judgement.ending == "margin":
            return f"Any gap between {field} is smaller than {self.margin:g}, as {played} show.{reached}"
        if judgement.ending == "exhausted":
            return f"All {played} do not separate {field}.{reached}"
        if judgement.ending is None:
            return f"After {played}, {field} are not yet separated.{reached}"
        if len(self.contestants) == 2:
            return f"{leader} is better than {rival}, as {played} show."
        judged = [shares[: self.judged(number)] for number, shares in enumerate(self._shares)]
        doubt = "" if is_clear_lead(judged, first) else f" On other {self.scale.unit} another may be as good."
        return f"Full runs would rank {leader} first, as {played} show.{doubt}{reached}"

    @cached_property
    def _shares(self) -> list[Floats]:
        return [self.order.weighted(scores / self.scale.chain_length) for scores in self.scores]

    def _label(self, number: int) -> str:
        return self.contestants[number].label

    def _number(self, value: float, *, signed: bool = False) -> str:
        return format_number(value, self.scale.digits, signed=signed)
