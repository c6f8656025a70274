"""Where a denoising stage gets its tokens and its ranking noise."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from udvla_policies.udvla.inference.backbone import HEAD_MULTIPLE


class Sampler:
    """Greedy: the best token, and no noise. Steps count from 1."""

    def draw(self, logits: Tensor, probabilities: Tensor, slots: Tensor, step: int) -> Tensor:
        """(batch, n) indices into the last dimension, for the (batch, n) `slots` of the stage."""
        block = _blocks(probabilities).amax(-1).argmax(-1)
        return block * HEAD_MULTIPLE + _block_of(probabilities, block).argmax(-1)

    def gumbel(self, step: int) -> Tensor | None:
        """(batch, slots of the stage)."""
        return None

    def keep(self, rows: Tensor) -> None:
        """Go on with these rows only."""


class RandomSampler(Sampler):
    """Each row's numbers come from its own generator, by step and slot, and so never depend on the batch.

    A token follows softmax(logits / temperature), which is also what Gumbel-max sampling gives. Inverting
    the distribution, first over blocks of ids and then within one, takes two random numbers for a slot
    where Gumbel-max takes one for every id.
    """

    def __init__(
        self,
        generators: Sequence[np.random.Generator],
        steps: int,
        size: int,
        temperature: float,
        device: torch.device,
    ) -> None:
        uniforms = np.stack([1 - each.random((steps, 3, size), dtype=np.float32) for each in generators])
        self._uniforms = torch.as_tensor(uniforms, device=device)
        self._temperature = temperature

    def draw(self, logits: Tensor, probabilities: Tensor, slots: Tensor, step: int) -> Tensor:
        if self._temperature != 1:
            probabilities = (logits.float() / self._temperature).softmax(-1)
        coarse, fine = (self._uniforms[:, step - 1, kind].gather(1, slots) for kind in (0, 1))
        block = _invert(_blocks(probabilities).sum(-1), coarse)
        return block * HEAD_MULTIPLE + _invert(_block_of(probabilities, block), fine)

    def gumbel(self, step: int) -> Tensor:
        return -(-self._uniforms[:, step - 1, 2].log()).clamp(min=1e-20).log()

    def keep(self, rows: Tensor) -> None:
        self._uniforms = self._uniforms[rows]


def _blocks(values: Tensor) -> Tensor:
    return values.unflatten(-1, (-1, HEAD_MULTIPLE))


def _block_of(values: Tensor, block: Tensor) -> Tensor:
    return _blocks(values).gather(2, block[..., None, None].expand(-1, -1, 1, HEAD_MULTIPLE))[:, :, 0]


def _invert(weights: Tensor, uniforms: Tensor) -> Tensor:
    """The index at which the running share of `weights` reaches each number in (0, 1]."""
    running = weights.cumsum(-1)
    return (running < uniforms[..., None] * running[..., -1:]).sum(-1)
