"""The Llama that is trained: built from scratch or loaded, and at the end gathered into plain weights."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributed.tensor import DTensor
from torch.nn.utils.parametrize import register_parametrization
from torch.utils.checkpoint import checkpoint
from transformers import AttentionInterface, LlamaConfig, LlamaForCausalLM
from transformers.integrations.sdpa_attention import sdpa_attention_forward

from udvla_policies.udvla.checkpoint import open_checkpoint
from udvla_policies.udvla.training.features import code_features
from udvla_policies.udvla.training.fitting import Encoding
from udvla_policies.udvla.training.recipe import Model, Recipe
from udvla_policies.udvla.weights import load_llama

_TABLES = ("model.embed_tokens", "lm_head")
_OWN_SHARE = 0.3
"""The size, at the start, of a code's own embedding beside the part that its features give."""


class _PlusFeatures(nn.Module):
    """Adds a learned linear map of each id's features to its row, so that like codes learn together."""

    def __init__(self, features: Tensor, projection: Tensor) -> None:
        super().__init__()
        self.features = nn.Buffer(features)
        self.projection = nn.Parameter(projection)

    def forward(self, rows: Tensor) -> Tensor:
        return rows + self.features.to(rows.dtype) @ self.projection


def build_model(recipe: Recipe, encoding: Encoding, seed: int) -> LlamaForCausalLM:
    torch.manual_seed(seed)
    if recipe.start:
        start = open_checkpoint(recipe.start.checkpoint, encoding.metadata.benchmark)
        llama = load_llama(start.fetch_weights())
    else:
        llama = _from_scratch(recipe.model, encoding.metadata.vocabulary.size)
    if encoding.tokenizers.vision.codes_per_slot:
        _share_between_codes(llama, code_features(encoding), fresh=recipe.start is None)
    if recipe.hardware.bf16 and not torch.cuda.is_available():
        AttentionInterface.register("float32", _float32_attention)
        llama.config._attn_implementation = "float32"
    if recipe.optimizer.dropout:
        _add_dropout(llama, recipe.optimizer.dropout)
    if recipe.hardware.gradient_checkpointing:
        for layer in llama.model.layers:
            layer.forward = partial(checkpoint, layer.forward, use_reentrant=False)
    return llama.train()


def plain_weights(llama: LlamaForCausalLM, dtype: str, keep: bool) -> dict[str, Tensor]:
    """A stock Llama's state on the CPU. Under FSDP all processes must call this, and one should `keep` it."""
    weights = {}
    for name, value in llama.state_dict().items():
        whole = value.full_tensor() if isinstance(value, DTensor) else value
        if keep:
            weights[name] = whole.cpu()
    for table in _TABLES:
        prefix = f"{table}.parametrizations.weight."
        if prefix + "original" in weights:
            rows, features, projection = (
                weights.pop(prefix + part) for part in ("original", "0.features", "0.projection")
            )
            weights[f"{table}.weight"] = rows + features @ projection
    return {name: weights.pop(name).to(getattr(torch, dtype)) for name in list(weights)}


def _from_scratch(shape: Model, vocabulary_size: int) -> LlamaForCausalLM:
    config = LlamaConfig(
        vocab_size=vocabulary_size,
        hidden_size=shape.width,
        intermediate_size=shape.mlp,
        num_hidden_layers=shape.layers,
        num_attention_heads=shape.heads,
        rms_norm_eps=1e-5,
        rope_parameters={"rope_type": "default", "rope_theta": shape.rope_theta},
        bos_token_id=None,
        eos_token_id=None,
    )
    llama = LlamaForCausalLM(config)
    # Llama's own 0.02 suits wide models. Narrow ones learn sooner from PyTorch's defaults, with every
    # branch that writes to the residual stream or to the logits starting at zero.
    for name, module in llama.named_modules():
        if name.endswith(("o_proj", "down_proj", "lm_head")):
            nn.init.zeros_(module.weight)
        elif isinstance(module, nn.Linear | nn.Embedding):
            module.reset_parameters()
    return llama


@torch.no_grad()
def _share_between_codes(llama: LlamaForCausalLM, features: Tensor, fresh: bool) -> None:
    embedding, head = (llama.get_submodule(name) for name in _TABLES)
    projections = torch.zeros(2, features.shape[1], llama.config.hidden_size)
    if fresh:
        projections[0].normal_()
        embedding.weight[features.any(dim=1)] *= _OWN_SHARE
    for table, projection in zip((embedding, head), projections, strict=True):
        register_parametrization(table, "weight", _PlusFeatures(features, projection.clone()))


def _float32_attention(
    module: nn.Module, query: Tensor, key: Tensor, value: Tensor, *args: Any, **kwargs: Any
) -> tuple[Tensor, None]:
    """On a CPU, the backward pass of attention takes six times as long in bfloat16."""
    with torch.autocast("cpu", enabled=False):
        mixed, _ = sdpa_attention_forward(module, query.float(), key.float(), value.float(), *args, **kwargs)
    return mixed.to(value.dtype), None


def _add_dropout(llama: LlamaForCausalLM, rate: float) -> None:
    """Llama's class drops attention weights only. Emu3's also drops the embeddings and both branches."""
    outputs = [llama.model.embed_tokens]
    for layer in llama.model.layers:
        layer.self_attn.attention_dropout = rate
        outputs += [layer.self_attn.o_proj, layer.mlp.down_proj]
    for module in outputs:
        module.register_forward_hook(
            lambda module, _, output: nn.functional.dropout(output, rate, module.training)
        )
