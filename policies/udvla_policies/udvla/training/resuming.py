"""The state from which an interrupted training goes on. It is all safetensors and JSON, and no pickle."""

import json
import shutil
from collections.abc import Sequence
from pathlib import Path

import torch
from accelerate import Accelerator
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.distributed.tensor import DTensor

from udvla_bench import UsageError
from udvla_bench.toolkit import write_atomically
from udvla_policies.udvla.metadata import read_json

Losses = list[tuple[float, float]]
"""For each step so far, the mean loss of the image codes and of the other labels."""


class ResumePoint:
    """Batches, dropout and rates are functions of the step, so weights and moments are the whole state."""

    def __init__(
        self,
        folder: Path,
        accelerator: Accelerator,
        model: nn.Module,
        optimizers: Sequence[torch.optim.Optimizer],
    ) -> None:
        self._folder, self._accelerator = folder, accelerator
        self._parameters = dict(model.named_parameters())
        self._states = {
            parameter: optimizer.state[parameter]
            for optimizer in optimizers
            for group in optimizer.param_groups
            for parameter in group["params"]
        }
        sharded = any(isinstance(parameter, DTensor) for parameter in self._parameters.values())
        self._shards = accelerator.num_processes if sharded else 1

    def save(self, losses: Losses) -> None:
        step = self._folder / f"step-{len(losses)}"
        if self._accelerator.process_index < self._shards:
            tensors = {}
            for name, parameter in self._parameters.items():
                for part, tensor in {"value": parameter, **self._states[parameter]}.items():
                    tensors[f"{name}:{part}"] = _local(tensor.detach()).contiguous()
            step.mkdir(parents=True, exist_ok=True)
            save_file(tensors, step / self._file_name)
        self._accelerator.wait_for_everyone()
        if self._accelerator.is_main_process:
            fields = {"shards": self._shards, "losses": losses}
            write_atomically(self._folder / "latest.json", json.dumps(fields).encode())
            for older in set(self._folder.glob("step-*")) - {step}:
                shutil.rmtree(older)
        self._accelerator.wait_for_everyone()

    def restore(self) -> Losses:
        """Load the latest state, if there is one."""
        if not (self._folder / "latest.json").exists():
            return []
        latest = read_json(self._folder / "latest.json")
        if latest["shards"] != self._shards:
            raise UsageError(
                f"{self._folder} holds the state in {latest['shards']} FSDP shards, and this launch makes "
                f"{self._shards}. Launch as many processes as before, or delete that folder to start again."
            )
        path = self._folder / f"step-{len(latest['losses'])}" / self._file_name
        try:
            tensors = load_file(path)
        except (OSError, SafetensorError) as error:
            raise UsageError(f"{path} is damaged ({error}). Delete {self._folder} to start again.") from None
        for key, tensor in tensors.items():
            self._load(*key.split(":"), tensor=tensor)
        return latest["losses"]

    @property
    def _file_name(self) -> str:
        return f"shard-{self._accelerator.process_index % self._shards}.safetensors"

    @torch.no_grad()
    def _load(self, name: str, part: str, *, tensor: Tensor) -> None:
        parameter = self._parameters[name]
        if part == "value":
            target: Tensor = parameter
        else:
            like = parameter if tensor.ndim else tensor.to(parameter.device)
            target = self._states[parameter][part] = torch.empty_like(like)
        _local(target).copy_(tensor)


def _local(tensor: Tensor) -> Tensor:
    return tensor.to_local() if isinstance(tensor, DTensor) else tensor
