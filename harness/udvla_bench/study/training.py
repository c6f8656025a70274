"""Collecting a study's data, and training the variants that are missing or out of date."""

import sys
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack
from pathlib import Path

from udvla_bench import machine
from udvla_bench.demonstrations.collecting import collect
from udvla_bench.demonstrations.settings import Collection
from udvla_bench.entry_points import load_entry_point
from udvla_bench.errors import UsageError
from udvla_bench.isolation.child import Child, ChildError
from udvla_bench.records.writer import LOGS_FOLDER, file_stem
from udvla_bench.study.file import Study
from udvla_bench.trainer import Trainer


class StudyTraining:
    """Building one checks every recipe, and does no work."""

    def __init__(self, study: Study, out: Path) -> None:
        self._data = study.data
        self._out = out
        self.data_folder = Path(study.data).expanduser() if isinstance(study.data, str) else out / "data"
        variants = dict.fromkeys(policy.variant for policy in study.policies if policy.variant)
        self._jobs: dict[Path, Trainer] = {}
        for seed in study.seeds:
            for variant in variants:
                folder = self.checkpoint(variant, seed)
                trainer_type = load_entry_point("trainer", study.trainer)
                self._jobs[folder] = trainer_type(study.recipe_of(variant), self.data_folder, seed, folder)

    def checkpoint(self, variant: str, seed: int) -> Path:
        return self._out / "checkpoints" / f"{file_stem(variant)}-seed{seed}"

    def run(self) -> None:
        if self._jobs and isinstance(self._data, Collection):
            try:
                collect(self._data, self.data_folder, replace=True)
            except ChildError as error:
                raise UsageError(f"Collecting into {self.data_folder} failed: {error}") from None
        if stale := [folder for folder, job in self._jobs.items() if not job.is_current()]:
            self._train(stale)

    def _train(self, folders: list[Path]) -> None:
        # Small models train faster one to a core than on all cores in turn.
        at_once = 1 if machine.gpu_names() else min(machine.core_count(), len(folders))
        threads = str(machine.core_count() // at_once)
        (logs := self._out / LOGS_FOLDER).mkdir(parents=True, exist_ok=True)
        print(f"Training {len(folders)} checkpoints, {at_once} at a time. Logs: {logs}", file=sys.stderr)

        def train(folder: Path) -> Path:
            log = logs / f"{folder.name}.log"
            with children.enter_context(Child({"OMP_NUM_THREADS": threads}, log)) as child:
                try:
                    job = self._jobs[folder]
                    child.build(lambda: job)
                    child.call("run")
                except ChildError as error:
                    raise UsageError(f"Training {folder.name} failed: {error.reason}. See {log}.") from None
            return folder

        with ThreadPoolExecutor(at_once) as pool, ExitStack() as children:
            try:
                for done, future in enumerate(as_completed(pool.submit(train, f) for f in folders), start=1):
                    print(f"Trained {future.result().name} ({done} of {len(folders)})", file=sys.stderr)
            finally:
                pool.shutdown(wait=False, cancel_futures=True)
