from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from udvla_bench.toolkit import PolicySetup
from udvla_policies.udvla.base import Emu3Policy, Source
from udvla_policies.udvla.layout import TokenLayout
from udvla_policies.udvla.metadata import Metadata
from udvla_policies.udvla.options import Count, Emu3Options
from udvla_policies.univla.released import HUB_ID, Variant, choose_variant, open_variant

if TYPE_CHECKING:
    from udvla_policies.udvla.actor import Actor
    from udvla_policies.udvla.decoding.decoders import DecodingSettings
    from udvla_policies.udvla.loading import LoadedModel


class UnivlaOptions(Emu3Options):
    history: bool | None = None
    """On LIBERO, true takes the video checkpoint, which sees the last call, and false the image one."""
    window: Count | None = None
    """Above 1, Jacobi iteration over this many tokens, which gives the same ones."""
    malformed: Literal["hold", "as_released"] = "hold"
    """A chunk that does not decode is clipped or holds the arm still. as_released applies it as it is."""


class UnivlaPolicy(Emu3Policy):
    """UniVLA, UD-VLA's autoregressive rival, with published weights for all three benchmarks."""

    options_type = UnivlaOptions
    decoder = "ar"
    objective = "next_token"

    def __init__(self, options: UnivlaOptions, setup: PolicySetup) -> None:
        self._variant = _variant(options, setup)
        super().__init__(options, setup)
        resolved = {
            "history": self._variant.history,
            "decoder": "jacobi" if (options.window or 1) > 1 else "ar",
        }
        self.info = self.info.model_copy(update={"settings": self.info.settings | resolved})

    @classmethod
    def _find(cls, options: UnivlaOptions, setup: PolicySetup) -> Source:
        source, variant = setup.checkpoint or HUB_ID, _variant(options, setup)
        opening = partial(open_variant, source, variant)
        if source == HUB_ID and not Path(source).is_dir():
            return Source(f"{source}/{variant.subfolder}", opening, variant.metadata, "8b")
        return Source(source, opening)

    @classmethod
    def _longest(cls, metadata: Metadata) -> TokenLayout:
        """A prompt with history has as many frames as one with a future image."""
        return TokenLayout(metadata.model_copy(update={"visual_target": "future"}))

    def _make_actor(
        self, metadata: Metadata, model: "LoadedModel", layout: TokenLayout, settings: "DecodingSettings"
    ) -> "Actor":
        from udvla_policies.univla.actor import ActionDecoder, UnivlaActor

        return UnivlaActor(
            metadata,
            model,
            ActionDecoder(model.backbone, layout, settings),
            self.max_batch,
            self.setup.protocol.action,
            history=self._variant.history,
            as_released=self.options.malformed == "as_released",
        )


def _variant(options: UnivlaOptions, setup: PolicySetup) -> Variant:
    return choose_variant(setup.checkpoint or HUB_ID, setup.protocol.benchmark, options.history)
