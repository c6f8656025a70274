"""A chunk as a fixed number of tokens, one for each rounded low-frequency DCT coefficient.

This is FAST without its byte-pair step, which a small model gets wrong too often: here any
sequence of codes is a whole chunk.
"""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy.fft import idct

from udvla_policies.udvla.tokenization.base import ActionTokenizer, DecodedChunk
from udvla_policies.udvla.tokenization.fast import quantise


class DctSlotTokenizer(ActionTokenizer):
    files = ("dct_slots.json",)

    def __init__(self, scale: float, limit: int, constants: Sequence[int | None]) -> None:
        """Code c is the coefficient `(c - limit) / scale`. `constants` has an entry for each kept
        coefficient, lowest frequency first: None if it has a slot, else the level that it always has."""
        self.scale, self.limit, self.constants = scale, limit, list(constants)
        self.slots = [index for index, level in enumerate(constants) if level is None]
        self.size = 2 * limit + 1

    @classmethod
    def fit(cls, chunks: NDArray[np.floating], frequencies: int, scale: float) -> "DctSlotTokenizer":
        """From normalised (count, horizon, dim) chunks. Coefficients that never vary get no slot."""
        levels = quantise(chunks, scale)[:, :frequencies].reshape(len(chunks), -1)
        constants = [int(column[0]) if np.ptp(column) == 0 else None for column in levels.T]
        return cls(scale, round(scale * chunks.shape[1] ** 0.5), constants)

    @classmethod
    def load(cls, folder: Path) -> "DctSlotTokenizer":
        return cls(**json.loads((folder / "dct_slots.json").read_bytes()))

    def save(self, folder: Path) -> None:
        fields = {"scale": self.scale, "limit": self.limit, "constants": self.constants}
        (folder / "dct_slots.json").write_text(json.dumps(fields) + "\n")

    def encode(self, chunk: NDArray[np.floating]) -> list[int]:
        levels = quantise(chunk, self.scale).ravel()[self.slots]
        return (levels.clip(-self.limit, self.limit) + self.limit).tolist()

    def decode(self, codes: Sequence[int], horizon: int, dim: int) -> DecodedChunk:
        if len(codes) != len(self.slots) or not all(0 <= code < self.size for code in codes):
            return DecodedChunk(None, malformed=True)
        levels = np.zeros(horizon * dim)
        levels[: len(self.constants)] = [level or 0 for level in self.constants]
        levels[self.slots] = np.subtract(codes, self.limit)
        # Without its high frequencies a step overshoots, though no training action does.
        return DecodedChunk(idct(levels.reshape(horizon, dim) / self.scale, axis=0, norm="ortho").clip(-1, 1))
