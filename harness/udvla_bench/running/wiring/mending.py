"""The two wrappers that undo the usual slips, and that `check` tries."""

import re
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import PIL.Image
from pydantic import Field

from udvla_bench.core.conventions import Floats, Part, RotationFormat, convert, with_columns
from udvla_bench.core.errors import UsageError, unknown_name
from udvla_bench.core.options import Options
from udvla_bench.core.policy import Chunk, Observation, Policy, PolicySetup
from udvla_bench.core.suite import Image, View
from udvla_bench.core.wrappers import PolicyWrapper


class ImageMend(Options):
    turn: int = Field(0, multiple_of=90, ge=0, le=270)
    """Degrees, counter-clockwise."""
    flip: Literal["vertical", "horizontal"] | None = None
    bgr: bool = False
    """Exchange red and blue."""
    swap: bool = False
    """Exchange the first two cameras, each scaled to the other's size."""

    def apply(self, images: Any) -> dict[str, Image]:
        changed = dict(images)
        if self.swap:
            first, second, *_ = changed
            for name, other in ((first, second), (second, first)):
                changed[name] = np.asarray(
                    PIL.Image.fromarray(images[other]).resize(images[name].shape[1::-1])
                )
        flipped = {"vertical": (0,), "horizontal": (1,), None: ()}[self.flip] + ((2,) if self.bgr else ())
        return {
            name: np.flip(np.rot90(image, self.turn // 90), flipped).copy() for name, image in changed.items()
        }


class MendImages(PolicyWrapper[ImageMend]):
    """Turns, flips or swaps the frames that the policy is shown, or their colours."""

    options_type = ImageMend

    def __init__(self, options: ImageMend, setup: PolicySetup, policy: Policy[Any]) -> None:
        super().__init__(options, setup, policy)
        if options.swap:
            if len(setup.protocol.cameras) < 2:
                raise UsageError("This suite has no two cameras to swap. Leave out swap.")
            self.needs = replace(policy.needs, cameras=None)

    def observation(self, observation: Observation) -> Observation:
        history = tuple(View(self.options.apply(view.images), view.state) for view in observation.history)
        return replace(observation, images=self.options.apply(observation.images), history=history)


class ActionMend(Options):
    part: str
    """Such as position, rotation or gripper, as `udvla-bench list SUITE` names them."""
    scale: float = Field(1, allow_inf_nan=False)
    axes: str | None = Field(None, pattern=r"^([+-]\d{1,3})+$")
    """For each value, which of the policy's it is and with what sign, from 0: +1-0+2."""
    format: RotationFormat | None = None
    """The format in which the policy gives a rotation."""
    closed: float | None = None
    open: float | None = None
    """The values that the policy gives a gripper."""

    def apply(self, values: Floats, part: Part) -> Floats:
        """(n, size) values of the part, as the suite means them."""
        if self.axes:
            signs, sources = zip(*re.findall(r"([+-])(\d+)", self.axes), strict=True)
            if sorted(map(int, sources)) != list(range(part.size)):
                raise UsageError(
                    f"axes must name each of the {part.title}'s values, 0 to {part.size - 1}, once."
                )
            values = values[:, list(map(int, sources))] * [-1 if sign == "-" else 1 for sign in signs]
        values = values * self.scale
        if self.format:
            return convert(
                values, [Part.rotation(self.format, relative=part.relative, unit=part.unit)], [_bare(part)]
            )
        if self.closed is not None or self.open is not None:
            if self.closed is None or self.open is None or part.open is None:
                raise UsageError("closed and open go together, and with a gripper.")
            own = Part.gripper(closed=self.closed, open=self.open, threshold=(self.closed + self.open) / 2)
            return convert(values, [own], [_bare(part)])
        return values


class MendActions(PolicyWrapper[ActionMend]):
    """Scales one part of the policy's actions, reorders its axes, or reads it another way."""

    options_type = ActionMend

    def __init__(self, options: ActionMend, setup: PolicySetup, policy: Policy[Any]) -> None:
        super().__init__(options, setup, policy)
        parts = {
            part.title: (part, columns) for part, columns in with_columns(setup.protocol.action.assumed_parts)
        }
        if options.part not in parts:
            raise unknown_name("part", options.part, parts)
        self._part, self._columns = parts[options.part]
        options.apply(np.arange(1.0, self._part.size + 1)[None], self._part)  # refuses bad options now

    def chunk(self, chunk: Chunk, observation: Observation) -> Chunk:
        actions = np.array(chunk.actions)
        actions[:, self._columns] = self.options.apply(actions[:, self._columns], self._part)
        return replace(chunk, actions=actions)


def _bare(part: Part) -> Part:
    return part.model_copy(update={"arm": ""})
