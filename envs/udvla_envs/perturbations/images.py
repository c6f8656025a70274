"""Changes to the frames, at five levels from slight to severe."""

from abc import abstractmethod
from typing import Any, ClassVar

import numpy as np
import PIL.Image
import PIL.ImageFilter
from pydantic import Field

from udvla_bench import Episode, Options, Suite, SuiteWrapper, View
from udvla_bench.toolkit import Image, derive_seed, unknown_name


class CameraOptions(Options):
    camera: str | None = None
    """By default all."""


class LevelOptions(CameraOptions):
    level: int = Field(3, ge=1, le=5)


class _ImageChange(SuiteWrapper[Any]):
    options_type: ClassVar[type[Options]] = LevelOptions
    each_step: ClassVar[bool] = False
    """Whether the random numbers are new for each frame, or last for the episode."""

    def __init__(self, options: CameraOptions, suite: Suite[Any]) -> None:
        super().__init__(options, suite)
        if options.camera not in (None, *suite.protocol.cameras):
            raise unknown_name("camera", str(options.camera), suite.protocol.cameras)

    def view(self, view: View, episode: Episode, step: int) -> View:
        images = dict(view.images)
        for name in images:
            if self.options.camera in (None, name):
                seed = derive_seed(type(self).__name__, episode.seed, name, step if self.each_step else 0)
                images[name] = self._change(images[name], np.random.default_rng(seed))
        return View(images, view.state)

    @abstractmethod
    def _change(self, image: Image, rng: np.random.Generator) -> Image: ...


class Brightness(_ImageChange):
    """Makes an episode darker or brighter by a factor of 1.25 for each level."""

    def _change(self, image: Image, rng: np.random.Generator) -> Image:
        return _as_image(image * 1.25 ** (self.options.level * rng.choice([-1, 1])))


class Blur(_ImageChange):
    """A Gaussian blur, of 0.5% of the frame's height for each level."""

    def _change(self, image: Image, rng: np.random.Generator) -> Image:
        blur = PIL.ImageFilter.GaussianBlur(0.005 * self.options.level * len(image))
        return np.array(PIL.Image.fromarray(image).filter(blur))


class Noise(_ImageChange):
    """Gaussian noise on every frame, of 8 in 255 for each level."""

    each_step = True

    def _change(self, image: Image, rng: np.random.Generator) -> Image:
        return _as_image(image + 8 * self.options.level * rng.standard_normal(image.shape, np.float32))


class Shift(_ImageChange):
    """Moves an episode's frames in a random direction, by 2% of their size for each level."""

    def _change(self, image: Image, rng: np.random.Generator) -> Image:
        angle, moved = rng.uniform(0, 2 * np.pi), image
        for axis, share in enumerate((np.sin(angle), np.cos(angle))):
            side = image.shape[axis]
            moved = moved.take(
                np.arange(side) - round(0.02 * self.options.level * share * side), axis, mode="clip"
            )
        return moved


class Blank(_ImageChange):
    """Makes a camera's frames black."""

    options_type = CameraOptions

    def _change(self, image: Image, rng: np.random.Generator) -> Image:
        return np.zeros_like(image)


def _as_image(values: np.ndarray) -> Image:
    return values.round().clip(0, 255).astype(np.uint8)
