"""Running all that a study file asks for, and nothing that is already done."""

import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from udvla_bench.errors import ChangedRun, UsageError, unknown_name
from udvla_bench.plugins import choose_policy, load_suite
from udvla_bench.running.evaluate import IncompleteRun, evaluate
from udvla_bench.running.planning import make_plan
from udvla_bench.running.settings import Selection
from udvla_bench.speed.timing import measure_speed
from udvla_bench.study.file import Cell, Study
from udvla_bench.study.training import StudyTraining
from udvla_bench.tables.ablations import ablation_settings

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

    def __init__(self, study: Study, out: Path, placement: dict[str, Any]) -> None:
        """`placement` holds the settings of `evaluate` that say where episodes run."""
        self._study = study
        self._out = out
        given = {name: value for name, value in placement.items() if value is not None}
        self._placement = {"workers": study.workers, "batch_size": study.batch_size, **given}
        for suite in study.suites:
            make_plan(load_suite(suite.name, suite.options).tasks, suite)
        for policy in study.policies:
            choose_policy(policy.policy, policy.checkpoint or policy.variant, policy.options)
            for kind, row in policy.rows.items():
                if row not in (known := ablation_settings(kind)):
                    raise unknown_name(f"{kind} row", row, known)
        self._training = StudyTraining(study, out)

    def run(self) -> Shortfall:
        """A run that cannot start or finish does not keep the others from running."""
        self._training.run()
        shortfall = Shortfall()
        # Policies keep their last weights, so runs of one checkpoint in a row load it once.
        available = (cell for cell in self._study.cells() if cell.policy.is_available)
        cells = sorted(available, key=lambda cell: self._checkpoint(cell) or "")
        for number, cell in enumerate(cells, start=1):
            print(f"[{number}/{len(cells)}] {cell}", file=sys.stderr)
            try:
                self._bring_up_to_date(cell)
            except (UsageError, IncompleteRun) as error:
                print(f"  {error}", file=sys.stderr)
                shortfall.reasons[cell.path] = str(error)
                if isinstance(error, UsageError):
                    shortfall.refused.add(cell.path)
        return shortfall

    def _checkpoint(self, cell: Cell) -> str | None:
        variant = cell.policy.variant
        return str(self._training.checkpoint(variant, cell.seed)) if variant else cell.policy.checkpoint

    def _bring_up_to_date(self, cell: Cell) -> None:
        folder = self._out / RUNS_FOLDER / cell.path
        try:
            self._measure(cell, folder)
        except ChangedRun as changed:
            (attic := self._out / "superseded").mkdir(exist_ok=True)
            kept = folder.replace(tempfile.mkdtemp(prefix=f"{'-'.join(cell.path.parts)}-", dir=attic))
            print(f"  Changed: {changed.changes}. The old run is now {kept}.", file=sys.stderr)
            self._measure(cell, folder)

    def _measure(self, cell: Cell, folder: Path) -> None:
        common: dict[str, Any] = {
            "checkpoint": self._checkpoint(cell),
            "policy_options": cell.policy.options,
            "suite_options": cell.suite.options,
            "label": cell.policy.label,
            "out": folder,
        }
        if cell.timing:
            data = self._training.data_folder if cell.policy.variant else None
            measure_speed(
                cell.suite.name, cell.policy.policy, batch_sizes=(1,), data=data, reuse=True, **common
            )
        else:
            selection = cell.suite.model_dump(include=set(Selection.model_fields))
            evaluate(
                cell.suite.name, cell.policy.policy, seed=cell.seed, **common, **selection, **self._placement
            )
