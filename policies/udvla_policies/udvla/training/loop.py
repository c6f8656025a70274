"""The optimisation loop, the same on one process or many."""

from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import torch
from accelerate import Accelerator
from torch import Tensor, nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor import DTensor
from torch.nn.parallel import DistributedDataParallel

from udvla_bench import UsageError
from udvla_bench.toolkit import Progress, derive_seed
from udvla_policies.udvla.training.corpus import Corpus
from udvla_policies.udvla.training.objective import Objective
from udvla_policies.udvla.training.optimizers import make_optimizers, rate_share
from udvla_policies.udvla.training.recipe import Recipe
from udvla_policies.udvla.training.resuming import Losses, ResumePoint
from udvla_policies.udvla.training.samples import BatchMaker


class Loop:
    def __init__(self, recipe: Recipe, seed: int, objective: Objective, accelerator: Accelerator) -> None:
        self._recipe, self._seed, self._objective, self._accelerator = recipe, seed, objective, accelerator
        self._shards = recipe.hardware.fsdp and torch.distributed.is_initialized()
        # Accelerate's own setting is fixed for the life of a process, which may train several recipes.
        self._autocasts = recipe.hardware.bf16 and not self._shards
        self._parallel = self._distribute()
        self._optimizers = make_optimizers(objective, recipe.optimizer)

    def run(
        self, corpus: Corpus, maker: BatchMaker, resume_folder: Path, keep: Callable[[int], None], shown: bool
    ) -> Losses:
        """`keep` is called after each of the recipe's kept steps."""
        recipe, kept_steps = self._recipe, set(self._recipe.kept_steps)
        resume_point = ResumePoint(resume_folder, self._accelerator, self._objective, self._optimizers)
        losses = resume_point.restore()
        # Freeing one large block makes glibc keep each step's buffers instead of returning them to the
        # kernel, which costs a small model a tenth of its time.
        torch.empty(31 << 20, dtype=torch.uint8)
        phase = derive_seed("order", self._seed) / 2**32
        with Progress("Training", recipe.steps, done=len(losses), shown=shown) as progress:
            for step in range(len(losses), recipe.steps):
                # Every process builds the whole batch, so their number changes neither samples nor masks.
                windows = corpus.draw(step * recipe.batch, recipe.batch, phase)
                batch = maker.make(windows, np.random.default_rng(derive_seed("masking", self._seed, step)))
                image, action = self._step(
                    step, *(torch.from_numpy(x).to(self._accelerator.device) for x in batch)
                )
                losses.append((image, action))
                progress.advance(f"image loss {image:.2f}, action loss {action:.2f}")
                if len(losses) in kept_steps:
                    keep(len(losses))
                if len(losses) % recipe.hardware.save_every == 0 and len(losses) < recipe.steps:
                    resume_point.save(losses)
        return losses

    def _distribute(self) -> nn.Module:
        accelerator, hardware = self._accelerator, self._recipe.hardware
        if not self._shards:
            return accelerator.prepare_model(self._objective)
        mesh = init_device_mesh(accelerator.device.type, (accelerator.num_processes,))
        precision = MixedPrecisionPolicy(
            torch.bfloat16 if hardware.bf16 else None, reduce_dtype=torch.float32
        )
        for module in (*self._objective.llama.model.layers, self._objective):
            fully_shard(module, mesh=mesh, mp_policy=precision)
        return self._objective

    def _step(self, step: int, ids: Tensor, labels: Tensor, segments: Tensor) -> list[float]:
        settings = self._recipe.optimizer
        if settings.dropout:
            torch.manual_seed(derive_seed("dropout", self._seed, step, self._accelerator.process_index))
        counts = self._objective.count(labels)
        sums = self._accumulate_gradients(ids, labels, segments, counts)
        norm = nn.utils.clip_grad_norm_(self._objective.parameters(), settings.clip)
        if not (norm.full_tensor() if isinstance(norm, DTensor) else norm).isfinite():
            raise UsageError(f"The training diverged at step {step + 1}. Lower the rates in [optimizer].")
        for optimizer in self._optimizers:
            for group in optimizer.param_groups:
                group["lr"] = optimizer.defaults["lr"] * rate_share(step, self._recipe.steps, settings)
            optimizer.step()
            optimizer.zero_grad()
        return (self._accelerator.reduce(sums, "sum") / counts.clamp(min=1)).tolist()

    def _accumulate_gradients(self, ids: Tensor, labels: Tensor, segments: Tensor, counts: Tensor) -> Tensor:
        rank, processes = self._accelerator.process_index, self._accelerator.num_processes
        rows = torch.arange(rank, len(ids), processes)
        pieces = rows.split(self._recipe.hardware.micro_batch or len(rows))
        total = torch.zeros(2, device=ids.device)
        for piece in pieces:
            defer = piece is not pieces[-1] and isinstance(self._parallel, DistributedDataParallel)
            with self._accelerator.no_sync(self._parallel) if defer else nullcontext():
                with torch.autocast(ids.device.type, torch.bfloat16, enabled=self._autocasts):
                    sums = self._parallel(ids[piece], labels[piece], segments)
                # Gradients are averaged over the processes, and the pieces' means must add up.
                self._accelerator.backward(self._objective.mean(sums, counts) * processes)
            total += sums.detach()
        return total
