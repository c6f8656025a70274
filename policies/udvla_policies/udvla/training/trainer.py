"""One training job: what identifies it, whether it is done, and where its files go."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from udvla_bench import (
    Demonstrations,
    Trainer,
    UsageError,
    fingerprint,
    fingerprint_files,
    open_demonstrations,
    parse_options,
)
from udvla_policies.udvla.description import DESCRIPTION_FILE, read_description
from udvla_policies.udvla.training.recipe import Recipe

TRAINING_VERSION = 1
"""Raised when the same recipe would give other tokens or weights, so that older ones count as out of date."""

RESUME_FOLDER = "resume"
_TOKENS_FOLDER = ".tokens"


class UdvlaTrainer(Trainer):
    """Trains UD-VLA from a recipe: nano from scratch, or any size from a checkpoint."""

    def __init__(self, recipe: Mapping[str, Any], data: Path, seed: int, out: Path) -> None:
        self.recipe = parse_options(Recipe, recipe, "the recipe")
        self.data, self.seed, self.out = data.expanduser(), seed, out.expanduser().resolve()
        if self.recipe.start and Path(self.recipe.start.checkpoint).expanduser().resolve() == self.out:
            raise UsageError(f"Training would overwrite its own start, {out}. Name another folder for it.")

    def is_current(self) -> bool:
        try:
            recorded = read_description(self.out).training.get("identity")
            return recorded == self.identity(open_demonstrations(self.data))
        except UsageError:
            return False

    def run(self) -> None:
        data = open_demonstrations(self.data)
        self._refuse_strange_folder()
        from udvla_policies.udvla.training.job import Job

        identity = self.identity(data)
        Job(
            recipe=self.recipe,
            data=data,
            seed=self.seed,
            identity=identity,
            out=self.out,
            tokens_folder=self.out.parent / _TOKENS_FOLDER / self._tokens_identity(data),
            resume_folder=self.out / RESUME_FOLDER / identity,
        ).run()

    def holds_other_work(self) -> bool:
        """Whether `run` would replace the finished or interrupted work of another recipe, data or seed."""
        unfinished = {path.parent.name for path in self.out.glob(f"{RESUME_FOLDER}/*/latest.json")}
        if unfinished:
            return self.identity(open_demonstrations(self.data)) not in unfinished
        return (self.out / DESCRIPTION_FILE).exists() and not self.is_current()

    def identity(self, data: Demonstrations) -> str:
        recipe = self.recipe.model_dump(mode="json", exclude={"hardware", "start"})
        return fingerprint(
            self._tokens_identity(data), recipe, self.recipe.hardware.bf16, self.seed, data.split
        )

    def _tokens_identity(self, data: Demonstrations) -> str:
        settings = self.recipe.model_dump(
            mode="json", include={"images", "encoder", "augmentation", "actions"}
        )
        return fingerprint(TRAINING_VERSION, data.fingerprint, settings, self._start_identity)

    @cached_property
    def _start_identity(self) -> list[str | None]:
        """Folders count by their content, and Hub ids by name."""
        sources = self.recipe.start.model_dump().values() if self.recipe.start else ()
        return [source and _source_identity(source) for source in sources]

    def _refuse_strange_folder(self) -> None:
        ours = any((self.out / name).exists() for name in (DESCRIPTION_FILE, RESUME_FOLDER))
        if self.out.is_file() or (not ours and any(self.out.glob("*"))):
            raise UsageError(f"{self.out} holds something that is no training's. Name a new or empty folder.")


def _source_identity(source: str) -> str:
    folder = Path(source).expanduser()
    if not folder.is_dir():
        return source
    return fingerprint_files(path for path in sorted(folder.glob("*")) if path.is_file())
