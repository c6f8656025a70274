"""The -P options of the four UD-VLA policies. None leaves a choice to the checkpoint or the machine."""

from typing import Annotated, Literal

from pydantic import Field

from udvla_bench import Options
from udvla_policies.udvla.metadata import MaskName, RecipeName, Sampling, VisualTarget

Count = Annotated[int, Field(ge=1, le=4096)]


class Emu3Options(Options):
    """Of every policy on this backbone."""

    text_tokenizer: str | None = Field(default=None, exclude=True)
    """A folder or Hub id with the text tokenizer."""
    vision_tokenizer: str | None = Field(default=None, exclude=True)
    """A folder or Hub id with the vision tokenizer."""
    action_tokenizer: str | None = Field(default=None, exclude=True)
    """A folder or Hub id with the action tokenizer."""
    training_split: str | None = None
    """The data that the weights saw, as in ABC->D, where the checkpoint does not say."""
    early_stop: bool | None = None
    """Stop once the action can no longer change. On, except for random weights."""
    device: Literal["cpu", "cuda"] | None = Field(default=None, exclude=True)
    """By default a GPU if there is one."""
    precision: Literal["float32", "bf16", "fp8"] | None = None
    """By default bf16 for a large model on a GPU, else float32. fp8 is approximate."""
    compile: bool | None = Field(default=None, exclude=True)
    """Use torch.compile, FlexAttention and CUDA graphs. By default for a large model on a GPU."""
    threads: Annotated[int, Field(ge=1, le=1024)] | None = Field(default=None, exclude=True)
    """CPU threads. By default one for a small model, which leaves the other cores to the simulators."""


class ModelOptions(Emu3Options):
    horizon: Annotated[int, Field(ge=1, le=256)] | None = None
    """Actions in a chunk, for weights in the released layout that were not trained on 10."""
    mask: MaskName | None = None
    """The attention mask. By default the one that the weights were trained under."""
    visual_target: VisualTarget | None = None
    """none decodes the actions alone. By default as trained."""


class DiffusionOptions(ModelOptions):
    recipe: RecipeName | None = None
    """The denoising loop of the released code, or that of the paper."""
    sampling: Sampling | None = None
    """random draws tokens from the episode's seed; greedy takes the best and adds no noise."""
    temperature: Annotated[float, Field(ge=1e-3, le=100)] | None = None
    """Of random sampling."""
    cache: Literal["exact", "prefix", "off"] = "exact"
    """exact keeps what the mask holds constant. prefix keeps the whole prompt, even if approximately."""
    threshold: Annotated[float, Field(gt=0, le=1)] | None = None
    """Approximate: at once fix every slot that is at least this confident.

    It saves passes by stopping early.
    """


class JointOptions(DiffusionOptions):
    steps: Count | None = None
    """Denoising steps: for the released weights 72, and 128 on WidowX."""
    refresh: Count | None = None
    """Approximate above 1: make only every Nth pass a full one, and compute just the action slots between."""


class IndependentOptions(DiffusionOptions):
    image_steps: Count | None = None
    """Denoising steps for the image: 64 for the released weights."""
    action_steps: Count | None = None
    """Denoising steps for the actions: 28 for the released weights, and 24 on LIBERO."""


class JacobiOptions(ModelOptions):
    window: Count | None = None
    """Tokens iterated together: 64 unless the checkpoint says otherwise."""
