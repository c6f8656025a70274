"""The language model as the decoders see it: passes over a cached batch, and logits for chosen ids."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional
from transformers import LlamaForCausalLM

from udvla_policies.udvla.inference.compiled import CompiledTransformer
from udvla_policies.udvla.inference.layers import feed_forward
from udvla_policies.udvla.inference.transformer import Pass, Transformer
from udvla_policies.udvla.layout import Ids

HEAD_MULTIPLE = 64
"""Matrix kernels are much slower at odd sizes."""


@dataclass(frozen=True)
class Head:
    """The output rows of `count` ids, padded with repeats of the last."""

    ids: Tensor
    weight: Tensor
    count: int


class Backbone:
    def __init__(self, model: LlamaForCausalLM, *, compiled: bool = False, fp8: bool = False) -> None:
        with torch.no_grad():
            self.transformer = (CompiledTransformer if compiled else Transformer)(model, fp8)
        self._model, self._fp8 = model, fp8
        self.device = self.transformer.device
        self.final_norm = model.model.norm.weight.detach()
        self._output = model.lm_head.weight.detach()
        self._heads: dict[bytes, Head] = {}

    @property
    def is_compiled(self) -> bool:
        return isinstance(self.transformer, CompiledTransformer)

    @torch.no_grad()
    def stop_compiling(self) -> None:
        if self.is_compiled:
            del self.transformer  # with its graphs and cache, before the layers are fused again
            self.transformer = Transformer(self._model, self._fp8)

    def head(self, choices: Ids) -> Head:
        key = choices.tobytes()
        if key not in self._heads:
            padded = np.pad(choices, (0, -len(choices) % HEAD_MULTIPLE), mode="edge")
            ids = torch.as_tensor(padded, device=self.device)
            self._heads[key] = Head(ids, self._output[ids], len(choices))
        return self._heads[key]


class KVCache:
    """The keys and values of one batch, and the passes that fill them. Use under `inference_mode`.

    A backbone serves one batch at a time.
    """

    def __init__(self, backbone: Backbone, starts: Ids, length: int) -> None:
        """`starts` holds the column of each row's BOS, and `length` is the longest that the rows will be."""
        self._backbone, self._transformer = backbone, backbone.transformer
        self._cache = self._transformer.new_cache(len(starts), length)
        self._starts = torch.as_tensor(starts[:, None], device=backbone.device)
        self._latest = backbone.final_norm
        self.columns = torch.arange(length, device=backbone.device)
        self.cached = 0
        """The columns before this one keep their keys and values. The decoder moves it."""
        self.rows = np.arange(len(starts))
        """Which of the batch's first rows are still in it."""
        self.passes = np.zeros(len(starts), dtype=np.int64)
        self.flops = self.bytes_read = 0

    def run(
        self, ids: Tensor, visible_until: Tensor, slots: Tensor, idle: NDArray[np.bool_] | None = None
    ) -> Tensor:
        """The (batch, n, width) final states that predict the columns `slots`, (batch, n).

        `ids` and `visible_until` are whole rows, of which the uncached part is computed. The pass does not
        count for `idle` rows, which only wait for the others.
        """
        first, end = self.cached, ids.shape[1]
        # Padding looks at BOS, as a query that sees nothing would give NaN.
        visible_until = torch.maximum(visible_until[:, first:end], self._starts + 1)
        halves = self._transformer.run(
            Pass(ids[:, first:], visible_until, self.columns[first:end], self._starts), self._cache, end
        )
        wanted = self.columns[: len(ids), None], slots - (first + 1)
        last = self._transformer.layers[-1]
        hidden, pending = feed_forward(last, *(half[wanted] for half in halves))
        self._latest = functional.rms_norm(
            hidden + pending, hidden.shape[-1:], self._backbone.final_norm, last.eps
        )
        self.passes[self.rows] += 1 if idle is None else ~idle
        self._count_work(len(ids), end - first, end, slots.shape[1])
        return self._latest

    def logits(self, states: Tensor, head: Head) -> Tensor:
        """One for each of `head.ids`, with minus infinity for its padding."""
        # Given a strided batch, `linear` would read the weight once for each row.
        logits = functional.linear(states.flatten(0, 1), head.weight).unflatten(0, states.shape[:2])
        logits[..., head.count :] = -torch.inf
        self.flops += 2 * states.numel() * head.count
        self.bytes_read += head.weight.nbytes
        return logits

    def keep(self, rows: Tensor) -> None:
        """Go on with these rows of the present batch only."""
        for layer in self._cache:
            for part in layer:
                part[: len(rows)] = part[rows]
        self._starts, self.rows = self._starts[rows], self.rows[rows.tolist()]

    def check_finite(self) -> None:
        """NaN would otherwise pass for tokens, and so for a score."""
        if not self._latest.sum(dtype=torch.float32).isfinite():
            raise FloatingPointError("the model's output holds NaN or infinity")

    def _count_work(self, batch: int, tokens: int, keys: int, wanted: int) -> None:
        layer, depth, (cached_keys, _) = self._transformer.layers[0], len(self._cache), self._cache[0]
        before = layer.qkv.weight.numel()
        after = layer.out.weight.numel() + layer.gate_up.weight.numel() + layer.down.weight.numel()
        attention = 2 * keys * layer.out.weight.shape[1]
        self.flops += 2 * batch * (tokens * (depth * (before + attention + after) - after) + wanted * after)
        _, heads, _, head_size = cached_keys.shape
        cache_bytes = 2 * batch * heads * keys * head_size * cached_keys.itemsize
        self.bytes_read += depth * ((before + after) * layer.qkv.weight.itemsize + cache_bytes)
