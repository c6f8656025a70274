"""Wrappers that change which frames a policy sees."""

from collections import deque
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import PIL.Image
from pydantic import Field

from udvla_bench import Observation, Options, Policy, PolicyWrapper, Protocol, View
from udvla_bench.toolkit import Image, PolicySetup, fit_image


class ResizeOptions(Options):
    size: int = Field(ge=1, le=4096)
    """The height of the frames, and their width unless that is given."""
    width: int | None = Field(None, ge=1, le=4096)
    crop: float = Field(1, gt=0, le=1)
    """The share of the frame's area that is kept first, around its centre."""
    pad: bool = False
    """Keep the proportions and fill with black, in place of stretching."""
    filter: Literal["bilinear", "bicubic", "lanczos", "nearest"] = "bilinear"

    @property
    def shape(self) -> tuple[int, int]:
        return self.size, self.width or self.size


class Resize(PolicyWrapper[ResizeOptions]):
    """Crops each frame around its centre, and scales it to one size."""

    options_type = ResizeOptions

    @classmethod
    def inner_protocol(cls, options: ResizeOptions, protocol: Protocol) -> Protocol:
        return protocol.model_copy(update={"cameras": dict.fromkeys(protocol.cameras, options.shape)})

    def observation(self, observation: Observation) -> Observation:
        def resized(view: View | Observation) -> dict[str, Image]:
            return {camera: self._resize(image) for camera, image in view.images.items()}

        history = tuple(View(resized(view), view.state) for view in observation.history)
        return replace(observation, images=resized(observation), history=history)

    def _resize(self, image: Image) -> Image:
        options = self.options
        top, left = (int(side * (1 - options.crop**0.5) / 2) for side in image.shape[:2])
        kept = image[top : len(image) - top, left : image.shape[1] - left]
        resampling = PIL.Image.Resampling[options.filter.upper()]
        if options.pad:
            return np.array(fit_image(kept, options.shape, resampling))
        return np.array(PIL.Image.fromarray(kept).resize(options.shape[::-1], resampling))


class HistoryOptions(Options):
    frames: int = Field(1, ge=1, le=256)
    """How many earlier views `observation.history` holds, oldest first."""
    stride: int | None = Field(None, ge=1, le=1000)
    """Steps between them.

    By default they are the views of the policy's earlier calls, which cost no drawing.
    """


class History(PolicyWrapper[HistoryOptions]):
    """Shows a fixed number of earlier views. An episode's first view stands in for those before it."""

    options_type = HistoryOptions

    def __init__(self, options: HistoryOptions, setup: PolicySetup, policy: Policy[Any]) -> None:
        super().__init__(options, setup, policy)
        self.needs = replace(policy.needs, every_step=options.stride is not None)
        self._seen: dict[int, deque[View]] = {}

    def observation(self, observation: Observation) -> Observation:
        stride, present = self.options.stride or 1, _copied(observation)
        length = self.options.frames * stride
        seen = self._seen.setdefault(observation.rollout, deque([present] * length, length))
        seen.extend(observation.history if self.options.stride else ())
        history = tuple(map(_copied, list(seen)[::stride]))
        seen.append(present)
        return replace(observation, history=history)

    def end_rollout(self, rollout: int) -> None:
        self._seen.pop(rollout, None)
        super().end_rollout(rollout)


def _copied(view: View | Observation) -> View:
    """The policy may alter what it is shown."""
    return View({camera: image.copy() for camera, image in view.images.items()}, view.state.copy())
