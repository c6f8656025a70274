"""FAST (Pertsch et al., 2025): a chunk's rounded DCT coefficients, read as text and byte-pair encoded."""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import tokenizers
from numpy.typing import NDArray
from scipy.fft import dct, idct

from udvla_policies.udvla.tokenization.base import ActionTokenizer, DecodedChunk

_BROKEN_UTF8 = "\N{REPLACEMENT CHARACTER}"
_LARGEST_PLAUSIBLE_ACTION = 1.5
"""Training targets end at 1, and rounding adds about 0.02."""


class FastTokenizer(ActionTokenizer):
    files = ("tokenizer.json", "processor_config.json")

    def __init__(self, bpe: tokenizers.Tokenizer, scale: float, min_token: int) -> None:
        """`bpe` is byte-level. Coefficient c becomes the code point `round(c * scale) - min_token`."""
        self.bpe, self.scale, self.min_token = bpe, scale, min_token
        self.size = bpe.get_vocab_size()

    @classmethod
    def load(cls, folder: Path) -> "FastTokenizer":
        config = json.loads((folder / "processor_config.json").read_bytes())
        bpe = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
        return cls(bpe, float(config["scale"]), int(config["min_token"]))

    def save(self, folder: Path) -> None:
        self.bpe.save(str(folder / "tokenizer.json"))
        config = {"scale": self.scale, "min_token": self.min_token, "vocab_size": self.size}
        (folder / "processor_config.json").write_text(json.dumps(config))

    def encode(self, chunk: NDArray[np.floating]) -> list[int]:
        return self.bpe.encode(spell(quantise(chunk, self.scale), self.min_token)).ids

    def decode(self, codes: Sequence[int], horizon: int, dim: int) -> DecodedChunk:
        """Too few coefficients are padded with zeros and too many are cut, as in the released code."""
        text = self._text(codes)
        if not text or _BROKEN_UTF8 in text[: horizon * dim]:
            return DecodedChunk(None, malformed=True)
        actions = self.decode_anyhow(codes, horizon, dim)
        whole = all(0 <= code < self.size for code in codes) and len(text) == horizon * dim
        too_large = float(np.abs(actions).max()) > _LARGEST_PLAUSIBLE_ACTION
        return DecodedChunk(actions, malformed=not whole or too_large)

    def decode_anyhow(self, codes: Sequence[int], horizon: int, dim: int) -> NDArray[np.float64]:
        """What the released code gives: mid-range for no codes, and huge values for broken text."""
        kept, coefficients = self._text(codes)[: horizon * dim], np.zeros(horizon * dim)
        coefficients[: len(kept)] = [ord(character) + self.min_token for character in kept]
        return idct(coefficients.reshape(horizon, dim) / self.scale, axis=0, norm="ortho")

    def _text(self, codes: Sequence[int]) -> str:
        return self.bpe.decode([code for code in codes if 0 <= code < self.size])


def quantise(chunks: NDArray[np.floating], scale: float) -> NDArray[np.int64]:
    """The rounded DCT coefficients of (..., horizon, dim) chunks, in the same shape."""
    return np.around(dct(chunks, axis=-2, norm="ortho") * scale).astype(np.int64)


def spell(coefficients: NDArray[np.int64], min_token: int) -> str:
    """One chunk's coefficients as the text that the byte-pair encoder reads, lowest frequency first."""
    return "".join(map(chr, np.maximum(coefficients.ravel() - min_token, 0)))
