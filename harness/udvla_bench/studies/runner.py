"""Running all that a study file asks for, and nothing that is already done."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from udvla_bench.core.errors import UsageError
from udvla_bench.core.files import file_stem
from udvla_bench.core.progress import say
from udvla_bench.core.selection import Selection
from udvla_bench.records.folders import STUDY_FOLDER, set_aside
from udvla_bench.records.identity import ChangedRun
from udvla_bench.records.schema import Plan
from udvla_bench.records.timing import Timing
from udvla_bench.running.deadline import Deadline
from udvla_bench.running.diagnosis import validate_policy
from udvla_bench.running.evaluation import Evaluation, IncompleteRun
from udvla_bench.running.resources import Resources
from udvla_bench.running.settings import Reuse, RunSettings
from udvla_bench.running.simulators import Simulators
from udvla_bench.running.timing.measuring import SpeedSettings, measure_speed
from udvla_bench.studies.file import Cell, Study
from udvla_bench.studies.training import StudyTraining

RUNS_FOLDER = "runs"


@dataclass
class Shortfall:
    """The runs that did not complete, each with the reason."""

    reasons: dict[Path, str] = field(default_factory=dict)
    """By `Cell.path`."""
    refused: set[Path] = field(default_factory=set)
    """Those that did not start. What their folders hold may be of an earlier checkpoint."""


class StudyRunner:
    """Building one checks every name, option and recipe, so that no typo waits behind hours of work."""

    def __init__(self, study: Study, out: Path, resources: Resources, reuse: Reuse) -> None:
        self._study, self.out, self._reuse = study, out, reuse
        STUDY_FOLDER.refuse_other(out)
        self._resources = resources
        self._simulators: dict[tuple[str, ...], Simulators] = {}
        for cell in study.cells():
            Plan.of(self._simulators_of(cell).suite.tasks, cell.suite)
        for policy in study.policies:
            validate_policy(policy.request(policy.checkpoint or policy.variant))
        self._training = StudyTraining(study, out)

    def run(self, budget_s: float | None = None) -> Shortfall:
        """A run that cannot start or finish does not keep the others from running.

        The runs share `budget_s` equally. Collecting and training come before it.
        """
        shortfall, cells = Shortfall(), self.cells()
        with STUDY_FOLDER.claim(self.out):
            self.train()
            deadline = Deadline.after(budget_s)
            for place, cell in enumerate(cells):
                say(f"[{place + 1}/{len(cells)}] {cell}")
                try:
                    if cell.timing:
                        self.time(cell)
                        continue
                    share = deadline.share(sum(not each.timing for each in cells[place:]))
                    with self.evaluation(cell) as evaluation:
                        evaluation.complete(share if budget_s else None)
                except (UsageError, IncompleteRun) as error:
                    say(f"  {error}")
                    shortfall.reasons[cell.path] = str(error)
                    if isinstance(error, UsageError):
                        shortfall.refused.add(cell.path)
        return shortfall

    def cells(self) -> list[Cell]:
        """Policies keep their last weights, so runs of one checkpoint stand in a row, after its timings."""
        available = (cell for cell in self._study.cells() if cell.policy.is_available and not cell.lender)
        return sorted(available, key=lambda cell: (self._checkpoint(cell) or "", not cell.timing))

    def train(self) -> None:
        self._training.run(resume_anyway=self._reuse.resume_anyway)

    def time(self, cell: Cell) -> Timing:
        data, label = self._training.data_folder if cell.policy.variant else None, cell.policy.label
        settings = SpeedSettings(batch_sizes=(1,), data=data, out=self._folder(cell), label=label, reuse=True)
        return measure_speed(self._simulators_of(cell), cell.policy.request(self._checkpoint(cell)), settings)

    @contextmanager
    def evaluation(self, cell: Cell, *, stops_early: bool = False) -> Iterator[Evaluation]:
        """A stored run that cannot be continued moves to superseded/."""
        policy, folder = cell.policy, self._folder(cell)
        settings = RunSettings(
            **cell.suite.model_dump(include=set(Selection.model_fields)),
            seed=cell.seed,
            out=folder,
            label=policy.label,
            split=policy.split,
            batch_size=self._study.batch_size,
            resume_anyway=self._reuse.resume_anyway,
        )
        request = policy.request(self._checkpoint(cell))
        opened = partial(Evaluation, self._simulators_of(cell), request, settings, stops_early=stops_early)
        with ExitStack() as stack:
            try:
                evaluation = stack.enter_context(opened())
            except ChangedRun as changed:
                say(f"  Changed: {changed.changes}. The old run is now in {self._set_aside(cell, folder)}.")
                evaluation = stack.enter_context(opened())
            yield evaluation

    def _simulators_of(self, cell: Cell) -> Simulators:
        suite, wrappers = cell.suite, (*cell.suite.wrappers, *cell.policy.suite_wrappers)
        if (key := (suite.title, *wrappers)) not in self._simulators:
            self._simulators[key] = Simulators(
                suite.name, suite_options=suite.options, suite_wrappers=wrappers, resources=self._resources
            )
        return self._simulators[key]

    def _checkpoint(self, cell: Cell) -> str | None:
        variant = cell.policy.trained_name
        return str(self._training.checkpoint(variant, cell.seed)) if variant else cell.policy.checkpoint

    def _folder(self, cell: Cell) -> Path:
        """Empty, if the study starts afresh."""
        folder = self.out / RUNS_FOLDER / cell.path
        if self._reuse.fresh and folder.exists():
            self._set_aside(cell, folder)
        return folder

    def _set_aside(self, cell: Cell, folder: Path) -> Path:
        return set_aside(list(folder.iterdir()), self.out, file_stem("-".join(cell.path.parts)))
