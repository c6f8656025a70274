"""One training job: what identifies it, whether it is done, and where its files go."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from udvla_bench import Trainer, UsageError, open_demonstrations
from udvla_bench.toolkit import Demonstrations, FolderKind, fingerprint, fingerprint_files, parse_options
from udvla_policies.udvla.checkpoint import open_checkpoint, weight_files
from udvla_policies.udvla.libraries import TRAINING_FLOORS, require_libraries
from udvla_policies.udvla.metadata import METADATA_FILE, read_json, read_metadata
from udvla_policies.udvla.training.recipe import Recipe

TRAINING_VERSION = 1
"""Raised when the same recipe would give other tokens or weights, so that older ones count as out of date."""

RESUME_FOLDER = "resume"
KEPT_FOLDER = "steps"
TRAINING_FOLDER = FolderKind(
    "training", {METADATA_FILE: "vocabulary", f"{RESUME_FOLDER}/*/latest.json": "shards"}
)
_TOKENS_FOLDER = ".tokens"


def kept_folder(out: Path, step: int) -> Path:
    return out / KEPT_FOLDER / f"step-{step}"


class UdvlaTrainer(Trainer):
    """Trains UD-VLA from a recipe: nano from scratch, or any size from a checkpoint."""

    def __init__(self, recipe: Mapping[str, Any], data: Path, seed: int, out: Path) -> None:
        require_libraries(TRAINING_FLOORS)
        self.recipe = parse_options(Recipe, recipe, "the recipe")
        self.data, self.seed, self.out = data.expanduser(), seed, out.expanduser().resolve()
        if self.recipe.start and Path(self.recipe.start.checkpoint).expanduser().resolve() == self.out:
            raise UsageError(f"Training would overwrite its own start, {out}. Name another folder for it.")
        TRAINING_FOLDER.refuse_other(self.out)

    def is_current(self) -> bool:
        kept = (kept_folder(self.out, step) / METADATA_FILE for step in self.recipe.kept_steps)
        return self._is_of_this_training() and self._is_whole() and all(path.exists() for path in kept)

    def run(self) -> None:
        data = open_demonstrations(self.data)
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
        return (self.out / METADATA_FILE).exists() and not self._is_of_this_training()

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

    def _is_of_this_training(self) -> bool:
        try:
            recorded = read_metadata(self.out).training.get("identity")
            return recorded == self.identity(open_demonstrations(self.data))
        except UsageError:
            return False

    def _is_whole(self) -> bool:
        """Whether no file is missing, and none of the weights is cut short."""
        try:
            checkpoint = open_checkpoint(str(self.out), "")
            files = [*weight_files(self.out), *checkpoint.tokenizer_files(checkpoint.tokenizer_folders())]
            read_json(self.out / "config.json")
            for path in files:
                if path.suffix == ".safetensors":
                    safe_open(path, "numpy")
        except (UsageError, OSError, SafetensorError):
            return False
        return True


def _source_identity(source: str) -> str:
    folder = Path(source).expanduser()
    if not folder.is_dir():
        return source
    return fingerprint_files(path for path in sorted(folder.glob("*")) if path.is_file())
