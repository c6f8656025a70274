"""Playing a race block by block, and writing what it found."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from pydantic import Field, PositiveInt

from udvla_bench.analysis.order import BLOCK, Order
from udvla_bench.analysis.scale import Scale
from udvla_bench.core.errors import UsageError
from udvla_bench.core.files import write_atomically, write_model
from udvla_bench.core.options import parse_options
from udvla_bench.core.plugins import PolicyLike, WrapperLike
from udvla_bench.core.progress import Progress, say
from udvla_bench.core.suite import Suite
from udvla_bench.records.folders import RACE_FOLDER, delete_replaced
from udvla_bench.records.race import RaceRecord
from udvla_bench.records.schema import RACE_FILE, REPORT_FILE, Plan
from udvla_bench.reporting.render import render_tables
from udvla_bench.reporting.tables.race import race_table
from udvla_bench.running.deadline import Deadline
from udvla_bench.running.settings import Budget, RunSettings
from udvla_bench.running.simulators import Simulators
from udvla_bench.studies.racing.contestants import Contestant, gather_contestants
from udvla_bench.studies.racing.lineup import Lineup
from udvla_bench.studies.racing.standings import Standings

PLOT_FILE = "race.png"
_BLOCK_BY_TURNS = 100
"""A turn begins with loading the weights."""


class RaceSettings(RunSettings, Budget):
    margin: float | None = Field(None, gt=0, allow_inf_nan=False)
    """A gap too small to matter, in the unit of the score."""
    take_turns: bool = False
    block: PositiveInt | None = None


def race(
    suite: str | Suite[Any] | Simulators,
    policies: PolicyLike | Sequence[PolicyLike] | Mapping[str, PolicyLike],
    *,
    out: str | Path,
    checkpoints: str | Path | Sequence[str | Path] = (),
    margin: float | None = None,
    budget: str | float | None = None,
    policy_options: Mapping[str, Any] | None = None,
    policy_wrappers: Sequence[WrapperLike] = (),
    **settings: Any,
) -> RaceRecord:
    """Find the best of several policies or checkpoints in as few episodes as it takes, or resume doing so.

    `policies` may be a mapping from labels, and `checkpoints` may hold patterns. `budget` is in seconds, or
    text such as "6h". Further keywords are those of `evaluate`, with `take_turns` and `block`. Returns the
    content of `race.json`, whose `ending` is "incomplete" if errors stopped the race.
    """
    on_simulators = {
        name: settings.pop(name)
        for name in ("suite_options", "suite_wrappers", "workers", "gpus", "ray_address")
        if name in settings
    }
    if isinstance(suite, Simulators) and on_simulators:
        raise UsageError(f"Give {min(on_simulators)} to Simulators.")
    parsed = parse_options(RaceSettings, {**settings, "out": out, "margin": margin, "budget": budget}, "race")
    contestants = gather_contestants(
        [policies] if isinstance(policies, str) or callable(policies) else policies,
        [checkpoints] if isinstance(checkpoints, str | Path) else checkpoints,
        policy_options or {},
        policy_wrappers,
    )
    with (
        nullcontext(suite) if isinstance(suite, Simulators) else Simulators(suite, **on_simulators) as running
    ):
        return Race(running, contestants, parsed).run()


class Race:
    def __init__(
        self, simulators: Simulators, contestants: Sequence[Contestant], settings: RaceSettings
    ) -> None:
        assert settings.out
        self._simulators, self._contestants, self._settings = simulators, contestants, settings
        self._out, self._deadline = settings.out.expanduser().absolute(), Deadline.after(settings.budget)
        suite = simulators.suite
        self._scale, self._plan = Scale(suite.protocol.chain_length), Plan.of(suite.tasks, settings)
        self._order = Order.shuffled(self._plan, suite.tasks, settings.seed)
        self._lineup = Lineup(simulators, contestants, settings, self._out, take_turns=settings.take_turns)
        if settings.margin and settings.margin >= self._scale.full:
            raise UsageError(f"--margin is a gap in {self._scale.measure}, which runs to {self._scale.full}.")

    def run(self) -> RaceRecord:
        with RACE_FOLDER.claim(self._out), self._lineup as lineup:
            # Every policy and stored run is checked before the first episode.
            workers = max(lineup.loaded(number).workers for number in range(len(self._contestants)))
            block = self._settings.block or max(_BLOCK_BY_TURNS if lineup.takes_turns else BLOCK, 2 * workers)
            self._standings = self._judge()
            done, shown = self._standings.judgement.episodes, self._settings.progress
            with Progress(
                self._scale.unit.capitalize(), len(self._order), done=done, shown=shown
            ) as self._bar:
                trouble = self._play(block)
            return self._write(trouble)

    def _play(self, block: int) -> str | None:
        """Returns what stopped it, unless that was a verdict or the time."""
        trouble = None
        for end in self._order.block_ends(block):
            if self._standings.judgement.ending or trouble or self._deadline.passed():
                break
            if end <= self._standings.judgement.episodes:
                continue
            for number in self._standings.judgement.standing:
                if self._deadline.passed() or len(self._standings.scores[number]) >= end:
                    continue
                evaluation = self._lineup.loaded(number)
                if not (evaluation.play_all(self._order.keys(end), self._look) or self._deadline.passed()):
                    trouble = f"{self._contestants[number].label} lacks scores. {evaluation.trouble}"
                    break
            self._update_standings()
        return trouble

    def _look(self) -> bool:
        """Show the standings, and return whether the time is up."""
        standing, evaluations = self._standings.judgement.standing, self._lineup.evaluations
        played = sum(evaluations[number].scored for number in standing) / len(standing) / self._plan.repeats
        self._bar.update(played, self._standings.line)
        return self._deadline.passed()

    def _judge(self) -> Standings:
        evaluations = [self._lineup.evaluations[number] for number in range(len(self._contestants))]
        scores = [self._order.finished(evaluation.score_of) for evaluation in evaluations]
        return Standings(self._contestants, scores, self._order, self._scale, self._settings.margin)

    def _update_standings(self) -> None:
        known, self._standings = self._standings.judgement.dropped, self._judge()
        for number, drop in self._standings.judgement.dropped.items():
            self._lineup.unload(number)
            if number not in known and self._settings.progress:
                loser, winner = (self._contestants[each].label for each in (number, drop.beaten_by))
                say(f"After {drop.after} {self._scale.unit}, {loser} is out, behind {winner}.")

    def _write(self, trouble: str | None) -> RaceRecord:
        from udvla_bench.reporting.plots.race import race_plot

        standings, evaluations = self._standings, self._lineup.evaluations
        ending = standings.judgement.ending or ("incomplete" if trouble else "budget")
        cause = {"incomplete": f" {trouble}", "budget": " The time is up."}.get(ending, "")
        record = RaceRecord(
            benchmark=self._simulators.suite.protocol.benchmark,
            chain_length=self._scale.chain_length,
            seed=self._settings.seed,
            margin=self._settings.margin,
            ending=ending,
            winner=standings.winner,
            verdict=standings.verdict() + cause,
            planned=self._plan.size,
            saved=sum(self._plan.size - evaluation.scored for evaluation in evaluations.values()),
            contestants=tuple(
                standings.record_of(each, evaluations[each].scored) for each in standings.ranking
            ),
        )
        write_model(self._out / RACE_FILE, record)
        write_atomically(self._out / REPORT_FILE, render_tables([race_table(record)]).encode())
        plot = race_plot(record, [standings.running_mean(number) for number in standings.ranking])
        write_atomically(self._out / PLOT_FILE, plot.render("png"))
        for contestant in self._contestants if self._settings.replace and standings.judgement.ending else ():
            delete_replaced(self._out / contestant.folder_name)
        return record
