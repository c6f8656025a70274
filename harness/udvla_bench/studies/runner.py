"""Running all that a study file asks for, and nothing that is already done."""

from dataclasses import dataclass, field
from pathlib import Path

from udvla_bench.core.errors import UsageError
from udvla_bench.core.files import file_stem
from udvla_bench.core.finding import file_of
from udvla_bench.core.plugins import PolicyRequest
from udvla_bench.core.process import ProcessError, run_isolated
from udvla_bench.core.progress import say
from udvla_bench.core.selection import Selection
from udvla_bench.records.folders import STUDY_FOLDER, set_aside
from udvla_bench.records.identity import ChangedRun
from udvla_bench.records.schema import Plan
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
        self._study, self._out, self._reuse = study, out, reuse
        STUDY_FOLDER.refuse_other(out)
        self._simulators = {
            suite.title: Simulators(
                suite.name, suite_options=suite.options, suite_wrappers=suite.wrappers, resources=resources
            )
            for suite in study.suites
        }
        for suite in study.suites:
            Plan.of(self._simulators[suite.title].suite.tasks, suite)
        for policy in study.policies:
            _validate(policy.request(policy.checkpoint or policy.variant))
        self._training = StudyTraining(study, out)

    def run(self) -> Shortfall:
        """A run that cannot start or finish does not keep the others from running."""
        shortfall = Shortfall()
        # Policies keep their last weights, so runs of one checkpoint in a row load it once.
        available = (cell for cell in self._study.cells() if cell.policy.is_available)
        cells = sorted(available, key=lambda cell: self._checkpoint(cell) or "")
        with STUDY_FOLDER.claim(self._out):
            self._training.run(resume_anyway=self._reuse.resume_anyway)
            for number, cell in enumerate(cells, start=1):
                say(f"[{number}/{len(cells)}] {cell}")
                try:
                    self._bring_up_to_date(cell)
                except (UsageError, IncompleteRun) as error:
                    say(f"  {error}")
                    shortfall.reasons[cell.path] = str(error)
                    if isinstance(error, UsageError):
                        shortfall.refused.add(cell.path)
        return shortfall

    def _checkpoint(self, cell: Cell) -> str | None:
        variant = cell.policy.variant
        return str(self._training.checkpoint(variant, cell.seed)) if variant else cell.policy.checkpoint

    def _bring_up_to_date(self, cell: Cell) -> None:
        folder = self._out / RUNS_FOLDER / cell.path
        if self._reuse.fresh and folder.exists():
            self._set_aside(cell, folder)
        try:
            self._measure(cell, folder)
        except ChangedRun as changed:
            say(f"  Changed: {changed.changes}. The old run is now in {self._set_aside(cell, folder)}.")
            self._measure(cell, folder)

    def _set_aside(self, cell: Cell, folder: Path) -> Path:
        return set_aside(list(folder.iterdir()), self._out, file_stem("-".join(cell.path.parts)))

    def _measure(self, cell: Cell, folder: Path) -> None:
        policy, simulators = cell.policy, self._simulators[cell.suite.title]
        request = policy.request(self._checkpoint(cell))
        if cell.timing:
            data = self._training.data_folder if policy.variant else None
            timing = SpeedSettings(batch_sizes=(1,), data=data, out=folder, label=policy.label, reuse=True)
            measure_speed(simulators, request, timing)
            return
        settings = RunSettings(
            **cell.suite.model_dump(include=set(Selection.model_fields)),
            seed=cell.seed,
            out=folder,
            label=policy.label,
            split=policy.split,
            batch_size=self._study.batch_size,
            resume_anyway=self._reuse.resume_anyway,
        )
        with Evaluation(simulators, request, settings) as evaluation:
            evaluation.complete()


def _validate(request: PolicyRequest) -> None:
    """A user's file is imported apart, as two policies' neighbouring modules may share names."""
    if not file_of(request.policy):
        _choose(request)
        return
    try:
        run_isolated(_choose, request, timeout_s=RunSettings().policy_timeout_s)
    except ProcessError as error:
        raise UsageError(f"{request.policy} failed to import: {error}") from None


def _choose(request: PolicyRequest) -> None:
    request.choose()
