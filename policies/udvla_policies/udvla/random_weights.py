"""`--checkpoint random:SHAPE`: random weights of a named shape, for timing. It needs no files."""

import zlib
from pathlib import Path

import tokenizers
import torch
from transformers import Emu3VQVAE, Emu3VQVAEConfig, LlamaConfig, LlamaForCausalLM

from udvla_bench.toolkit import unknown_name
from udvla_policies.udvla.tokenization.base import TextTokenizer, Tokenizers
from udvla_policies.udvla.tokenization.emu3_vision import Emu3VisionTokenizer
from udvla_policies.udvla.tokenization.fast import FastTokenizer
from udvla_policies.udvla.weights import empty_llama

_FIELDS = (
    "hidden_size",
    "intermediate_size",
    "num_hidden_layers",
    "num_attention_heads",
    "num_key_value_heads",
)
_SHAPES = {"8b": (4096, 14336, 32, 32, 8), "small": (256, 896, 4, 4, 1), "tiny": (32, 96, 2, 2, 1)}


def shape_config(shape: str, vocab_size: int = 184622) -> LlamaConfig:
    if shape not in _SHAPES:
        raise unknown_name("shape of random weights", shape, _SHAPES)
    return LlamaConfig(
        **dict(zip(_FIELDS, _SHAPES[shape], strict=True)),
        vocab_size=vocab_size,
        rms_norm_eps=1e-5,
        rope_parameters={"rope_type": "default", "rope_theta": 1e6},
    )


def random_llama(
    config: LlamaConfig, device: str = "cpu", dtype: torch.dtype = torch.float32
) -> LlamaForCausalLM:
    """Drawn directly on `device`, and the same on every call."""
    model, generator = empty_llama(config), torch.Generator(device).manual_seed(0)

    def draw(shape: torch.Size) -> torch.Tensor:
        weight = torch.empty(shape, device=device, dtype=dtype)
        return (
            weight.fill_(1) if len(shape) == 1 else weight.normal_(std=shape[1] ** -0.5, generator=generator)
        )

    model.load_state_dict(
        {name: draw(weight.shape) for name, weight in model.state_dict().items()}, assign=True
    )
    return model.to(device)


def random_tokenizers(shape: str, device: str) -> Tokenizers:
    """Stand-ins that cost what the real ones do. The 8B gets a vision tokenizer of the real size."""
    config = Emu3VQVAEConfig() if shape == "8b" else Emu3VQVAEConfig(base_channels=32, hidden_size=128)
    with torch.random.fork_rng([device] if device != "cpu" else []), torch.device(device):
        torch.manual_seed(0)
        vision = Emu3VisionTokenizer(Emu3VQVAE(config))
    byte_pairs = tokenizers.ByteLevelBPETokenizer(
        {symbol: code for code, symbol in enumerate(sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet()))},
        [],
    )
    return Tokenizers(_HashedWords(), vision, FastTokenizer(byte_pairs, scale=50, min_token=-158))


class _HashedWords(TextTokenizer):
    files = ()
    size = 150_000

    @classmethod
    def load(cls, folder: Path) -> "_HashedWords":
        return cls()

    def save(self, folder: Path) -> None:
        """There is nothing to keep."""

    def encode(self, text: str) -> list[int]:
        return [zlib.crc32(word.encode()) % self.size for word in text.split()]
