"""A Llama layer for decoding: fused projections, a cache written in place, and a cut after attention.

The cut lets the last layer's feed-forward half run only on the rows whose logits are wanted. Both
halves return their last residual term unadded, so that a compiler can fuse it with the next norm.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.attention.flex_attention import BlockMask, FlexKernelOptions, flex_attention
from transformers.models.llama.modeling_llama import LlamaDecoderLayer

_FP8 = torch.float8_e4m3fn
_FP8_MAX = torch.finfo(_FP8).max


class Projection(NamedTuple):
    weight: Tensor
    scale: Tensor | None = None
    """For each output, where the weight is FP8."""


class Layer(NamedTuple):
    attention_norm: Tensor
    qkv: Projection
    out: Projection
    mlp_norm: Tensor
    gate_up: Projection
    down: Projection
    eps: float


class LayerCache(NamedTuple):
    keys: Tensor
    values: Tensor
    """Both (batch, key-value heads, columns, head size)."""


class Block(NamedTuple):
    """The next `queries` tokens of a pass, which all see the same keys in every row."""

    queries: int
    keys: slice


AttentionMask = BlockMask | Tensor | list[Block]
"""What each query sees: FlexAttention's tiles, an additive mask, or blocks that need no mask."""


class Placement(NamedTuple):
    """Where the tokens of one pass stand, and what they see."""

    columns: Tensor | slice
    cos: Tensor
    sin: Tensor
    """(batch, tokens, 1, head size). The first half of `sin` is negated."""
    mask: AttentionMask


def take_layer(layer: LlamaDecoderLayer, fp8: bool) -> Layer:
    """`layer` stays usable and, FP8 apart, shares its memory with the result."""
    attention, mlp = layer.self_attn, layer.mlp

    def fused(*parts: nn.Linear) -> Projection:
        weight = torch.cat([part.weight for part in parts]) if len(parts) > 1 else parts[0].weight.detach()
        for part, view in zip(parts, weight.split([part.out_features for part in parts]), strict=True):
            part.weight.data = view
        return Projection(*_quantise(weight)) if fp8 else Projection(weight)

    return Layer(
        attention_norm=layer.input_layernorm.weight.detach(),
        qkv=fused(attention.q_proj, attention.k_proj, attention.v_proj),
        out=fused(attention.o_proj),
        mlp_norm=layer.post_attention_layernorm.weight.detach(),
        gate_up=fused(mlp.gate_proj, mlp.up_proj),
        down=fused(mlp.down_proj),
        eps=layer.input_layernorm.variance_epsilon,
    )


def attend(
    layer: Layer, hidden: Tensor, pending: Tensor, cache: LayerCache, placement: Placement
) -> tuple[Tensor, Tensor]:
    """The residual stream with `pending` added, and the heads' output. All are (batch, tokens, width)."""
    hidden = hidden + pending
    _, kv_heads, _, head_size = cache.keys.shape
    normed = functional.rms_norm(hidden, hidden.shape[-1:], layer.attention_norm, layer.eps)
    heads = project(normed, layer.qkv).unflatten(-1, (-1, head_size))
    turning = heads[:, :, :-kv_heads]
    turned = torch.addcmul(
        turning * placement.cos, turning.roll(head_size // 2, -1), placement.sin
    ).transpose(1, 2)
    cache.keys[:, :, placement.columns] = turned[:, -kv_heads:]
    cache.values[:, :, placement.columns] = heads[:, :, -kv_heads:].transpose(1, 2)
    mixed = _attention(turned[:, :-kv_heads], cache, placement.mask)
    return hidden, mixed.transpose(1, 2).flatten(2)


def feed_forward(layer: Layer, hidden: Tensor, mixed: Tensor) -> tuple[Tensor, Tensor]:
    """The residual stream after attention, and the term that the MLP adds to it."""
    hidden = hidden + project(mixed, layer.out)
    normed = functional.rms_norm(hidden, hidden.shape[-1:], layer.mlp_norm, layer.eps)
    gate, up = project(normed, layer.gate_up).chunk(2, dim=-1)
    return hidden, project(functional.silu(gate) * up, layer.down)


def project(inputs: Tensor, projection: Projection) -> Tensor:
    if projection.scale is None:
        return functional.linear(inputs, projection.weight)
    # A scale for each token keeps rows independent of their batch. Applying the scales outside the
    # product needs only the plain FP8 kernel, which CPUs have too.
    rows, scale = _quantise(inputs.flatten(0, -2))
    one = scale.new_ones(())
    product = torch._scaled_mm(rows, projection.weight.t(), one, one, out_dtype=inputs.dtype)
    return (product * scale[:, None] * projection.scale).to(inputs.dtype).unflatten(0, inputs.shape[:-1])


def _quantise(rows: Tensor) -> tuple[Tensor, Tensor]:
    scale = rows.abs().amax(-1).float().clamp(min=1e-12) / _FP8_MAX
    return (rows / scale[:, None]).clamp(-_FP8_MAX, _FP8_MAX).to(_FP8), scale


def _attention(queries: Tensor, cache: LayerCache, mask: AttentionMask) -> Tensor:
    fused = functional.scaled_dot_product_attention
    if isinstance(mask, Tensor):
        # Given both a mask and `enable_gqa`, CUDA falls back to the kernel that holds every score in memory.
        # So the heads that share a key head become further queries of it.
        batch, heads, count, head_size = queries.shape
        groups = heads // cache.keys.shape[1]
        stacked = queries.reshape(batch, -1, groups * count, head_size)
        return fused(stacked, *cache, attn_mask=mask.tile(groups, 1) if groups > 1 else mask).reshape(
            queries.shape
        )
    if isinstance(mask, list):
        parts = zip(queries.split([block.queries for block in mask], dim=2), mask, strict=True)
        mixed = [
            fused(part, cache.keys[:, :, block.keys], cache.values[:, :, block.keys], enable_gqa=True)
            for part, block in parts
        ]
        return torch.cat(mixed, dim=2)
    # Left to choose, FlexAttention takes its split-key kernel up to 127 queries, where the tiles overflow.
    options: FlexKernelOptions = {} if queries.shape[2] == 1 else {"BACKEND": "TRITON"}
    return flex_attention(queries, *cache, block_mask=mask, enable_gqa=True, kernel_options=options)
