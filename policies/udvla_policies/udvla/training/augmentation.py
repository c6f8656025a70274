"""Random shifts and colour changes, so that a model must look at a scene and cannot just recognise it."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from udvla_policies.udvla.training.recipe import Augmentation

_BEND_FREQUENCY = 3.0
"""In radians over a channel's range: low enough that like colours stay alike."""


def augment(
    frames: NDArray[np.uint8], camera: str, settings: Augmentation, random: np.random.Generator
) -> Tensor:
    """(batch, height, width, 3) frames, each changed in its own way, as values from 0 to 1."""
    pixels = torch.from_numpy(_shifted(frames, settings.shift.get(camera, 0), random)) / 255
    return _recoloured(pixels, settings.colour, random) if settings.colour else pixels


def _shifted(frames: NDArray[np.uint8], most: int, random: np.random.Generator) -> NDArray[np.uint8]:
    _, height, width, _ = frames.shape
    padded = np.pad(frames, ((0, 0), (most, most), (most, most), (0, 0)), mode="edge")
    corners = random.integers(2 * most + 1, size=(len(frames), 2))
    return np.stack(
        [
            frame[top : top + height, left : left + width]
            for frame, (top, left) in zip(padded, corners, strict=True)
        ]
    )


def _recoloured(pixels: Tensor, strength: float, random: np.random.Generator) -> Tensor:
    """A change of brightness and tint, and a smooth bend of colour space that moves some colours only."""

    def normal(*shape: int) -> Tensor:
        return torch.from_numpy(random.standard_normal((len(pixels), *shape), dtype=np.float32))

    colours = pixels.flatten(1, 2).mT
    waves = torch.baddbmm(10 * normal(3, 1), _BEND_FREQUENCY * normal(3, 3), colours).sin_()
    mixing = 0.5 * normal(1, 3) + 0.25 * normal(3, 3)
    gains = (strength * (normal(1, 1) + 0.3 * normal(3, 1))).exp()
    changed = torch.baddbmm(colours * gains, 0.7 * strength * mixing, waves).clamp_(0, 1)
    return changed.mT.contiguous().view(pixels.shape)  # convolutions are faster with the channels last
