"""The four UD-VLA policies. They differ in their decoder alone."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from udvla_bench import (
    Chunk,
    Needs,
    Observation,
    Policy,
    PolicyInfo,
    PolicySetup,
    Protocol,
    UsageError,
    fingerprint,
)
from udvla_policies.udvla.checkpoint import default_source, open_checkpoint
from udvla_policies.udvla.description import Description, Objective
from udvla_policies.udvla.layout import Layout
from udvla_policies.udvla.options import IndependentOptions, JacobiOptions, JointOptions, ModelOptions
from udvla_policies.udvla.released import released_description

if TYPE_CHECKING:
    from udvla_policies.udvla.decoding.decoders import DecodingSettings
    from udvla_policies.udvla.loading import LoadedModel

RANDOM_PREFIX = "random:"
_MOST_ROWS = 64
_MOST_COMPILED_DIFFUSION_ROWS = 4
"""One row nearly fills a GPU, and each batch size is a compilation."""


class _UdvlaPolicy(Policy[ModelOptions]):
    takes_checkpoint = True
    decoder: ClassVar[str]
    objective: ClassVar[Objective]
    """What weights must be trained for to suit the decoder."""

    def __init__(self, options: ModelOptions, setup: PolicySetup) -> None:
        super().__init__(options, setup)
        benchmark = setup.protocol.benchmark
        source = setup.checkpoint or default_source(benchmark)
        self._random = source.startswith(RANDOM_PREFIX)
        checkpoint = None if self._random else open_checkpoint(source, benchmark)
        trained = checkpoint.description if checkpoint else self._random_description(benchmark)
        _check_suite(source, trained, setup.protocol)
        description = _with_options(trained, options)
        layout = Layout(description)

        # These bring in torch and transformers, which a mistake above should not wait for.
        from udvla_policies.udvla import hardware, loading
        from udvla_policies.udvla.actor import Actor
        from udvla_policies.udvla.decoding.decoders import DECODERS

        if checkpoint:
            model = loading.load_checkpoint(checkpoint, layout, options, setup.gpu)
        else:
            model = loading.load_random(source.removeprefix(RANDOM_PREFIX), layout, options, setup.gpu)
        settings = self._settings(description)
        compiled_diffusion = model.runtime.compiled and self.objective == "diffusion"
        self.max_batch = min(
            hardware.rows_that_fit(model.backbone.trunk.config, layout, model.runtime),
            _MOST_COMPILED_DIFFUSION_ROWS if compiled_diffusion else _MOST_ROWS,
        )
        decoder = DECODERS[self.decoder](model.backbone, layout, settings)
        self.actor = Actor(description, model, decoder, self.max_batch, setup.protocol.action.relative)
        self.needs = Needs(
            cameras=tuple(description.cameras), action_convention=description.actions.convention
        )
        shown_source = "nano" if setup.checkpoint is None and benchmark == "tabletop" else source
        self.info = self._info(shown_source, trained, description, model, settings)

    def act(self, observations: Sequence[Observation]) -> list[Chunk]:
        return self.actor.act(observations)

    def end_rollout(self, rollout: int) -> None:
        self.actor.forget(rollout)

    def _random_description(self, benchmark: str) -> Description:
        """Random weights are as well trained for one decoder, mask or target as for another."""
        mask = self.options.mask or ("released" if self.objective == "diffusion" else "causal")
        caveats = (
            "random weights",
            *["Jacobi's speed depends on trained weights"] * (self.decoder == "jacobi"),
        )
        fields = {"objective": self.objective, "visual_target": self.options.visual_target or "future"}
        return released_description(benchmark, mask).model_copy(update={**fields, "caveats": caveats})

    def _settings(self, description: Description) -> "DecodingSettings":
        from udvla_policies.udvla.decoding.decoders import DecodingSettings

        chosen = self.options.model_dump(include=set(DecodingSettings.model_fields), exclude_none=True)
        defaults = {
            **description.decoding.model_dump(),
            "mask": description.mask,
            "early_stop": not self._random,
        }
        return DecodingSettings.model_validate(defaults | chosen)

    def _info(
        self,
        source: str,
        trained: Description,
        used: Description,
        model: "LoadedModel",
        settings: "DecodingSettings",
    ) -> PolicyInfo:
        # Under these two masks the prompt never sees the region, so caching all of it is exact.
        prompt_is_constant = settings.mask in ("causal", "hybrid") or (
            settings.mask == "bidirectional_flag" and len(used.cameras) <= 2
        )
        caveats = {
            "weights not trained for this decoder": trained.objective != self.objective,
            "weights not trained under this mask": trained.mask != used.mask,
            "weights not trained for this visual target": trained.visual_target != used.visual_target,
            "approximate cache": settings.cache == "prefix" and not prompt_is_constant,
            "approximate: FP8": model.runtime.precision == "fp8",
        }
        shaping = trained.model_dump(include={"vocabulary", "tokenizers", "cameras", "actions"}, mode="json")
        return PolicyInfo(
            checkpoint=source,
            fingerprint=fingerprint(model.fingerprint, shaping, list(trained.cameras)),
            training_split=used.training_split,
            settings={
                "decoder": self.decoder,
                **settings.model_dump(include=set(self.options_type.model_fields)),
                "visual_target": used.visual_target,
                "objective": trained.objective,
                "device": "cuda" if model.runtime.on_gpu else "cpu",
                "precision": model.runtime.precision,
            },
            caveats=(*trained.caveats, *(caveat for caveat, holds in caveats.items() if holds)),
        )


class JointDiffusionPolicy(_UdvlaPolicy):
    """UD-VLA with JD3P: the future image and the actions are denoised together."""

    options_type = JointOptions
    decoder = "jd3p"
    objective = "diffusion"


class IndependentDiffusionPolicy(_UdvlaPolicy):
    """UD-VLA with independent diffusion: the future image is denoised first, then the actions."""

    options_type = IndependentOptions
    decoder = "independent"
    objective = "diffusion"


class AutoregressivePolicy(_UdvlaPolicy):
    """UD-VLA decoded greedily, one token at a time, with a key-value cache."""

    options_type = ModelOptions
    decoder = "ar"
    objective = "next_token"


class JacobiPolicy(_UdvlaPolicy):
    """UD-VLA decoded by Jacobi iteration over windows, which gives the autoregressive tokens."""

    options_type = JacobiOptions
    decoder = "jacobi"
    objective = "next_token"


def _check_suite(source: str, description: Description, protocol: Protocol) -> None:
    if description.benchmark != protocol.benchmark:
        raise UsageError(
            f"{source} was trained for {description.benchmark}, and this suite is {protocol.benchmark}. "
            "Choose another --suite or --checkpoint."
        )
    if len(description.actions.low) != len(protocol.action.low):
        raise UsageError(
            f"{source} gives {len(description.actions.low)} values an action, and this suite takes "
            f"{len(protocol.action.low)}. Choose another --checkpoint."
        )


def _with_options(description: Description, options: ModelOptions) -> Description:
    if description.training_split and options.training_split not in (None, description.training_split):
        raise UsageError(
            f"These weights were trained on {description.training_split}. Leave out -P training_split."
        )
    if options.horizon not in (None, description.actions.horizon) and description.tokenizers.action != "fast":
        raise UsageError(f"These weights give chunks of {description.actions.horizon}. Leave out -P horizon.")
    changes: dict[str, Any] = options.model_dump(
        include={"mask", "visual_target", "training_split"}, exclude_none=True
    )
    if options.horizon:
        changes["actions"] = description.actions.model_copy(update={"horizon": options.horizon})
    return description.model_copy(update=changes)
