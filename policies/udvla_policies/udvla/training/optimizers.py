"""AdamW, Muon and their rate schedule."""

import math
from collections import defaultdict

import torch
from torch import Tensor, nn

from udvla_policies.udvla.training.recipe import Optimizer

_MOMENTUM = 0.9
_NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)


class Muon(torch.optim.Optimizer):
    """Muon (Jordan et al., 2024): Nesterov momentum, made nearly orthogonal before it is applied.

    PyTorch's own works in bfloat16, which most CPUs emulate, and takes one matrix at a time.
    """

    def __init__(self, matrices: list[nn.Parameter], lr: float, weight_decay: float) -> None:
        by_shape = defaultdict(list)
        for matrix in matrices:
            by_shape[matrix.shape].append(matrix)
        groups = [{"params": group} for group in by_shape.values()]
        super().__init__(groups, {"lr": lr, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            directions = []
            for matrix in group["params"]:
                momentum = self.state[matrix].setdefault("momentum", torch.zeros_like(matrix))
                momentum.mul_(_MOMENTUM).add_(matrix.grad)
                directions.append(matrix.grad.add(momentum, alpha=_MOMENTUM))
            updates = _orthogonalise(torch.stack(directions).flatten(2))
            for matrix, update in zip(group["params"], updates, strict=True):
                matrix.mul_(1 - group["lr"] * group["weight_decay"])
                matrix.sub_(update.reshape(matrix.shape), alpha=group["lr"])


def make_optimizers(model: nn.Module, settings: Optimizer) -> list[torch.optim.Optimizer]:
    matrices: list[nn.Parameter] = []
    rest: list[nn.Parameter] = []
    for name, parameter in model.named_parameters():
        (matrices if ".layers." in name and parameter.ndim == 2 else rest).append(parameter)
    groups: list[dict] = [{"params": rest, "weight_decay": 0.0}]
    optimizers: list[torch.optim.Optimizer] = []
    if settings.kind == "muon":
        optimizers.append(Muon(matrices, settings.muon_rate, settings.weight_decay))
    else:
        groups.append({"params": matrices, "weight_decay": settings.weight_decay})
    optimizers.append(torch.optim.AdamW(groups, settings.rate, betas=(0.9, 0.95), eps=1e-6, fused=True))
    return optimizers


def rate_share(step: int, steps: int, settings: Optimizer) -> float:
    """The share of the full rates at which step `step`, counted from 0, is taken."""
    if step < settings.warmup_steps:
        return (step + 1) / settings.warmup_steps
    left = min(1.0, (steps - step) / ((steps - settings.warmup_steps) * settings.decay_share))
    if settings.schedule == "cosine":
        left = (1 - math.cos(math.pi * left)) / 2
    return settings.final_share + (1 - settings.final_share) * left


def _orthogonalise(matrices: Tensor) -> Tensor:
    rows, columns = matrices.shape[1:]
    x = matrices.mT if rows > columns else matrices
    x = x / (x.norm(dim=(1, 2), keepdim=True) + 1e-7)
    a, b, c = _NEWTON_SCHULZ
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x.mT * math.sqrt(rows / columns) if rows > columns else x
