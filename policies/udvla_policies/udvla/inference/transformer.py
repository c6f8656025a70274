"""The transformer, from ids to the last layer's attention, run operation by operation."""

from typing import NamedTuple

import torch
from torch import Tensor
from transformers import LlamaForCausalLM

from udvla_policies.udvla.inference.layers import (
    AttentionMask,
    Block,
    LayerCache,
    Placement,
    attend,
    feed_forward,
    take_layer,
)

MAX_LENGTH = 8192
_FEWEST_TOKENS_FOR_BLOCKS, _MOST_BLOCKS = 256, 4
"""Outside these bounds, one attention call for each block costs more than the mask that it saves."""


class Pass(NamedTuple):
    """The tokens of one forward pass. Each sees the columns from its row's start up to `visible_until`."""

    ids: Tensor
    visible_until: Tensor
    """Both (batch, tokens)."""
    columns: Tensor
    """(tokens,)."""
    starts: Tensor
    """(batch, 1): the column of each row's BOS."""


class Transformer:
    text_multiple = 1
    """Prompts should be padded to a multiple of this."""

    def __init__(self, model: LlamaForCausalLM, fp8: bool) -> None:
        self.config = model.config
        self.embedding = model.model.embed_tokens.weight.detach()
        self.device = self.embedding.device
        self.layers = []
        for layer in model.model.layers:
            self.layers.append(take_layer(layer, fp8))
            if self.device.type == "cuda":
                torch.cuda.empty_cache()  # the unfused blocks are too small for the next layer to reuse
        positions = torch.arange(MAX_LENGTH, device=self.device)[None]
        cos, sin = (table[0, :, None] for table in model.model.rotary_emb(self.embedding, positions))
        sin[..., : sin.shape[-1] // 2] *= -1
        self._cos, self._sin = cos, sin
        self._attend, self._feed_forward = attend, feed_forward

    def new_cache(self, batch: int, length: int) -> list[LayerCache]:
        """Room for `batch` rows or more. It may be the memory of the last cache."""
        shape = (batch, self.config.num_key_value_heads, length, self.config.head_dim)
        return [
            LayerCache(self.embedding.new_zeros(shape), self.embedding.new_zeros(shape)) for _ in self.layers
        ]

    def run(self, tokens: Pass, cache: list[LayerCache], end: int) -> tuple[Tensor, Tensor]:
        """What the last layer's `feed_forward` takes. The tokens stand just before column `end`."""
        batch, count = tokens.ids.shape
        used = [LayerCache(each.keys[:batch, :, :end], each.values[:batch, :, :end]) for each in cache]
        return self._through_layers(
            tokens, used, slice(end - count, end), _blocks(tokens) or self._mask(tokens, end)
        )

    def release(self) -> None:
        """Give back the memory that is kept between batches."""

    def _mask(self, tokens: Pass, end: int) -> Tensor:
        keys = torch.arange(end, device=self.device)
        unseen = (keys < tokens.starts[:, :, None]) | (keys >= tokens.visible_until[:, :, None])
        return self.embedding.new_zeros(unseen.shape).masked_fill_(unseen, -torch.inf)[:, None]

    def _through_layers(
        self, tokens: Pass, cache: list[LayerCache], columns: Tensor | slice, mask: AttentionMask
    ) -> tuple[Tensor, Tensor]:
        positions = (tokens.columns - tokens.starts).clamp(min=0)
        placement = Placement(columns, self._cos[positions], self._sin[positions], mask)
        hidden = self.embedding[tokens.ids]
        pending = torch.zeros_like(hidden)
        for layer, layer_cache in zip(self.layers[:-1], cache, strict=False):
            hidden, pending = self._feed_forward(
                layer, *self._attend(layer, hidden, pending, layer_cache, placement)
            )
        return self._attend(self.layers[-1], hidden, pending, cache[-1], placement)


def _blocks(tokens: Pass) -> list[Block] | None:
    """None unless the rows agree on a few blocks. On a GPU, finding out would wait for the device."""
    if not tokens.visible_until.is_cpu or tokens.visible_until.shape[1] < _FEWEST_TOKENS_FOR_BLOCKS:
        return None
    ends, counts = tokens.visible_until[0].unique_consecutive(return_counts=True)
    if len(ends) > _MOST_BLOCKS or any(
        (part != part[0]).any() for part in (tokens.starts, tokens.visible_until)
    ):
        return None
    start = int(tokens.starts[0])
    return [
        Block(count, slice(start, end)) for count, end in zip(counts.tolist(), ends.tolist(), strict=True)
    ]
