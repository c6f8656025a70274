"""Carrying a training out: tokens, model, loop, and the saved checkpoint."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from accelerate import Accelerator
from safetensors import SafetensorError
from transformers import LlamaForCausalLM
from transformers.utils.logging import disable_progress_bar

from udvla_bench import UsageError
from udvla_bench.toolkit import Demonstrations, describe_exception, say
from udvla_policies.udvla.checkpoint import save_checkpoint
from udvla_policies.udvla.metadata import FORMAT_VERSION, METADATA_FILE, Metadata, read_metadata
from udvla_policies.udvla.training.corpus import Corpus, prepare_encoding, tokenise
from udvla_policies.udvla.training.curves import write_curves
from udvla_policies.udvla.training.fitting import Encoding
from udvla_policies.udvla.training.loop import Loop
from udvla_policies.udvla.training.model import build_model, plain_weights
from udvla_policies.udvla.training.objective import Objective
from udvla_policies.udvla.training.recipe import Recipe
from udvla_policies.udvla.training.resuming import Losses
from udvla_policies.udvla.training.samples import BatchMaker
from udvla_policies.udvla.training.trainer import KEPT_FOLDER, TRAINING_FOLDER, kept_folder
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
        accelerator = Accelerator(cpu=not torch.cuda.is_available(), mixed_precision="no")
        if recipe.batch % accelerator.num_processes:
            raise UsageError(f"batch must be a multiple of the {accelerator.num_processes} processes.")
        leads = accelerator.is_main_process
        with self._claim_folder() if leads else nullcontext():
            encoding = prepare_encoding(recipe, self.data, self.tokens_folder, leads)
            metadata = self._describe(encoding)
            encoding.tokenizers.vision.move_to(str(accelerator.device))
            parts = tokenise(self.data, encoding, recipe.augmentation, self.tokens_folder, leads)
            encoding.tokenizers.vision.move_to("cpu")
            corpus = Corpus(parts, recipe.loss.emphasis, encoding)
            llama = build_model(recipe, encoding, self.seed)
            loop = Loop(recipe, self.seed, Objective(llama, metadata, recipe.loss), accelerator)
            trained = Encoding(metadata, encoding.tokenizers)

            def keep(step: int) -> None:
                notes = {"training": {**metadata.training, "step": step}}
                early = Encoding(metadata.model_copy(update=notes), encoding.tokenizers)
                self._save(kept_folder(self.out, step), llama, early, leads)

            try:
                losses = loop.run(corpus, BatchMaker(recipe, metadata), self.resume_folder, keep, leads)
            except torch.OutOfMemoryError:
                raise UsageError(
                    "The GPU is out of memory. In [hardware], lower micro_batch, or turn on bf16, "
                    "gradient_checkpointing or fsdp. The same command then resumes."
                ) from None
            self._save(self.out, llama, trained, leads)
            if leads:
                self._finish(losses)
        accelerator.wait_for_everyone()
        accelerator.end_training()

    @contextmanager
    def _claim_folder(self) -> Iterator[None]:
        with TRAINING_FOLDER.claim(self.out):
            try:
                self.resume_folder.mkdir(parents=True, exist_ok=True)
                yield
            except (OSError, SafetensorError) as error:
                raise UsageError(
                    f"Cannot write the training to {self.out}: {describe_exception(error)}. "
                    "Fix that, and run the same command again."
                ) from None
            for state in self.resume_folder.parent.glob("[0-9a-f]" * len(self.identity)):
                shutil.rmtree(state)
            with suppress(OSError):
                self.resume_folder.parent.rmdir()

    def _describe(self, encoding: Encoding) -> Metadata:
        recipe, fitted = self.recipe, encoding.metadata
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
                "caveats": (*caveats, _NO_ACTIONS) if recipe.stage == 1 else caveats,
                "training": {"identity": self.identity, **notes},
            }
        )

    def _save(self, folder: Path, llama: LlamaForCausalLM, encoding: Encoding, leads: bool) -> None:
        weights = plain_weights(llama, self.recipe.stored_as, keep=leads)
        if leads:
            disable_progress_bar()
            save_checkpoint(folder, empty_llama(llama.config), *encoding, state_dict=weights)

    def _finish(self, losses: Losses) -> None:
        # Those of a training that this one has replaced would pass for its own.
        for path in self.out.glob(f"{KEPT_FOLDER}/step-*/{METADATA_FILE}"):
            if read_metadata(path.parent).training.get("identity") != self.identity:
                shutil.rmtree(path.parent)
        write_curves(self.out, losses)
        image, action = np.mean(losses[-50:], axis=0)
        say(f"Trained {self.out.name}: {len(losses)} steps, image loss {image:.2f}, action loss {action:.2f}")
