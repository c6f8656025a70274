"""The ways in which the released denoising loop and the paper's differ."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache

import torch
from torch import Tensor

from udvla_policies.udvla.metadata import RecipeName

Schedule = Callable[[Tensor, int, int, int], Tensor]
"""(slots open now, slots in all, step from 1, steps) to the number that stay masked."""


@dataclass(frozen=True)
class DenoisingRules:
    """What is pre-filled, and which ids a slot may take, is in `TokenLayout` under the same name."""

    name: RecipeName
    still_masked: Schedule
    ranks_by_best: bool
    """Whether a slot's confidence is its largest probability, or that of the token drawn."""
    ranking_noise: float
    """The scale of the Gumbel noise on confidences, before it decays."""
    pads_tail: bool
    """Whether the slots after EOA are shown as PAD, or as MASK."""
    decodes_tail: bool
    """Whether they are still drawn and ranked."""

    def noise_scale(self, step: int, steps: int) -> float:
        return self.ranking_noise * math.prod(1 - earlier / steps for earlier in range(1, step + 1))

    def for_action_stage(self) -> "DenoisingRules":
        """For independent diffusion's second stage, which the authors start with the noise decayed to 0."""
        return replace(self, ranking_noise=0.0, decodes_tail=False)


def _cosine_of_region(open_count: Tensor, size: int, step: int, steps: int) -> Tensor:
    return (open_count - 1).clamp(max=_released_quota(size, step, steps)).clamp(min=1)


@cache
def _released_quota(size: int, step: int, steps: int) -> int:
    # In float32, as released: float64 rounds the other way at some steps.
    return int((size * torch.cos(torch.tensor(step / steps) * math.pi * 0.5)).floor())


def _cosine_of_remainder(open_count: Tensor, size: int, step: int, steps: int) -> Tensor:
    return (open_count.double() * math.cos(math.pi / 2 * step / (steps + 1))).long()


RECIPES: dict[RecipeName, DenoisingRules] = {
    "released": DenoisingRules(
        "released",
        _cosine_of_region,
        ranks_by_best=False,
        ranking_noise=1.0,
        pads_tail=False,
        decodes_tail=True,
    ),
    "paper": DenoisingRules(
        "paper",
        _cosine_of_remainder,
        ranks_by_best=True,
        ranking_noise=0.0,
        pads_tail=True,
        decodes_tail=False,
    ),
}
