"""`udvla.json`: all that a checkpoint must say about itself, beyond its weights, to be run."""

from pathlib import Path
from typing import Literal

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    JsonValue,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from udvla_bench import UsageError
from udvla_bench.toolkit import read_fields, read_model, unreadable

FORMAT_VERSION = 2
"""Version 2 adds `Vocabulary.codes_per_slot` and the learned vision tokenizer."""
METADATA_FILE = "udvla.json"
_REMEDY = "Download or copy it again."

MaskName = Literal["causal", "bidirectional", "hybrid", "released", "bidirectional_flag"]
VisualTarget = Literal["none", "current", "future"]
Objective = Literal["diffusion", "next_token"]
RecipeName = Literal["released", "paper"]
Sampling = Literal["random", "greedy"]


class _Part(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class CodeRange(_Part):
    """The ids of a tokenizer's codes: code c has the id `first + step * c`."""

    first: NonNegativeInt
    count: PositiveInt
    step: Literal[1, -1] = 1

    @property
    def ids(self) -> range:
        return range(self.first, self.first + self.step * self.count, self.step)


class SizeText(_Part):
    """The ids with which Emu3 frames an image's codes: "1*h*w" and IMG before them, EOF after."""

    times: NonNegativeInt
    zero: NonNegativeInt
    img: NonNegativeInt
    eof: NonNegativeInt


class Vocabulary(_Part):
    """Which model id means what. A text token's id is its code."""

    pad: NonNegativeInt
    mask: NonNegativeInt
    bos: NonNegativeInt
    boi: NonNegativeInt
    eoi: NonNegativeInt
    boa: NonNegativeInt
    eoa: NonNegativeInt | None = None
    """None where every chunk fills all of the action slots."""
    image: CodeRange
    action: CodeRange
    size_text: SizeText | None = None
    """None where an image block is just BOI, codes and EOI."""
    extra_image_ids: tuple[NonNegativeInt, ...] = ()
    extra_action_ids: tuple[NonNegativeInt, ...] = ()
    """What the released recipe lets a slot take beside its modality's codes."""
    codes_per_slot: PositiveInt | None = Field(default=None, exclude_if=lambda count: count is None)
    """Set where the weights were trained to choose among an image slot's own codes only."""

    @property
    def size(self) -> int:
        """The least vocabulary size that a model needs."""
        markers = (self.pad, self.mask, self.bos, self.boi, self.eoi, self.boa, self.eoa or 0)
        ends = (self.image.first, self.image.ids[-1], self.action.first, self.action.ids[-1])
        return 1 + max(*markers, *ends, *self.extra_image_ids, *self.extra_action_ids)

    @classmethod
    def compact(cls, text_codes: int, image_codes: int, action_codes: int, *, eoa: bool) -> "Vocabulary":
        """A map without gaps for a model trained from scratch: text, markers, image codes, action codes."""
        pad, mask, bos, boi, eoi, boa, end, first_image = range(text_codes, text_codes + 8)
        return cls(
            pad=pad,
            mask=mask,
            bos=bos,
            boi=boi,
            eoi=eoi,
            boa=boa,
            eoa=end if eoa else None,
            image=CodeRange(first=first_image, count=image_codes),
            action=CodeRange(first=first_image + image_codes, count=action_codes),
        )


class TokenizerKinds(_Part):
    """Keys of the tables in `tokenization.kinds`."""

    text: str
    vision: str
    action: str


class Camera(_Part):
    size: tuple[PositiveInt, PositiveInt]
    """The (height, width) to which frames are resized for the vision tokenizer."""
    grid: tuple[PositiveInt, PositiveInt]
    """Rows and columns of codes."""


class Gripper(_Part):
    """The model's gripper value counts as +1 above `threshold`, and otherwise as -1."""

    threshold: float = 0.0
    open: Literal[1, -1] = 1


class ActionFormat(_Part):
    convention: str
    """The suite's `ActionSpace.convention`."""
    horizon: PositiveInt
    slots: PositiveInt
    """Positions after BOA, that of EOA included."""
    low: tuple[float, ...]
    high: tuple[float, ...]
    """The values that normalise to -1 and +1."""
    gripper: Gripper | None = Gripper()
    """None passes the value on as it is."""
    euler_to_rotation_vector: bool = False
    """Whether the model gives static-xyz Euler angles to a suite that takes a rotation vector."""

    @model_validator(mode="after")
    def _bounds_pair_up(self) -> "ActionFormat":
        if len(self.low) != len(self.high):
            raise ValueError("low and high differ in length")
        return self


class DecodingDefaults(_Part):
    recipe: RecipeName = "paper"
    sampling: Sampling = "greedy"
    temperature: PositiveFloat = 1.0
    steps: PositiveInt = 2
    image_steps: PositiveInt = 2
    action_steps: PositiveInt = 2
    """Independent diffusion takes `image_steps` and then `action_steps`, in place of `steps`."""
    window: PositiveInt = 64
    """How many tokens Jacobi decoding iterates together."""


class Metadata(_Part):
    format_version: int = FORMAT_VERSION
    benchmark: str
    """The `Protocol.benchmark` that the weights were trained for."""
    training_split: str | None = None
    vocabulary: Vocabulary
    tokenizers: TokenizerKinds
    cameras: dict[str, Camera]
    """In the order of their blocks."""
    actions: ActionFormat
    mask: MaskName
    visual_target: VisualTarget = "future"
    objective: Objective = "diffusion"
    decoding: DecodingDefaults = DecodingDefaults()
    caveats: tuple[str, ...] = ()
    """Shown beside every score of these weights."""
    training: dict[str, JsonValue] = {}
    """The trainer's notes on how the weights were made. Nothing here affects an action."""


def read_metadata(folder: Path) -> Metadata:
    return read_model(
        Metadata, folder / METADATA_FILE, "Correct it, or restore the file.", newest=FORMAT_VERSION
    )


def read_json(path: Path) -> dict:
    """One of a checkpoint's JSON objects. Raises `UsageError` if it is missing or damaged."""
    return read_fields(path, _REMEDY)


def damaged(path: Path, cause: object) -> UsageError:
    reason = str(getattr(cause, "strerror", None) or cause).partition("\n")[0][:200]
    return unreadable(path, reason, _REMEDY)
