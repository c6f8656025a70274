"""Judging a study's runs against their baselines, inside a time budget."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from udvla_bench.analysis.checks import Check
from udvla_bench.analysis.gate import Pair, speed_checks
from udvla_bench.analysis.order import BLOCK, Order
from udvla_bench.analysis.protocols import require_one_protocol
from udvla_bench.analysis.regression import Regression
from udvla_bench.analysis.run import Run, load_run, require_episodes
from udvla_bench.core.errors import UsageError
from udvla_bench.core.progress import say
from udvla_bench.records.folders import STUDY_FOLDER
from udvla_bench.records.schema import HEADER_FILE, EpisodeKey, Plan
from udvla_bench.reporting.verdict import Verdict
from udvla_bench.running.deadline import Deadline
from udvla_bench.running.evaluation import BUDGET_ORDER, Evaluation
from udvla_bench.studies.file import Cell
from udvla_bench.studies.runner import StudyRunner

_FIRST_LOOK, _ENOUGH_IF_IDENTICAL = 4, 30
_RESERVE_SHARE, _LEAST_RESERVE_S, _MOST_RESERVE_S = 0.1, 3, 120
"""The end of the budget is kept for stopping and for writing the verdict."""


class _OutOfTime(BaseException):
    """Not an `Exception`, so that nothing takes it for a fault of the policy and tries again."""


@dataclass
class _Trial:
    """One run against its baseline. It can be judged at any moment."""

    baseline: Run
    order: Order
    """Tonight's, of the episodes that the baseline has."""
    evaluation: Evaluation
    same_actions: list[bool] = field(default_factory=list)
    trouble: str | None = None

    def regression(self, share_of_alarms: float) -> Regression:
        old = {record.key: record.score for record in self.baseline.scored}
        before, after = self.order.finished(old.get), self.order.finished(self.evaluation.score_of)
        identical = len(self.same_actions) >= len(after) and all(self.same_actions)
        return Regression(
            before[: len(after)], after, self.order, self.baseline.scale, share_of_alarms, identical
        )

    def compare_actions(self) -> None:
        """Until the first episode that differs."""
        if not all(self.same_actions):
            return
        runs, repeats = (self.baseline, self.evaluation.run), self.order.repeats
        records = [{record.key: record for record in run.scored} for run in runs]

        def is_same(key: EpisodeKey) -> bool:
            old, new = (run.rollout(own[key]) for run, own in zip(runs, records, strict=True))
            same_score = records[0][key].score == records[1][key].score
            return bool(old and new and same_score and np.array_equal(old.actions, new.actions))

        keys = self.order.keys(len(self.order.finished(self.evaluation.score_of)))
        self.same_actions = [
            all(map(is_same, keys[at : at + repeats])) for at in range(0, len(keys), repeats)
        ]


class Nightly:
    def __init__(self, runner: StudyRunner, baselines: Path, deadline: Deadline) -> None:
        self._runner, self._baselines = runner, baselines
        reserve_s = min(max(_RESERVE_SHARE * deadline.left_s, _LEAST_RESERVE_S), _MOST_RESERVE_S)
        self._last_episode, self._last_moment = (Deadline(deadline.at - reserve_s / n) for n in (1, 1.5))
        self._cells = runner.cells()
        self._share_of_alarms = 1 / max(1, sum(not cell.timing for cell in self._cells))
        self._trials: dict[Path, _Trial] = {}
        self._timed: list[Pair] = []
        self._obstacles = {
            cell.path: "The time was up before it began. Raise the budget." for cell in self._cells
        }

    def run(self, speed_tolerance: float) -> Verdict:
        """Call it from the main thread.

        Each run gets an equal share of the time that is left at its start.
        """
        with STUDY_FOLDER.claim(self._runner.out), suppress(_OutOfTime), _ending_at(self._last_moment):
            self._runner.train()
            for place, cell in enumerate(self._cells):
                say(f"[{place + 1}/{len(self._cells)}] {cell}")
                runs_left = sum(not each.timing for each in self._cells[place:])
                try:
                    self._measure(cell, self._last_episode.share(max(1, runs_left)))
                except UsageError as error:
                    self._obstacles[cell.path] = str(error)
        return Verdict(tuple(self._checks(speed_tolerance)))

    def _measure(self, cell: Cell, deadline: Deadline) -> None:
        if not ((folder := self._baselines / cell.path) / HEADER_FILE).exists():
            raise UsageError(f"There is no baseline in {folder}. Record it with `study --results`.")
        baseline = load_run(folder)
        if cell.timing:
            timing = self._runner.time(cell)
            require_one_protocol([baseline, timing])
            self._timed.append((timing, baseline))
            del self._obstacles[cell.path]
            return
        baseline = require_episodes(baseline)
        order = Order.shuffled(_fair_part(baseline, cell), baseline.header.suite.tasks, self._runner.out.name)
        with self._runner.evaluation(cell, stops_early=True) as evaluation:
            require_one_protocol([baseline, evaluation.run])
            trial = self._trials[cell.path] = _Trial(baseline, order, evaluation)
            del self._obstacles[cell.path]
            self._play(trial, deadline)

    def _play(self, trial: _Trial, deadline: Deadline) -> None:
        order, evaluation = trial.order, trial.evaluation
        looks = {_FIRST_LOOK, _ENOUGH_IF_IDENTICAL, *order.block_ends(max(BLOCK, 4 * evaluation.workers))}
        with evaluation.progress_bar:
            for end in sorted(looks):
                finished = evaluation.play_all(order.keys(end), deadline.passed)
                trial.compare_actions()
                if not (finished or deadline.passed()):
                    trial.trouble = evaluation.trouble
                regression = trial.regression(self._share_of_alarms)
                if end == _FIRST_LOOK and regression.identical and len(regression.after):
                    say("The first actions are identical to the baseline's, so a few more episodes will do.")
                is_settled = regression.is_shown or (regression.identical and end >= _ENOUGH_IF_IDENTICAL)
                if is_settled or not finished:
                    return

    def _checks(self, speed_tolerance: float) -> Iterator[Check]:
        pairs = list(self._timed)
        for cell in self._cells:
            if obstacle := self._obstacles.get(cell.path):
                yield Check(str(cell), "presence", "incomplete", obstacle)
            elif trial := self._trials.get(cell.path):
                regression, run = trial.regression(self._share_of_alarms), trial.evaluation.run
                check = regression.check(str(cell), trial.trouble)
                yield replace(check, marks=(*run.header.suite.caveats, *run.header.policy.caveats))
                if len(regression.after):
                    played = trial.order.plan(len(regression.after))
                    pairs.append((run.only(played), trial.baseline.only(played)))
        yield from speed_checks(pairs, speed_tolerance)


def _fair_part(baseline: Run, cell: Cell) -> Plan:
    """The study's episodes that the baseline has, without any that it has just because they end sooner."""
    tasks = baseline.header.suite.tasks
    order = Order.shuffled(Plan.of(tasks, cell.suite), tasks, BUDGET_ORDER)
    finished = order.finished({record.key: record.score for record in baseline.scored}.get)
    if not len(finished):
        raise UsageError(f"{baseline.folder} has too few episodes yet. Go on with `study --budget`.")
    return order.plan(len(finished))


@contextmanager
def _ending_at(deadline: Deadline) -> Iterator[None]:
    """Also stops what asks for no time, such as a download or a policy that is loading."""

    def stop(*_: object) -> None:
        raise _OutOfTime

    before = signal.signal(signal.SIGALRM, stop)
    signal.setitimer(signal.ITIMER_REAL, max(deadline.left_s, 1e-3))
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)
