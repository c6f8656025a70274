"""A recipe: everything but the data and the seed that decides the trained weights."""

from typing import Annotated, Literal

from pydantic import (
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from udvla_bench.toolkit import Section
from udvla_policies.udvla.metadata import DecodingDefaults, MaskName, Objective, VisualTarget

Share = Annotated[float, Field(ge=0, le=1)]
Small = Annotated[int, Field(ge=1, le=256)]
Side = Annotated[int, Field(ge=1, le=2048)]
Large = Annotated[int, Field(ge=1, le=65536)]


class _Table(Section):
    model_config = ConfigDict(allow_inf_nan=False)


class Start(_Table):
    """Weights to go on from. They bring their shape, id map, cameras, and text and vision tokenizers."""

    checkpoint: str
    """A folder or Hub id."""
    text_tokenizer: str | None = None
    vision_tokenizer: str | None = None
    action_tokenizer: str | None = None
    """These three name other copies, as the policy's options of the same names do."""


class Model(_Table):
    """The shape of a Llama that starts from scratch."""

    layers: Small = 3
    width: Large = 96
    heads: Small = 4
    mlp: Large = 192
    rope_theta: PositiveFloat = 100.0

    @model_validator(mode="after")
    def _heads_divide_width(self) -> "Model":
        if self.width % (2 * self.heads):
            raise ValueError("width must be a multiple of twice the number of heads")
        return self


class Images(_Table):
    """The patch codebook of a model that starts from scratch."""

    cameras: dict[str, tuple[Side, Side]] | None = Field(default=None, min_length=1)
    """The (height, width) that each camera is resized to. None is every recorded camera as it is."""
    patch: Small = 8
    """The side of a patch, in pixels."""
    codes: int = Field(default=128, ge=1, le=4096)
    """Entries in the codebook of each patch position."""


class Encoder(_Table):
    """A learned vision tokenizer in place of the patch codebook. Its frame sizes are those of [images]."""

    tokens: Small = 12
    """For each camera."""
    steps: PositiveInt = 2000
    batch: Annotated[int, Field(ge=2, le=4096)] = 128


class Augmentation(_Table):
    """Changes to the current frame. The frame to predict is always the true one."""

    shift: dict[str, Annotated[int, Field(ge=0, le=256)]] = {}
    """By camera, the most pixels that a resized frame moves each way."""
    colour: Share = 0.0
    """How far brightness and colours change. 0.2 keeps strong colours apart."""
    copies: Annotated[int, Field(ge=0, le=64)] = 4
    """How many changed copies of each window are tokenised beside the true one."""


class Actions(_Table):
    """How normalisation and the action tokenizer are fitted to the data."""

    tokenizer: Literal["dct_slots", "fast"] = "dct_slots"
    horizon: Small = 4
    scale: float = Field(default=4.0, gt=0, le=1000)
    """DCT coefficients are multiplied by this and rounded."""
    frequencies: Small = 2
    """How many the fixed slots keep."""
    vocabulary: int = Field(default=1024, gt=256, le=65536)
    """FAST's size. Its first 256 codes are bytes."""
    percentile: float = Field(default=1.0, ge=0, lt=50)
    """This percentile normalises to -1, and its mirror to +1."""
    gripper_threshold: float = 0.0
    """A decoded gripper value above this becomes +1, and otherwise -1."""


class Masking(_Table):
    hide_all: Share = 0.0
    """The chance that a block is hidden whole, as it is when decoding begins. Under the next-token
    objective, the chance that the target image shown is another sample's, so that the actions cannot
    lean on a true future, which decoding does not have."""
    hide_markers: bool = False
    """Whether BOI, EOI and BOA may be hidden too, as in the authors' CALVIN recipe."""


class Loss(_Table):
    image_weight: PositiveFloat = 0.5
    action_smoothing: NonNegativeFloat = 0.0
    """The width, in levels, of a Gaussian over each fixed slot's label."""
    softmax: Literal["vocabulary", "slot"] = Field("vocabulary", exclude_if=lambda kind: kind == "vocabulary")
    """Over all ids, as the authors train, or over those that the slot can take, which is much less work."""
    emphasis: tuple[NonNegativeFloat, ...] = ()
    """A weight for each leading action value. A window is drawn in proportion to 1 plus the length of its
    mean normalised action times these."""


class Optimizer(_Table):
    kind: Literal["adamw", "muon"] = "adamw"
    """Muon takes the layers' matrices and leaves the rest to AdamW."""
    rate: PositiveFloat = 8e-5
    muon_rate: PositiveFloat = 0.01
    weight_decay: NonNegativeFloat = 0.1
    warmup_steps: NonNegativeInt = 50
    schedule: Literal["cosine", "linear"] = "cosine"
    decay_share: float = Field(default=1.0, gt=0, le=1)
    """The last part of the steps after warm-up, over which the rates fall."""
    final_share: Share = 0.0
    """The share of the rates that is left at the end."""
    clip: PositiveFloat = 1.0
    dropout: float = Field(default=0.0, ge=0, lt=1)
    """On the embeddings, the attention weights and both residual branches."""


class Hardware(_Table):
    """How the work is done. Without dropout, this changes the weights by rounding only."""

    bf16: bool = False
    gradient_checkpointing: bool = False
    fsdp: bool = False
    micro_batch: PositiveInt | None = None
    """The most samples in one forward pass. None is a process's whole share of the batch."""
    save_every: PositiveInt = 200
    """Steps between the states that an interrupted training resumes from."""
    keep_every: PositiveInt | None = Field(None, exclude=True)
    """Steps between the checkpoints that are kept under steps/."""


class Recipe(_Table):
    stage: Literal[1, 2] = 2
    """Stage 1 predicts the future image alone, token by token under the causal mask."""
    mask: MaskName = "hybrid"
    visual_target: VisualTarget = "future"
    objective: Objective = "diffusion"
    steps: PositiveInt
    batch: Large = 32
    """Samples in a step, over all processes."""
    stored_as: Literal["float16", "bfloat16", "float32"] = "float16"
    start: Start | None = None
    model: Model = Model()
    images: Images = Images()
    encoder: Encoder | None = Field(None, exclude_if=lambda table: table is None)
    augmentation: Augmentation | None = Field(None, exclude_if=lambda table: table is None)
    actions: Actions | None = None
    """None keeps the normalisation and tokenizer of `start`, or else fits with the defaults."""
    masking: Masking = Masking()
    loss: Loss = Loss()
    optimizer: Optimizer = Optimizer()
    hardware: Hardware = Hardware()
    decoding: DecodingDefaults | None = None
    """What `run` uses unless told otherwise. None keeps those of `start`."""

    @property
    def kept_steps(self) -> list[int]:
        every = self.hardware.keep_every
        return [*range(every, self.steps, every), self.steps] if every else []

    @model_validator(mode="before")
    @classmethod
    def _stage_one_is_causal(cls, fields: object) -> object:
        if isinstance(fields, dict) and fields.get("stage") == 1:
            return {"mask": "causal", "objective": "next_token", **fields}
        return fields

    @model_validator(mode="after")
    def _parts_agree(self) -> "Recipe":
        if self.stage == 1 and (self.objective, self.visual_target) != ("next_token", "future"):
            raise ValueError("stage 1 predicts the future image token by token: leave out the other switches")
        if self.objective == "next_token" and self.mask != "causal":
            raise ValueError("under any mask but 'causal', next_token would see its own answers")
        if self.start and {"model", "images", "encoder"} & self.model_fields_set:
            raise ValueError(
                "the start checkpoint has its own shape and cameras: remove [model], [images] and [encoder]"
            )
        if self.hardware.fsdp and self.optimizer.kind == "muon":
            raise ValueError("Muon needs whole matrices: use adamw with fsdp")
        return self
