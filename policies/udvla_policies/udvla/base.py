"""What every policy on the Emu3 backbone does: checking the machine, loading, warming up and describing."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from udvla_bench import Chunk, Needs, Observation, Policy, PolicyInfo, Protocol, UsageError
from udvla_bench.toolkit import PolicySetup, describe_exception, fingerprint, say
from udvla_policies.udvla.checkpoint import (
    Checkpoint,
)
from udvla_policies.udvla.layout import TokenLayout
from udvla_policies.udvla.libraries import require_libraries
from udvla_policies.udvla.metadata import Metadata, Objective
from udvla_policies.udvla.options import (
    Emu3Options,
)

if TYPE_CHECKING:
    from udvla_policies.udvla.actor import Actor
    from udvla_policies.udvla.decoding.decoders import DecodingSettings
    from udvla_policies.udvla.loading import LoadedModel

_MOST_ROWS = 64
_MOST_COMPILED_DIFFUSION_ROWS = 4
"""One row nearly fills a GPU, and each batch size is a compilation."""
_LARGE_MODEL_WORKERS = {"diffusion": 3, "next_token": 8}
"""Diffusion gains nothing from batches, so more workers would only leave more episodes half played."""
_VISION_TOKENIZER_BYTES = 1_100_000_000
_SMALL_MODEL_PARAMETERS = 100_000_000


@dataclass(frozen=True)
class Source:
    """Where a policy's weights come from, found without a download."""

    name: str
    open: Callable[[], Checkpoint] | None
    """None for random weights."""
    known: Metadata | None = None
    """Set, with `shape`, for published and random weights."""
    shape: str | None = None
    smaller: str = ""
    """A sentence that offers a model which needs no GPU."""


class Emu3Policy(Policy[Any]):
    takes_checkpoint = True
    interleaves = True
    decoder: ClassVar[str]
    objective: ClassVar[Objective]
    """What weights must be trained for to suit the decoder."""

    @classmethod
    @abstractmethod
    def _find(cls, options: Any, setup: PolicySetup) -> Source: ...

    @abstractmethod
    def _make_actor(
        self, metadata: Metadata, model: "LoadedModel", layout: TokenLayout, settings: "DecodingSettings"
    ) -> "Actor": ...

    @classmethod
    def _longest(cls, metadata: Metadata) -> TokenLayout:
        """The layout that memory is counted by."""
        return TokenLayout(metadata)

    @classmethod
    def check(cls, options: Emu3Options, setup: PolicySetup) -> list[str]:
        """Nothing is downloaded for a published model, whose shape is known."""
        require_libraries()
        source = cls._find(options, setup)
        checkpoint = source.open() if source.open and not source.known else None
        trained = checkpoint.metadata if checkpoint else source.known
        assert trained
        _check_suite(source.name, trained, setup.protocol)
        layout = cls._longest(_with_options(trained, options))
        # These bring in torch and transformers, which a mistake above should not wait for.
        from udvla_policies.udvla import hardware, random_weights, weights

        config = (
            weights.llama_config(checkpoint.folder)
            if checkpoint
            else random_weights.shape_config(source.shape or "")
        )
        try:
            runtime = hardware.choose_runtime(config, options, setup.gpu)
        except hardware.NoGpu as error:
            raise UsageError(f"{error} {source.smaller}".strip()) from None
        if runtime.on_gpu:
            hardware.check_memory(
                config, layout, runtime, tokenizer_bytes=_VISION_TOKENIZER_BYTES if runtime.is_large else 0
            )
        path = "compiled" if runtime.compiled else "not compiled"
        reason = f", as {runtime.not_compiled_because}" if runtime.not_compiled_because else ""
        return [f"runs on {runtime.device} in {runtime.precision}, {path}{reason}"]

    def __init__(self, options: Emu3Options, setup: PolicySetup) -> None:
        super().__init__(options, setup)
        require_libraries()
        source = self._find(options, setup)
        checkpoint = source.open() if source.open else None
        trained, self._random = checkpoint.metadata if checkpoint else source.known, checkpoint is None
        assert trained
        _check_suite(source.name, trained, setup.protocol)
        metadata = _with_options(trained, options)
        layout = TokenLayout(metadata)

        from udvla_policies.udvla import loading

        if checkpoint:
            model = loading.load_checkpoint(checkpoint, self._longest(metadata), options, setup.gpu)
        else:
            model = loading.load_random(source.shape or "", self._longest(metadata), options, setup.gpu)
        settings = self._settings(metadata)
        self._use(model, metadata, layout, settings)
        if model.runtime.compiled and (failure := self._warm_up(metadata)):
            if options.compile:
                raise UsageError(f"The compiled path failed: {failure}. Leave out -P compile.")
            self._use(model := loading.without_compilation(model, failure), metadata, layout, settings)
        if reason := model.runtime.not_compiled_because:
            say(f"The model takes the plain path, which is slower, as it cannot be compiled: {reason}.")
        self.needs = Needs(cameras=tuple(metadata.cameras), action_convention=metadata.actions.convention)
        self.info = self._info(source.name, trained, metadata, model, settings)

    def _use(
        self, model: "LoadedModel", metadata: Metadata, layout: TokenLayout, settings: "DecodingSettings"
    ) -> None:
        """Build the decoder, and fit the batch and the workers to the device."""
        from udvla_policies.udvla import hardware

        runtime, is_diffusion = model.runtime, self.objective == "diffusion"
        if runtime.is_large:
            self.useful_workers = hardware.workers_that_fit(runtime, _LARGE_MODEL_WORKERS[self.objective])
            self.default_batch = 1 if is_diffusion else None
        self.max_batch = min(
            hardware.rows_that_fit(
                model.backbone.transformer.config, self._longest(metadata), runtime, self.useful_workers or 0
            ),
            _MOST_COMPILED_DIFFUSION_ROWS if runtime.compiled and is_diffusion else _MOST_ROWS,
        )
        self.actor = self._make_actor(metadata, model, layout, settings)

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


def _with_options(metadata: Metadata, options: Emu3Options) -> Metadata:
    if metadata.training_split and options.training_split not in (None, metadata.training_split):
        raise UsageError(
            f"These weights were trained on {metadata.training_split}. Leave out -P training_split."
        )
    horizon = getattr(options, "horizon", None)
    if horizon not in (None, metadata.actions.horizon) and metadata.tokenizers.action != "fast":
        raise UsageError(f"These weights give chunks of {metadata.actions.horizon}. Leave out -P horizon.")
    changes: dict[str, Any] = options.model_dump(
        include={"mask", "visual_target", "training_split"}, exclude_none=True
    )
    if horizon:
        changes["actions"] = metadata.actions.model_copy(update={"horizon": horizon})
    return metadata.model_copy(update=changes)
