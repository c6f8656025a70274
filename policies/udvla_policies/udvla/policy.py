"""The four UD-VLA policies. They differ in their decoder alone."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from udvla_bench import Chunk, Needs, Observation, Policy, PolicyInfo, Protocol, UsageError
from udvla_bench.toolkit import PolicySetup, describe_exception, fingerprint, say
from udvla_policies.udvla.checkpoint import NANO, NANO_FOLDER, nano_folder, open_checkpoint, resolve_source
from udvla_policies.udvla.layout import TokenLayout
from udvla_policies.udvla.libraries import require_libraries
from udvla_policies.udvla.metadata import Metadata, Objective
from udvla_policies.udvla.options import IndependentOptions, JacobiOptions, JointOptions, ModelOptions
from udvla_policies.udvla.released import RELEASES, released_description

if TYPE_CHECKING:
    from udvla_policies.udvla.decoding.decoders import DecodingSettings
    from udvla_policies.udvla.loading import LoadedModel

RANDOM_PREFIX = "random:"
_MOST_ROWS = 64
_MOST_COMPILED_DIFFUSION_ROWS = 4
"""One row nearly fills a GPU, and each batch size is a compilation."""
_LARGE_MODEL_WORKERS = {"diffusion": 3, "next_token": 8}
"""Diffusion gains nothing from batches, so more workers would only leave more episodes half played."""
_VISION_TOKENIZER_BYTES = 1_100_000_000
_SMALL_MODEL_PARAMETERS = 100_000_000


class _UdvlaPolicy(Policy[ModelOptions]):
    takes_checkpoint = True
    interleaves = True
    decoder: ClassVar[str]
    objective: ClassVar[Objective]
    """What weights must be trained for to suit the decoder."""

    @classmethod
    def check(cls, options: ModelOptions, setup: PolicySetup) -> list[str]:
        """Nothing is downloaded for a published model, whose shape is known."""
        require_libraries()
        source, protocol = resolve_source(setup.checkpoint, setup.protocol), setup.protocol
        published = RELEASES.get(protocol.benchmark)
        shape = "8b" if published and source in published.names and not Path(source).is_dir() else None
        if source.startswith(RANDOM_PREFIX):
            shape = source.removeprefix(RANDOM_PREFIX)
        checkpoint = None if shape else open_checkpoint(source, protocol.benchmark)
        trained = checkpoint.metadata if checkpoint else released_description(protocol.benchmark)
        _check_suite(source, trained, protocol)
        layout = TokenLayout(_with_options(trained, options))

        # These bring in torch and transformers, which a mistake above should not wait for.
        from udvla_policies.udvla import hardware, random_weights, weights

        config = (
            weights.llama_config(checkpoint.folder)
            if checkpoint
            else random_weights.shape_config(shape or "")
        )
        try:
            runtime = hardware.choose_runtime(config, options, setup.gpu)
        except hardware.NoGpu as error:
            offer = (
                f" --checkpoint {NANO} runs a small trained model, on any machine."
                if nano_folder(protocol)
                else ""
            )
            raise UsageError(f"{error}{offer}") from None
        if runtime.on_gpu:
            hardware.check_memory(
                config, layout, runtime, tokenizer_bytes=_VISION_TOKENIZER_BYTES if runtime.is_large else 0
            )
        path = "compiled" if runtime.compiled else "not compiled"
        reason = f", as {runtime.not_compiled_because}" if runtime.not_compiled_because else ""
        return [f"runs on {runtime.device} in {runtime.precision}, {path}{reason}"]

    def __init__(self, options: ModelOptions, setup: PolicySetup) -> None:
        super().__init__(options, setup)
        require_libraries()
        benchmark, source = setup.protocol.benchmark, resolve_source(setup.checkpoint, setup.protocol)
        self._random = source.startswith(RANDOM_PREFIX)
        checkpoint = None if self._random else open_checkpoint(source, benchmark)
        trained = checkpoint.metadata if checkpoint else self._random_metadata(benchmark)
        _check_suite(source, trained, setup.protocol)
        metadata = _with_options(trained, options)
        layout = TokenLayout(metadata)

        from udvla_policies.udvla import loading

        if checkpoint:
            model = loading.load_checkpoint(checkpoint, layout, options, setup.gpu)
        else:
            model = loading.load_random(source.removeprefix(RANDOM_PREFIX), layout, options, setup.gpu)
        settings = self._settings(metadata)
        self._use(model, metadata, layout, settings)
        if model.runtime.compiled and (failure := self._warm_up(metadata)):
            if options.compile:
                raise UsageError(f"The compiled path failed: {failure}. Leave out -P compile.")
            self._use(model := loading.without_compilation(model, failure), metadata, layout, settings)
        if reason := model.runtime.not_compiled_because:
            say(f"UD-VLA takes the plain path, which is slower, as it cannot be compiled: {reason}.")
        self.needs = Needs(cameras=tuple(metadata.cameras), action_convention=metadata.actions.convention)
        self.info = self._info(
            NANO if Path(source).parent == NANO_FOLDER else source, trained, metadata, model, settings
        )

    def _use(
        self, model: "LoadedModel", metadata: Metadata, layout: TokenLayout, settings: "DecodingSettings"
    ) -> None:
        """Build the decoder, and fit the batch and the workers to the device."""
        from udvla_policies.udvla import hardware
        from udvla_policies.udvla.actor import Actor
        from udvla_policies.udvla.decoding.decoders import DECODERS

        runtime, is_diffusion = model.runtime, self.objective == "diffusion"
        if runtime.is_large:
            self.useful_workers = hardware.workers_that_fit(runtime, _LARGE_MODEL_WORKERS[self.objective])
            self.default_batch = 1 if is_diffusion else None
        self.max_batch = min(
            hardware.rows_that_fit(
                model.backbone.transformer.config, layout, runtime, self.useful_workers or 0
            ),
            _MOST_COMPILED_DIFFUSION_ROWS if runtime.compiled and is_diffusion else _MOST_ROWS,
        )
        decoder = DECODERS[self.decoder](model.backbone, layout, settings)
        self.actor = Actor(metadata, model, decoder, self.max_batch, self.setup.protocol.action)

    def _warm_up(self, metadata: Metadata) -> str | None:
        """Compile now, where a failure costs no episode. Returns that failure."""
        images = {name: np.zeros((*camera.size, 3), np.uint8) for name, camera in metadata.cameras.items()}
        try:
            self.actor.act([Observation(images, "open the drawer", np.zeros(0), rollout=-1)])
        except Exception as error:  # the compilers' errors share no narrower base
            return describe_exception(error)
        finally:
            self.actor.forget(-1)
        return None

    def act(self, observations: Sequence[Observation]) -> list[Chunk]:
        return self.actor.act(observations)

    def end_rollout(self, rollout: int) -> None:
        self.actor.forget(rollout)

    def _random_metadata(self, benchmark: str) -> Metadata:
        """Random weights are as well trained for one decoder, mask or target as for another."""
        mask = self.options.mask or ("released" if self.objective == "diffusion" else "causal")
        caveats = (
            "random weights",
            *(["Jacobi's speed depends on trained weights"] if self.decoder == "jacobi" else []),
        )
        fields = {"objective": self.objective, "visual_target": self.options.visual_target or "future"}
        return released_description(benchmark, mask).model_copy(update={**fields, "caveats": caveats})

    def _settings(self, metadata: Metadata) -> "DecodingSettings":
        from udvla_policies.udvla.decoding.decoders import DecodingSettings

        chosen = self.options.model_dump(include=set(DecodingSettings.model_fields), exclude_none=True)
        defaults = {
            **metadata.decoding.model_dump(),
            "mask": metadata.mask,
            "early_stop": not self._random,
        }
        return DecodingSettings.model_validate(defaults | chosen)

    def _info(
        self,
        source: str,
        trained: Metadata,
        used: Metadata,
        model: "LoadedModel",
        settings: "DecodingSettings",
    ) -> PolicyInfo:
        # Under these two masks the prompt never sees the region, so caching all of it is exact.
        prompt_is_constant = settings.mask in ("causal", "hybrid") or (
            settings.mask == "bidirectional_flag" and len(used.cameras) <= 2
        )
        from udvla_policies.udvla.hardware import count_parameters

        parameters = (
            count_parameters(model.backbone.transformer.config) + model.tokenizers.vision.trained_parameters
        )
        is_small = parameters < _SMALL_MODEL_PARAMETERS and used.tokenizers.vision != "emu3"
        caveats = {
            f"small model: {parameters / 1e6:.2g} M parameters": is_small,
            "weights not trained for this decoder": trained.objective != self.objective,
            "weights not trained under this mask": trained.mask != used.mask,
            "weights not trained for this visual target": trained.visual_target != used.visual_target,
            "approximate cache": settings.cache == "prefix" and not prompt_is_constant,
            f"approximate: refresh={settings.refresh}": (settings.refresh or 1) > 1,
            f"approximate: threshold={settings.threshold}": settings.threshold is not None,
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
                "compiled": model.runtime.compiled,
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


def _check_suite(source: str, metadata: Metadata, protocol: Protocol) -> None:
    if metadata.benchmark != protocol.benchmark:
        raise UsageError(
            f"{source} was trained for {metadata.benchmark}, and this suite is {protocol.benchmark}. "
            "Choose another --suite or --checkpoint."
        )
    if len(metadata.actions.low) != protocol.action.size:
        raise UsageError(
            f"{source} gives {len(metadata.actions.low)} values an action, and this suite takes "
            f"{protocol.action.size}. Choose another --checkpoint."
        )


def _with_options(metadata: Metadata, options: ModelOptions) -> Metadata:
    if metadata.training_split and options.training_split not in (None, metadata.training_split):
        raise UsageError(
            f"These weights were trained on {metadata.training_split}. Leave out -P training_split."
        )
    if options.horizon not in (None, metadata.actions.horizon) and metadata.tokenizers.action != "fast":
        raise UsageError(f"These weights give chunks of {metadata.actions.horizon}. Leave out -P horizon.")
    changes: dict[str, Any] = options.model_dump(
        include={"mask", "visual_target", "training_split"}, exclude_none=True
    )
    if options.horizon:
        changes["actions"] = metadata.actions.model_copy(update={"horizon": options.horizon})
    return metadata.model_copy(update=changes)
