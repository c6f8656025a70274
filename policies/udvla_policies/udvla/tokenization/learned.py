"""An image as a few codes from a small convolutional network, for models that start from scratch.

The network finds keypoints and describes the whole frame in three numbers for each token. Each number is
rounded to one of six levels (finite scalar quantisation; Mentzer et al., 2023), so a token takes one of
216 codes of its own. `training.encoder` trains it.
"""

import json
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from udvla_policies.udvla.tokenization.base import VisionTokenizer

LEVELS, NUMBERS_PER_TOKEN = 6, 3
CODES_PER_TOKEN = LEVELS**NUMBERS_PER_TOKEN
SIDE_MULTIPLE = 8

_CHANNELS, _KEYPOINTS, _HIDDEN = 48, 32, 192


class Encoder(nn.Module):
    def __init__(self, tokens: int) -> None:
        super().__init__()
        self.convolutions = nn.Sequential(
            *_convolution(3, _CHANNELS // 2, side=4, stride=2),
            *_convolution(_CHANNELS // 2, _CHANNELS, side=3, stride=2),
            *_convolution(_CHANNELS, _CHANNELS, side=3, stride=1),
            *_convolution(_CHANNELS, _CHANNELS, side=3, stride=1),
        )
        self.heatmaps = nn.Linear(_CHANNELS, _KEYPOINTS, bias=False)
        summary = 3 * _KEYPOINTS + _CHANNELS
        self.numbers = nn.Sequential(
            nn.BatchNorm1d(summary),
            nn.Linear(summary, _HIDDEN),
            nn.SiLU(),
            nn.Linear(_HIDDEN, tokens * NUMBERS_PER_TOKEN, bias=False),
            nn.BatchNorm1d(tokens * NUMBERS_PER_TOKEN, affine=False),
        )

    def forward(self, frames: Tensor) -> Tensor:
        """(batch, height, width, 3) values from 0 to 1, to (batch, numbers) from -1 to 1, not yet rounded."""
        features = self.convolutions(frames.permute(0, 3, 1, 2) - 0.5).permute(0, 2, 3, 1)
        places = torch.cartesian_prod(*(torch.linspace(-1, 1, side) for side in features.shape[1:3]))
        features = features.flatten(1, 2)
        heat = self.heatmaps(features).mT.float()
        with torch.autocast("cpu", enabled=False):
            weights = heat.softmax(-1)
            keypoints, strengths = (weights @ places).flatten(1), (weights * heat).sum(-1)
            summary = torch.cat([keypoints, strengths, features.mean(1).float()], dim=1)
            return (0.7 * self.numbers(summary)).tanh()


class Painter(nn.Module):
    """Draws what an encoder's numbers stand for. Only pictures of predicted frames use it."""

    def __init__(self, tokens: int, size: tuple[int, int]) -> None:
        super().__init__()
        rows, columns = (side // SIDE_MULTIPLE for side in size)
        self.layers = nn.Sequential(
            nn.Linear(tokens * NUMBERS_PER_TOKEN, 96),
            nn.SiLU(),
            nn.Linear(96, 12 * rows * columns),
            nn.Unflatten(1, (12, rows, columns)),
            nn.ConvTranspose2d(12, 32, 4, stride=2, padding=1),
            nn.SiLU(),
            nn.Conv2d(32, 3 * 16, 3, padding=1),
            nn.PixelShuffle(4),
        )

    def forward(self, numbers: Tensor) -> Tensor:
        return self.layers(numbers).permute(0, 2, 3, 1) + 0.5


class LearnedTokenizer(VisionTokenizer):
    files = ("learned.json", "networks.safetensors")
    codes_per_slot = CODES_PER_TOKEN

    def __init__(self, sizes: Mapping[str, tuple[int, int]], tokens: int) -> None:
        """With untrained networks. `sizes` has each camera's (height, width), and each gets `tokens`."""
        self.sizes, self.tokens = dict(sorted(sizes.items())), tokens
        self.size = len(sizes) * tokens * CODES_PER_TOKEN
        self.encoders = {camera: Encoder(tokens) for camera in self.sizes}
        self.painters = {camera: Painter(tokens, size) for camera, size in self.sizes.items()}
        self.networks = nn.ModuleList([*self.encoders.values(), *self.painters.values()]).eval()

    @property
    def trained_parameters(self) -> int:
        return sum(weight.numel() for encoder in self.encoders.values() for weight in encoder.parameters())

    @classmethod
    def load(cls, folder: Path) -> "LearnedTokenizer":
        with torch.random.fork_rng([]):
            tokenizer = cls(**json.loads((folder / "learned.json").read_bytes()))
        tokenizer.networks.load_state_dict(load_file(folder / "networks.safetensors"))
        return tokenizer

    def save(self, folder: Path) -> None:
        (folder / "learned.json").write_text(json.dumps({"sizes": self.sizes, "tokens": self.tokens}) + "\n")
        weights = {name: value.half().contiguous() for name, value in self.networks.state_dict().items()}
        save_file(weights, folder / "networks.safetensors")

    def encode(self, images: NDArray[np.uint8], camera: str) -> NDArray[np.int64]:
        # One frame at a time, so that rounding cannot depend on the batch.
        return np.concatenate([self.encode_in_bulk(image[None], camera) for image in images])

    @torch.inference_mode()
    def encode_in_bulk(self, images: NDArray[np.uint8], camera: str) -> NDArray[np.int64]:
        levels = to_levels(self.encoders[camera](torch.tensor(images) / 255)).long()
        digits = levels.view(len(images), 1, self.tokens, NUMBERS_PER_TOKEN)
        return ((digits * LEVELS ** torch.arange(NUMBERS_PER_TOKEN)).sum(-1) + self._firsts(camera)).numpy()

    @torch.inference_mode()
    def decode(self, codes: NDArray[np.int64], camera: str) -> NDArray[np.uint8]:
        numbers = numbers_of_codes()[torch.tensor(codes) % CODES_PER_TOKEN].flatten(1)
        return (255 * self.painters[camera](numbers).clamp(0, 1)).round().to(torch.uint8).numpy()

    def _firsts(self, camera: str) -> Tensor:
        return CODES_PER_TOKEN * (list(self.sizes).index(camera) * self.tokens + torch.arange(self.tokens))


def to_levels(numbers: Tensor) -> Tensor:
    return ((numbers + 1) / 2 * LEVELS).floor().clamp(max=LEVELS - 1)


def to_numbers(levels: Tensor) -> Tensor:
    """The middle of each level."""
    return (levels + 0.5) / LEVELS * 2 - 1


def numbers_of_codes() -> Tensor:
    """(codes of one token, its numbers)."""
    return to_numbers(
        torch.arange(CODES_PER_TOKEN)[:, None] // LEVELS ** torch.arange(NUMBERS_PER_TOKEN) % LEVELS
    )


def _convolution(inputs: int, outputs: int, side: int, stride: int) -> list[nn.Module]:
    convolution = nn.Conv2d(inputs, outputs, side, stride, padding=1, bias=False)
    return [convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)]
