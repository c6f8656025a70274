"""Collecting a study's data, and training the variants that are missing or out of date."""

from functools import partial
from pathlib import Path
from typing import Any

from udvla_bench.core import machine
from udvla_bench.core.entry_points import load_entry_point
from udvla_bench.core.errors import UsageError
from udvla_bench.core.files import file_stem
from udvla_bench.core.process import ChildProcess, ProcessError
from udvla_bench.core.progress import say
from udvla_bench.core.trainer import Trainer
from udvla_bench.data.demonstrations.settings import Collection
from udvla_bench.records.folders import set_aside
from udvla_bench.records.schema import LOGS_FOLDER
from udvla_bench.running.collecting import collect_exactly
from udvla_bench.running.pool import JobList, Pool, Slot
from udvla_bench.studies.file import Study

_PRETRAINED = "pretrained"


class StudyTraining:
    """Building one checks every recipe, and does no work."""

    def __init__(self, study: Study, out: Path) -> None:
        self._data = study.data
        self._out = out
        self.data_folder = Path(study.data).expanduser() if isinstance(study.data, str) else out / "data"
        self._jobs: dict[Path, Trainer] = {}
        self._waves: tuple[list[Path], list[Path]] = [], []
        for (variant, seed), recipe in _recipes(study).items():
            folder, start = self.checkpoint(variant, seed), self.checkpoint(_PRETRAINED, seed)
            trainer_type = load_entry_point("trainer", study.trainer)
            self._jobs[folder] = trainer_type(_starting_from(start, recipe), self.data_folder, seed, folder)
            self._waves[folder != start].append(folder)

    def checkpoint(self, variant: str, seed: int) -> Path:
        return self._out / "checkpoints" / f"{file_stem(variant)}-seed{seed}"

    def run(self, *, resume_anyway: bool) -> None:
        if self._jobs and isinstance(self._data, Collection):
            try:
                collect_exactly(self._data, self.data_folder, resume_anyway=resume_anyway)
            except ProcessError as error:
                raise UsageError(f"Collecting into {self.data_folder} failed: {error}") from None
        for wave in self._waves:
            self._bring_up_to_date(wave)

    def _bring_up_to_date(self, folders: list[Path]) -> None:
        stale = [folder for folder in folders if not self._jobs[folder].is_current()]
        for folder in stale:
            if self._jobs[folder].holds_other_work():
                kept = set_aside(list(folder.iterdir()), self._out, folder.name)
                say(f"{folder.name} is out of date, and is now in {kept}.")
        if stale:
            self._train_all(stale)

    def _train_all(self, folders: list[Path]) -> None:
        # Small models train faster one to a core than on all cores in turn.
        at_once = 1 if machine.gpu_names() else min(machine.core_count(), len(folders))
        env = {"OMP_NUM_THREADS": str(machine.core_count() // at_once)}
        (logs := self._out / LOGS_FOLDER).mkdir(parents=True, exist_ok=True)
        say(f"Training {len(folders)} checkpoints, {at_once} at a time. Logs: {logs}")
        trained: list[Path] = []

        def train(folder: Path, slot: Slot) -> None:
            job, path = self._jobs[folder], logs / f"{folder.name}.log"
            with path.open("ab") as log:
                try:
                    slot.worker(folder, partial(ChildProcess, env, log), lambda: job).call(_train)
                except ProcessError as error:
                    log.write(error.output.encode(errors="replace"))
                    raise UsageError(f"Training {folder.name} failed: {error.reason}. See {path}.") from None
            slot.release()
            trained.append(folder)
            say(f"Trained {folder.name} ({len(trained)} of {len(folders)})")

        Pool().run(JobList(partial(train, folder) for folder in folders), at_once)


def _recipes(study: Study) -> dict[tuple[str, int], dict[str, Any]]:
    """Of each checkpoint that a run needs, by its name and seed."""
    recipes = {}
    for cell in sorted(study.cells(), key=lambda cell: cell.seed):
        if cell.lender or not (name := cell.policy.trained_name):
            continue
        if study.pretraining:
            if name == _PRETRAINED:
                raise UsageError(f"A variant is named {_PRETRAINED}, as the [pretraining] is. Rename it.")
            recipes[_PRETRAINED, cell.seed] = study.pretraining
        recipes[name, cell.seed] = study.recipe_of(cell.policy)
    return recipes


def _starting_from(start: Path, recipe: Any) -> Any:
    if isinstance(recipe, dict):
        return {key: _starting_from(start, value) for key, value in recipe.items()}
    return str(start) if recipe == f"{{{_PRETRAINED}}}" else recipe


def _train(trainer: Trainer) -> None:
    trainer.run()
