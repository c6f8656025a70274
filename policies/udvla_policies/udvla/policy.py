"""The four UD-VLA policies. They differ in their decoder alone."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from udvla_bench.toolkit import PolicySetup
from udvla_policies.udvla.base import Emu3Policy, Source
from udvla_policies.udvla.checkpoint import NANO, NANO_FOLDER, nano_folder, open_checkpoint, resolve_source
from udvla_policies.udvla.layout import TokenLayout
from udvla_policies.udvla.metadata import Metadata
from udvla_policies.udvla.options import IndependentOptions, JacobiOptions, JointOptions, ModelOptions
from udvla_policies.udvla.released import RELEASES, released_description

if TYPE_CHECKING:
    from udvla_policies.udvla.actor import Actor
    from udvla_policies.udvla.decoding.decoders import DecodingSettings
    from udvla_policies.udvla.loading import LoadedModel

RANDOM_PREFIX = "random:"


class _UdvlaPolicy(Emu3Policy):
    @classmethod
    def _find(cls, options: ModelOptions, setup: PolicySetup) -> Source:
        source, benchmark = resolve_source(setup.checkpoint, setup.protocol), setup.protocol.benchmark
        offer = f"--checkpoint {NANO} runs a small trained model, on any machine."
        smaller = offer if nano_folder(setup.protocol) else ""
        if source.startswith(RANDOM_PREFIX):
            shape = source.removeprefix(RANDOM_PREFIX)
            return Source(source, None, cls._random_metadata(options, benchmark), shape, smaller)
        opening = partial(open_checkpoint, source, benchmark)
        if benchmark in RELEASES and source in RELEASES[benchmark].names and not Path(source).is_dir():
            return Source(source, opening, released_description(benchmark), "8b", smaller)
        return Source(NANO if Path(source).parent == NANO_FOLDER else source, opening, smaller=smaller)

    @classmethod
    def _random_metadata(cls, options: ModelOptions, benchmark: str) -> Metadata:
        """Random weights are as well trained for one decoder, mask or target as for another."""
        mask = options.mask or ("released" if cls.objective == "diffusion" else "causal")
        caveats = ["random weights"]
        if cls.decoder == "jacobi":
            caveats.append("Jacobi's speed depends on trained weights")
        fields = {"objective": cls.objective, "visual_target": options.visual_target or "future"}
        return released_description(benchmark, mask).model_copy(update={**fields, "caveats": tuple(caveats)})

    def _make_actor(
        self, metadata: Metadata, model: "LoadedModel", layout: TokenLayout, settings: "DecodingSettings"
    ) -> "Actor":
        from udvla_policies.udvla.actor import Actor
        from udvla_policies.udvla.decoding.decoders import DECODERS

        decoder = DECODERS[self.decoder](model.backbone, layout, settings)
        return Actor(metadata, model, decoder, self.max_batch, self.setup.protocol.action)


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
