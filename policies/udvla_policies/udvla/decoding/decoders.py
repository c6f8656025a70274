"""The four decoders: each is one way to fill the region, over the same backbone and layout."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from udvla_policies.udvla import masks
from udvla_policies.udvla.decoding.causal import fill_greedily
from udvla_policies.udvla.decoding.denoising import CacheMode, DenoisingStage, Sequences, Slots
from udvla_policies.udvla.decoding.recipes import RECIPES, DenoisingRules
from udvla_policies.udvla.decoding.sampling import RandomSampler, Sampler
from udvla_policies.udvla.inference.backbone import Backbone, KVCache
from udvla_policies.udvla.layout import Ids, Span, TokenLayout
from udvla_policies.udvla.metadata import DecodingDefaults, MaskName, RecipeName


class DecodingSettings(DecodingDefaults):
    mask: MaskName
    cache: CacheMode = "exact"
    early_stop: bool = True
    refresh: int | None = None
    threshold: float | None = None


@dataclass(frozen=True)
class Request:
    prompts: Ids
    generators: Callable[[], Sequence[np.random.Generator]]
    """One for each row. Not called where decoding is greedy."""
    wants_image: NDArray[np.bool_]


@dataclass(frozen=True)
class Decoded:
    regions: Ids
    passes: Ids
    """For each row."""
    flops: int
    bytes_read: int
    """Both for the whole batch, calculated from the shapes."""


class Decoder(ABC):
    def __init__(self, backbone: Backbone, layout: TokenLayout, settings: DecodingSettings) -> None:
        self.backbone, self.layout, self.settings = backbone, layout, settings

    @torch.inference_mode()
    def decode(self, request: Request) -> Decoded:
        prompts = request.prompts
        starts = (prompts != self.layout.vocabulary.pad).argmax(1)
        kv_cache = KVCache(self.backbone, starts, prompts.shape[1] + self.layout.region_length)
        blank = np.tile(self._blank, (len(prompts), 1))
        parts = prompts, blank, self.layout.segments(prompts.shape[1])
        prefix, state, segments = (torch.as_tensor(part, device=self.backbone.device) for part in parts)
        regions = self._fill(kv_cache, Sequences(prefix, state, segments), request).cpu().numpy()
        kv_cache.check_finite()
        return Decoded(regions, kv_cache.passes, kv_cache.flops, kv_cache.bytes_read)

    @abstractmethod
    def _fill(self, kv_cache: KVCache, sequences: Sequences, request: Request) -> Tensor: ...

    @property
    def _recipe_name(self) -> RecipeName:
        return self.settings.recipe

    @cached_property
    def _blank(self) -> Ids:
        return self.layout.blank_region(self._recipe_name)

    @cached_property
    def _images(self) -> Slots | None:
        if not self.layout.target_length:
            return None
        slots = self._slots(self.layout.image_span(self._recipe_name))
        vocabulary = self.layout.vocabulary
        if not vocabulary.codes_per_slot:
            return slots
        firsts = torch.as_tensor(
            self.layout.first_codes()[slots.start : slots.stop, None], device=self.backbone.device
        )
        own = slots.head.ids - vocabulary.image.first - firsts
        return slots._replace(barred=(own < 0) | (own >= vocabulary.codes_per_slot))

    @cached_property
    def _actions(self) -> Slots:
        return self._slots(self.layout.action_span(self._recipe_name))

    def _slots(self, span: Span) -> Slots:
        return Slots(span.start, span.stop, self.backbone.head(span.choices))


class _Diffusion(Decoder):
    def _stage(
        self, recipe: DenoisingRules, steps: int, size: int, images: Slots | None, actions: Slots | None
    ) -> DenoisingStage:
        vocabulary, settings = self.layout.vocabulary, self.settings
        return DenoisingStage(
            vocabulary,
            settings.mask,
            recipe,
            steps,
            size,
            images,
            actions,
            settings.cache,
            settings.early_stop,
            settings.refresh or 1,
            settings.threshold,
        )

    def _samplers(self, request: Request, *stages: DenoisingStage) -> list[Sampler]:
        if self.settings.sampling == "greedy":
            return [Sampler() for _ in stages]
        generators, temperature, device = (
            request.generators(),
            self.settings.temperature,
            self.backbone.device,
        )
        return [RandomSampler(generators, stage.steps, stage.size, temperature, device) for stage in stages]


class JointDiffusion(_Diffusion):
    """JD3P: image and action slots compete in every step."""

    @cached_property
    def stage(self) -> DenoisingStage:
        recipe, size = RECIPES[self.settings.recipe], self.layout.region_length
        return self._stage(recipe, self.settings.steps, size, self._images, self._actions)

    def _fill(self, kv_cache: KVCache, sequences: Sequences, request: Request) -> Tensor:
        (sampler,) = self._samplers(request, self.stage)
        return self.stage.denoise(kv_cache, sequences, sampler, request.wants_image)


class IndependentDiffusion(_Diffusion):
    """The image is denoised with no action block present, and then the actions under the finished image."""

    @cached_property
    def stages(self) -> tuple[DenoisingStage, DenoisingStage]:
        recipe, settings, layout = RECIPES[self.settings.recipe], self.settings, self.layout
        actions = self._actions.moved(-layout.target_length)
        return (
            self._stage(recipe, settings.image_steps, layout.target_length, self._images, None),
            self._stage(
                recipe.for_action_stage(), settings.action_steps, layout.action_length, None, actions
            ),
        )

    def _fill(self, kv_cache: KVCache, sequences: Sequences, request: Request) -> Tensor:
        (image_stage, action_stage), everything = self.stages, np.ones_like(request.wants_image)
        image_sampler, action_sampler = self._samplers(request, *self.stages)
        images, actions = sequences.state.split([image_stage.size, action_stage.size], dim=1)
        if image_stage.size:
            without_actions = Sequences(sequences.prefix, images, sequences.segments[: -action_stage.size])
            images = image_stage.denoise(kv_cache, without_actions, image_sampler, everything)
        under_images = Sequences(torch.cat([sequences.prefix, images], dim=1), actions, sequences.segments)
        return torch.cat(
            [images, action_stage.denoise(kv_cache, under_images, action_sampler, everything)], dim=1
        )


class Jacobi(Decoder):
    """Greedy, left to right, a window at a time. Only the prompt is under the checkpoint's mask."""

    @property
    def _recipe_name(self) -> RecipeName:
        return "paper"  # every marker is given, and each slot takes a code of its own modality

    @property
    def _window(self) -> int:
        return self.settings.window

    def _fill(self, kv_cache: KVCache, sequences: Sequences, request: Request) -> Tensor:
        prompts, layout = sequences.prefix, self.layout
        offset = prompts.shape[1]
        ids = torch.cat([prompts, sequences.state], dim=1)
        visible_until = (kv_cache.columns + 1).repeat(len(ids), 1)
        visible_until[:, :offset] = masks.visible_until(
            self.settings.mask, prompts, sequences.segments[:offset], layout.vocabulary
        )
        if self._images is not None:
            # Most of a scene stays as it is, which makes the current frame a good first guess.
            ids[:, offset : offset + layout.target_length] = prompts[:, -layout.image_length :]
            for codes in layout.code_slots.values():
                slots = self._images.part(codes).moved(offset)
                fill_greedily(kv_cache, ids, visible_until, slots, self._window, None)
        end_id = layout.vocabulary.eoa if self.settings.early_stop else None
        fill_greedily(kv_cache, ids, visible_until, self._actions.moved(offset), self._window, end_id)
        return ids[:, offset:]


class Autoregressive(Jacobi):
    """Greedy, one token a pass."""

    @property
    def _window(self) -> int:
        return 1


DECODERS: dict[str, type[Decoder]] = {
    "jd3p": JointDiffusion,
    "independent": IndependentDiffusion,
    "ar": Autoregressive,
    "jacobi": Jacobi,
}
