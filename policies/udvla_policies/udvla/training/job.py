"""Carrying a training out: tokens, model, loop, and the saved checkpoint."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path

import torch
from accelerate import Accelerator
from filelock import FileLock, Timeout
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, TextColumn
from transformers import LlamaForCausalLM
from transformers.utils.logging import disable_progress_bar

from udvla_bench import Demonstrations, UsageError
from udvla_policies.udvla.checkpoint import save_checkpoint
from udvla_policies.udvla.description import DESCRIPTION_FILE, FORMAT_VERSION, Description
from udvla_policies.udvla.training.corpus import Corpus, prepare_encoding, tokenise
from udvla_policies.udvla.training.curves import write_curves
from udvla_policies.udvla.training.fitting import Encoding
from udvla_policies.udvla.training.loop import Loop
from udvla_policies.udvla.training.model import build_model, plain_weights
from udvla_policies.udvla.training.objective import Objective
from udvla_policies.udvla.training.recipe import Recipe
from udvla_policies.udvla.training.resuming import Losses
from udvla_policies.udvla.training.samples import BatchMaker
from udvla_policies.udvla.weights import empty_llama

_NO_ACTIONS = "stage 1 only: never trained to act"


@dataclass(frozen=True)
class Job:
    recipe: Recipe
    data: Demonstrations
    seed: int
    identity: str
    out: Path
    tokens_folder: Path
    resume_folder: Path

    def run(self) -> None:
        recipe = self.recipe
        precision = "bf16" if recipe.hardware.bf16 else "no"
        accelerator = Accelerator(cpu=not torch.cuda.is_available(), mixed_precision=precision)
        if recipe.batch % accelerator.num_processes:
            raise UsageError(f"batch must be a multiple of the {accelerator.num_processes} processes.")
        leads = accelerator.is_main_process
        with self._claim_folder() if leads else nullcontext(), _progress(shown=leads) as progress:
            encoding = prepare_encoding(recipe, self.data, self.tokens_folder, progress)
            description = self._describe(encoding)
            encoding.tokenizers.vision.move_to(str(accelerator.device))
            parts = tokenise(self.data, encoding, recipe.augmentation, self.tokens_folder, progress)
            encoding.tokenizers.vision.move_to("cpu")
            corpus = Corpus(parts, recipe.loss.emphasis, encoding)
            llama = build_model(recipe, encoding, self.seed)
            loop = Loop(recipe, self.seed, Objective(llama, description, recipe.loss), accelerator)
            try:
                losses = loop.run(corpus, BatchMaker(recipe, description), self.resume_folder, progress)
            except torch.OutOfMemoryError:
                raise UsageError(
                    "The GPU is out of memory. In [hardware], lower micro_batch, or turn on bf16, "
                    "gradient_checkpointing or fsdp. The same command then resumes."
                ) from None
            self._save(llama, Encoding(description, encoding.tokenizers), losses, leads)
        accelerator.wait_for_everyone()
        accelerator.end_training()

    @contextmanager
    def _claim_folder(self) -> Iterator[None]:
        try:
            self.resume_folder.mkdir(parents=True, exist_ok=True)
            lock = FileLock(self.resume_folder.parent / "lock", blocking=False).acquire()
        except Timeout:
            raise UsageError(
                f"Another training is writing to {self.out}. Wait, or name another folder."
            ) from None
        except OSError as error:
            raise UsageError(f"Cannot write to {self.out}: {error.strerror}. Name another folder.") from None
        with lock:
            yield
        shutil.rmtree(self.resume_folder.parent)

    def _describe(self, encoding: Encoding) -> Description:
        recipe, fitted = self.recipe, encoding.description
        codes_per_slot = encoding.tokenizers.vision.codes_per_slot if recipe.loss.softmax == "slot" else None
        if recipe.loss.softmax == "slot" and not codes_per_slot:
            raise UsageError("Emu3's codes may stand in any slot. Remove loss.softmax.")
        if recipe.loss.action_smoothing and fitted.tokenizers.action != "dct_slots":
            raise UsageError(
                "loss.action_smoothing needs codes in order of size: use dct_slots, or remove it."
            )
        if len(recipe.loss.emphasis) > len(fitted.actions.low):
            raise UsageError(
                f"loss.emphasis may have at most {len(fitted.actions.low)} values, as actions do."
            )
        # Weights have seen whatever their start has, so that split must stay in the label.
        splits = dict.fromkeys(split for split in (fitted.training_split, self.data.split) if split)
        caveats = tuple(caveat for caveat in fitted.caveats if caveat != _NO_ACTIONS)
        notes = {"recipe": recipe.model_dump(mode="json"), "seed": self.seed, "data": self.data.fingerprint}
        return fitted.model_copy(
            update={
                "format_version": FORMAT_VERSION,
                "vocabulary": fitted.vocabulary.model_copy(update={"codes_per_slot": codes_per_slot}),
                "mask": recipe.mask,
                "visual_target": recipe.visual_target,
                "objective": recipe.objective,
                "decoding": recipe.decoding or fitted.decoding,
                "training_split": " + ".join(splits) if self.data.split else None,
                "caveats": caveats + (_NO_ACTIONS,) * (recipe.stage == 1),
                "training": {"identity": self.identity, **notes},
            }
        )

    def _save(self, llama: LlamaForCausalLM, encoding: Encoding, losses: Losses, leads: bool) -> None:
        weights = plain_weights(llama, self.recipe.stored_as, keep=leads)
        if leads:
            (self.out / DESCRIPTION_FILE).unlink(missing_ok=True)
            write_curves(self.out, losses)
            disable_progress_bar()
            save_checkpoint(self.out, empty_llama(llama.config), *encoding, state_dict=weights)


def _progress(shown: bool) -> Progress:
    columns = (*Progress.get_default_columns(), MofNCompleteColumn(), TextColumn("{task.fields[note]}"))
    return Progress(*columns, console=Console(stderr=True), disable=not shown, refresh_per_second=1)
