"""The transformer at a few static shapes: one compiled layer, FlexAttention, and a CUDA graph for each."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.nn.attention.flex_attention import BlockMask
from transformers import LlamaForCausalLM

from udvla_policies.udvla.inference.layers import LayerCache, attend, feed_forward
from udvla_policies.udvla.inference.transformer import Pass, Transformer

_BLOCK = 128
"""The side of FlexAttention's tiles."""
_MOST_SHAPES = 256

Replay = Callable[[], tuple[Tensor, Tensor]]


class CompiledTransformer(Transformer):
    text_multiple = 32

    def __init__(self, model: LlamaForCausalLM, fp8: bool) -> None:
        super().__init__(model, fp8)
        # Weights are arguments, so every layer shares one compilation.
        self._attend = torch.compile(attend, fullgraph=True, dynamic=False)
        self._feed_forward = torch.compile(feed_forward, fullgraph=True, dynamic=False)
        # Graphs share their pool's memory only if they are captured on one stream.
        self._stream = torch.cuda.Stream(self.device) if self.device.type == "cuda" else None
        self.release()

    def release(self) -> None:
        self._cache: list[LayerCache] = []
        self._replays: dict[tuple[int, int], tuple[Pass, Replay]] = {}
        self._pool = torch.cuda.graph_pool_handle() if self.device.type == "cuda" else None

    def new_cache(self, batch: int, length: int) -> list[LayerCache]:
        """Graphs hold the cache's address, so there is one, which only grows. Stale columns are masked."""
        rows, _, columns, _ = self._cache[0].keys.shape if self._cache else (0, 0, 0, 0)
        if _padded_batch(batch) > rows or length > columns:
            self.release()
            self._cache = super().new_cache(
                max(rows, _padded_batch(batch)), max(columns, _round_up(length, _BLOCK))
            )
        return self._cache

    def run(self, tokens: Pass, cache: list[LayerCache], end: int) -> tuple[Tensor, Tensor]:
        batch, count = tokens.ids.shape
        shape = _padded_batch(batch), _padded_count(count)
        if shape != (batch, count):
            tokens = _padded(tokens, *shape)
        if shape not in self._replays:
            inputs = Pass(*(part.clone(memory_format=torch.contiguous_format) for part in tokens))
            self._replays[shape] = inputs, self._capture(partial(self._forward, inputs))
        inputs, replay = self._replays[shape]
        for held, part in zip(inputs, tokens, strict=True):
            held.copy_(part)
        hidden, mixed = replay()
        return hidden[:batch, :count], mixed[:batch, :count]

    def _forward(self, tokens: Pass) -> tuple[Tensor, Tensor]:
        batch = len(tokens.ids)
        cache = [LayerCache(each.keys[:batch], each.values[:batch]) for each in self._cache]
        with torch._dynamo.config.patch(recompile_limit=_MOST_SHAPES):
            return self._through_layers(
                tokens, cache, tokens.columns, block_mask(tokens, cache[0].keys.shape[2])
            )

    def _capture(self, forward: Replay) -> Replay:
        if self.device.type != "cuda":
            return forward
        forward()  # compiles and tunes, which a capture cannot
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, self._pool, self._stream, capture_error_mode="thread_local"):
            outputs = forward()

        def replay() -> tuple[Tensor, Tensor]:
            graph.replay()
            return outputs

        return replay


def block_mask(tokens: Pass, length: int) -> BlockMask:
    """Which tiles are wholly or partly seen, found on the device from the tiles' corners alone."""
    visible_until, starts, count = tokens.visible_until, tokens.starts, tokens.visible_until.shape[1]
    first_queries = torch.arange(0, count, _BLOCK, device=visible_until.device)
    last_queries = (first_queries + _BLOCK - 1).clamp(max=count - 1)
    left = torch.arange(0, length, _BLOCK, device=visible_until.device)
    right = left + _BLOCK
    # `visible_until` never falls along a row, so a tile's first query sees the least and its last the most.
    whole = (left >= starts[:, :, None]) & (right <= visible_until[:, first_queries, None])
    touched = (right > starts[:, :, None]) & (left < visible_until[:, last_queries, None])
    tiles = torch.stack([touched & ~whole, whole])[:, :, None].int()
    counts = tiles.sum(-1, dtype=torch.int32)
    order = tiles.argsort(dim=-1, descending=True, stable=True).int()

    def sees(row: Tensor, head: Tensor, query: Tensor, key: Tensor) -> Tensor:
        return (key >= starts[row, 0]) & (key < visible_until[row, query])

    # Copies, as compiled kernels take each input to be aligned and to share memory with no other.
    return BlockMask.from_kv_blocks(
        kv_num_blocks=counts[0].clone(),
        kv_indices=order[0].clone(),
        full_kv_num_blocks=counts[1].clone(),
        full_kv_indices=order[1].clone(),
        BLOCK_SIZE=_BLOCK,
        mask_mod=sees,
        seq_lengths=(count, length),
        compute_q_blocks=False,
    )


def _padded_batch(batch: int) -> int:
    return batch if batch <= 4 else 1 << (batch - 1).bit_length()


def _padded_count(count: int) -> int:
    """Short passes are bound by memory, so padding them is free. Long ones come in few lengths."""
    return _round_up(count, 64) if 1 < count < 256 else count


def _padded(tokens: Pass, batch: int, count: int) -> Pass:
    """Repeat the last row and the last token. A repeated token writes its own column again."""
    rows, columns = (
        torch.arange(wanted, device=tokens.ids.device).clamp(max=present - 1)
        for wanted, present in zip((batch, count), tokens.ids.shape, strict=True)
    )
    ids, visible_until = (part[rows[:, None], columns] for part in (tokens.ids, tokens.visible_until))
    return Pass(ids, visible_until, tokens.columns[columns], tokens.starts[rows])


def _round_up(number: int, multiple: int) -> int:
    return -(-number // multiple) * multiple
