"""An image as one code for each square patch: the nearest entry of that position's own k-means codebook."""

from collections.abc import Mapping
from itertools import accumulate
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors.torch import load_file, save_file
from torch import Tensor

from udvla_policies.udvla.tokenization.base import VisionTokenizer

_KMEANS_ROUNDS = 10
_SEEDING_SAMPLES = 2000


class PatchTokenizer(VisionTokenizer):
    files = ("codebooks.safetensors",)

    def __init__(self, codebooks: Mapping[str, Tensor]) -> None:
        """By camera, uint8 (rows, columns, entries, side, side, 3). Codes count through them in order."""
        self.codebooks = dict(sorted(codebooks.items()))
        counts = (book.shape[:3].numel() for book in self.codebooks.values())
        *starts, self.size = accumulate(counts, initial=0)
        self.codes_per_slot = next(iter(self.codebooks.values())).shape[2]
        self._starts = dict(zip(self.codebooks, starts, strict=True))
        self._entries = {name: book.flatten(0, 1).flatten(2).float() for name, book in self.codebooks.items()}

    @classmethod
    def fit(cls, frames: Mapping[str, NDArray[np.uint8]], side: int, entries: int) -> "PatchTokenizer":
        """From each camera's (count, height, width, 3) frames."""
        generator = torch.Generator().manual_seed(0)
        codebooks = {}
        for camera, images in frames.items():
            centres = [_kmeans(points.float(), entries, generator) for points in _patches(images, side)]
            shape = (images.shape[1] // side, images.shape[2] // side, entries, side, side, 3)
            codebooks[camera] = torch.stack(centres).round().to(torch.uint8).view(shape)
        return cls(codebooks)

    @classmethod
    def load(cls, folder: Path) -> "PatchTokenizer":
        return cls(load_file(folder / "codebooks.safetensors"))

    def save(self, folder: Path) -> None:
        save_file(self.codebooks, folder / "codebooks.safetensors")

    def encode(self, images: NDArray[np.uint8], camera: str) -> NDArray[np.int64]:
        rows, columns, entries, side, _, _ = self.codebooks[camera].shape
        nearest = _nearest(_patches(images, side).float(), self._entries[camera])
        codes = nearest.T + self._starts[camera] + entries * torch.arange(rows * columns)
        return codes.reshape(-1, rows, columns).numpy()

    def decode(self, codes: NDArray[np.int64], camera: str) -> NDArray[np.uint8]:
        patches = self.codebooks[camera].flatten(0, 2).numpy()
        tiles = patches.take(codes - self._starts[camera], axis=0, mode="wrap")
        batch, rows, columns, side, _, _ = tiles.shape
        return tiles.swapaxes(2, 3).reshape(batch, rows * side, columns * side, 3)


def _patches(images: NDArray[np.uint8], side: int) -> Tensor:
    """(positions, batch, values)."""
    batch, height, width, _ = images.shape
    tiles = torch.tensor(images).view(batch, height // side, side, width // side, side, 3)
    return tiles.permute(1, 3, 0, 2, 4, 5).flatten(3).flatten(0, 1)


def _nearest(points: Tensor, centres: Tensor) -> Tensor:
    # On whole pixel values and sides up to 9 this is exact in float32, so the batch cannot change a code.
    return (centres.square().sum(-1).unsqueeze(-2) - 2 * points @ centres.mT).argmin(-1)


def _kmeans(points: Tensor, count: int, generator: torch.Generator) -> Tensor:
    """Lloyd's rounds from k-means++ seeds, which give rare content entries of its own."""
    sample = points[torch.randperm(len(points), generator=generator)[:_SEEDING_SAMPLES]]
    norms = sample.square().sum(1)
    seeds, distances = [], torch.full_like(norms, 1e12)
    for _ in range(count):
        pick = int(torch.multinomial(distances.clamp(min=1e-3), 1, generator=generator))
        seeds.append(sample[pick])
        distances = distances.minimum(norms - 2 * (sample @ sample[pick]) + norms[pick])
    centres = torch.stack(seeds)
    for _ in range(_KMEANS_ROUNDS):
        nearest = _nearest(points, centres)
        members = torch.bincount(nearest, minlength=count)[:, None]
        sums = torch.zeros_like(centres).index_add_(0, nearest, points)
        centres = torch.where(members > 0, sums / members.clamp(min=1), centres)
    return centres
