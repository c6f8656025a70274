"""What the three tokenizers of a checkpoint do. They deal in codes from 0; the layout makes ids of them."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, NamedTuple, TypeVar

import numpy as np
import PIL.Image
from numpy.typing import NDArray

from udvla_bench.toolkit import Image

TokenizerT = TypeVar("TokenizerT", bound="Tokenizer")


class Tokenizer(ABC):
    files: ClassVar[tuple[str, ...]]
    """All that `load` reads and `save` writes. They are checked, downloaded and fingerprinted by name."""

    size: int
    """The number of codes."""

    @classmethod
    @abstractmethod
    def load(cls: type[TokenizerT], folder: Path) -> TokenizerT:
        """Whatever this raises is reported as a damaged folder."""

    @abstractmethod
    def save(self, folder: Path) -> None:
        """Write `files` into a folder that exists."""


class TextTokenizer(Tokenizer):
    @abstractmethod
    def encode(self, text: str) -> list[int]:
        """The instruction's ids, without BOS."""


class VisionTokenizer(Tokenizer):
    codes_per_slot: int | None = None
    """Where each position has codes of its own, how many. They count through the cameras by name."""

    @property
    def trained_parameters(self) -> int:
        """Those that were trained with the model and act for it, and so count toward its size."""
        return 0

    @abstractmethod
    def encode(self, images: NDArray[np.uint8], camera: str) -> NDArray[np.int64]:
        """(batch, height, width, 3) frames, already of the camera's size, to (batch, rows, columns) codes."""

    def encode_in_bulk(self, images: NDArray[np.uint8], camera: str) -> NDArray[np.int64]:
        """As `encode`, for training, where it does not matter if the batch rounds a code differently."""
        return self.encode(images, camera)

    @abstractmethod
    def decode(self, codes: NDArray[np.int64], camera: str) -> NDArray[np.uint8]: ...

    def move_to(self, device: str) -> None:
        """Compute on this torch device from now on, if that pays."""


class DecodedChunk(NamedTuple):
    actions: NDArray[np.float64] | None
    """Normalised, (horizon, dim). None where the codes say nothing that can be used."""
    malformed: bool = False


class ActionTokenizer(Tokenizer):
    @abstractmethod
    def encode(self, chunk: NDArray[np.floating]) -> list[int]:
        """The codes of one normalised (horizon, dim) chunk."""

    @abstractmethod
    def decode(self, codes: Sequence[int], horizon: int, dim: int) -> DecodedChunk:
        """Never raises, whatever the codes."""


@dataclass(frozen=True)
class Tokenizers:
    text: TextTokenizer
    vision: VisionTokenizer
    action: ActionTokenizer


def resize(image: Image, size: tuple[int, int]) -> Image:
    """To (height, width), by PIL's bicubic filter as the released weights were trained."""
    if image.shape[:2] == size:
        return image
    return np.asarray(PIL.Image.fromarray(image).resize(size[::-1], PIL.Image.Resampling.BICUBIC))
