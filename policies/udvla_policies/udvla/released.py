"""What the authors' checkpoints leave unsaid, from their evaluation code.

The figures are those of OpenHelix-Team/Unified-Diffusion-VLA (MIT) at commit 97756cc.
"""

from dataclasses import dataclass

from udvla_bench import UsageError
from udvla_policies.udvla.metadata import (
    ActionFormat,
    Camera,
    CodeRange,
    DecodingDefaults,
    Gripper,
    MaskName,
    Metadata,
    SizeText,
    TokenizerKinds,
    Vocabulary,
)

_RELEASED_WIDTH = 4096
TOKENIZER_HUB_IDS = {"text": "BAAI/Emu3-Stage1", "vision": "BAAI/Emu3-VisionTokenizer"}
_FAST_URL = (
    "https://raw.githubusercontent.com/OpenHelix-Team/Unified-Diffusion-VLA/"
    "97756ccac92a99513d56000fbfe9d82b8ff1141c/pretrain/"
)
_FAST_CONFIG_SHA256 = "f8909e30cd67130b30c065e005bce163de0baf40f07be564d482e8a3f9a9847d"


@dataclass(frozen=True)
class FastFiles:
    """A published action tokenizer: its folder's URL, and the SHA-256 of its two files."""

    url: str
    tokenizer_sha256: str
    config_sha256: str = _FAST_CONFIG_SHA256


@dataclass(frozen=True)
class Release:
    names: tuple[str, ...]
    """The Hub id of the weights, then other spellings in the authors' documents."""
    training_split: str
    fast: FastFiles


RELEASES = {
    "calvin": Release(
        ("chenpyyy/UD-VLA_CALVIN_ABCD_D", "chenpyyy/UD-VLA_CALVIN-ABCD"),
        "ABCD->D",
        FastFiles(
            f"{_FAST_URL}fast_calvin_abcd_a10_s50",
            "04ccd7e8aca912c04727c410066f33a3d7a595261ede907e25006051efb06922",
        ),
    ),
    "libero": Release(
        ("chenpyyy/UD-VLA_LIBERO",),
        "LIBERO",
        FastFiles(
            f"{_FAST_URL}fast_libero_all_t10_s50",
            "0c57ff8bdca56b5d469dc36e144d3b40ac88d251ef81affad881d27a5ae3beca",
        ),
    ),
}

_SIZE_TEXT = SizeText(times=9, zero=15, img=151851, eof=151847)
_MAIN, _WRIST = Camera(size=(200, 200), grid=(25, 25)), Camera(size=(80, 80), grid=(10, 10))

# The bounds are the 1st and 99th percentiles of the training actions.
# fmt: off
_ACTIONS = {
    "calvin": ActionFormat(
        convention="calvin_relative", horizon=10, slots=69,
        low=(-0.69960000006996, -0.57760000005776, -0.4336000000433601, -0.42320000004232006,
             -0.46520000004652007, -1.0000000001, -1.0000000001),
        high=(0.67640000006764, 0.5560000000555998, 0.5944000000594398, 0.42640000004264,
              0.41200000004119985, 0.9996000000999599, 0.9996000000999599),
    ),
    "libero": ActionFormat(
        convention="libero_delta", horizon=10, slots=69, gripper=Gripper(open=-1),
        low=(-0.7046250000751599, -0.80100000008544, -0.9375000001, -0.11467779149968735,
             -0.16395000004372, -0.2240490058320433, -1.0000000001),
        high=(0.93712500009996, 0.86775000009256, 0.93712500009996, 0.13175314309916836,
              0.19275000005139997, 0.3353504997073735, 0.9996000000999599),
    ),
    "simpler_widowx": ActionFormat(
        convention="widowx_delta", horizon=10, slots=71, gripper=Gripper(threshold=0.5),
        euler_to_rotation_vector=True,
        low=(-0.02887803485105428, -0.04178320091122349, -0.026113155505000457, -0.08117201867235568,
             -0.09309056401752747, -0.20778717060421048, -1e-10),
        high=(0.02819482065335177, 0.04079562563528227, 0.04015785568112329, 0.08070396399877966,
              0.07745134926258301, 0.2016542930635028, 0.99980000009996),
    ),
}
# fmt: on
_DIGITS_IN_IMAGE_SLOTS = {"calvin": (0, 1, 2, 5), "libero": range(6), "simpler_widowx": range(7)}


def released_vocabulary(benchmark: str) -> Vocabulary:
    digits = (_SIZE_TEXT.zero + digit for digit in _DIGITS_IN_IMAGE_SLOTS.get(benchmark, range(10)))
    return Vocabulary(
        pad=151643,
        mask=151848,
        bos=151849,
        boi=151852,
        eoi=151853,
        boa=151844,
        eoa=151845,
        image=CodeRange(first=151854, count=32768),
        action=CodeRange(first=151642, count=1024, step=-1),
        size_text=_SIZE_TEXT,
        extra_image_ids=(_SIZE_TEXT.times, *digits, _SIZE_TEXT.img, _SIZE_TEXT.eof),
        # One past FAST's codes. It takes part in the softmax, so leaving it out would change the ranking.
        extra_action_ids=(150618,),
    )


def released_mask(config: dict) -> MaskName:
    """The mask that the switches of an authors' `config.json` select."""
    if config.get("use_blockwise_attn_mask"):
        return "released"
    return "bidirectional_flag" if config.get("use_bidirectional_attn_mask") else "causal"


def weights_caveats(config: dict) -> tuple[str, ...]:
    return () if config.get("hidden_size") == _RELEASED_WIDTH else ("test weights, not the 8B model",)


def released_description(benchmark: str, mask: MaskName = "released") -> Metadata:
    """How the authors run their weights on `benchmark`. Their causal weights predict the next token."""
    if benchmark not in _ACTIONS:
        raise UsageError(
            f"Weights in the released layout run on {', '.join(_ACTIONS)}, and not on {benchmark}. "
            "Name a checkpoint that `udvla-bench train` made for it."
        )
    widowx = benchmark == "simpler_widowx"
    return Metadata(
        benchmark=benchmark,
        vocabulary=released_vocabulary(benchmark),
        tokenizers=TokenizerKinds(text="emu3", vision="emu3", action="fast"),
        cameras={"main": _MAIN} if widowx else {"main": _MAIN, "wrist": _WRIST},
        actions=_ACTIONS[benchmark],
        mask=mask,
        objective="next_token" if mask == "causal" else "diffusion",
        decoding=DecodingDefaults(
            recipe="released",
            sampling="random",
            steps=128 if widowx else 72,
            image_steps=64,
            action_steps=24 if benchmark == "libero" else 28,
        ),
    )
