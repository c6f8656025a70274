"""A UD-VLA small enough to decode hundreds of times: a few dozen ids, and sequences of about 70."""

import numpy as np
import torch
from transformers import LlamaConfig

from udvla_policies.udvla.decoding.decoders import DECODERS, DecodingSettings, Request
from udvla_policies.udvla.inference.backbone import Backbone
from udvla_policies.udvla.layout import TokenLayout
from udvla_policies.udvla.metadata import (
    ActionFormat,
    Camera,
    Metadata,
    SizeText,
    TokenizerKinds,
    Vocabulary,
)
from udvla_policies.udvla.random_weights import random_llama

MASKS = ("causal", "bidirectional", "hybrid", "released", "bidirectional_flag")
TEXT_CODES, IMAGE_CODES, ACTION_CODES = 20, 90, 5


def toy_layout(*, eoa=True, visual_target="future", cameras=None):
    """With `eoa`, blocks are framed as in the released layout. Without, they are as bare as nano's."""
    vocabulary = Vocabulary.compact(TEXT_CODES, IMAGE_CODES, ACTION_CODES, eoa=eoa)
    if eoa:
        framing = {
            "size_text": SizeText(times=10, zero=0, img=11, eof=12),
            "extra_image_ids": (1, 2, 10, 11, 12),
        }
        vocabulary = vocabulary.model_copy(update=framing)
    metadata = Metadata(
        benchmark="toy",
        vocabulary=vocabulary,
        tokenizers=TokenizerKinds(text="words", vision="patches", action="dct_slots"),
        cameras=cameras
        or {"main": Camera(size=(24, 24), grid=(3, 3)), "wrist": Camera(size=(16, 16), grid=(2, 2))},
        actions=ActionFormat(convention="toy", horizon=2, slots=10, low=(-1,) * 7, high=(1,) * 7),
        mask="hybrid",
        visual_target=visual_target,
    )
    return TokenLayout(metadata)


def toy_model(device="cpu", dtype=torch.float32, width=64, layers=3, vocab_size=None):
    config = LlamaConfig(
        vocab_size=vocab_size or toy_layout().vocabulary.size,
        hidden_size=width,
        intermediate_size=2 * width,
        num_hidden_layers=layers,
        num_attention_heads=4,
        num_key_value_heads=2,
    )
    model = random_llama(config, device, dtype)
    with torch.no_grad():
        for name, weight in model.named_parameters():
            if "norm" in name:
                weight.mul_(torch.linspace(0.5, 1.5, width, device=device))
    return model


def toy_prompts(layout, text_lengths, seed=0, text_multiple=1):
    rng = np.random.default_rng(seed)
    texts = [rng.integers(TEXT_CODES, size=length).tolist() for length in text_lengths]
    codes = {
        name: rng.integers(IMAGE_CODES, size=(len(texts), *each.grid))
        for name, each in layout.cameras.items()
    }
    return layout.prompts(texts, codes, text_multiple)


def unpadded(prompt, layout):
    return prompt[prompt != layout.vocabulary.pad]


def decode(name, backbone, layout, prompts, *, seeds=None, wants_image=True, **settings):
    backbone = backbone if isinstance(backbone, Backbone) else Backbone(backbone)
    seeds = range(len(prompts)) if seeds is None else seeds
    wanted = np.broadcast_to(wants_image, len(prompts))
    request = Request(prompts, lambda: [np.random.default_rng(seed) for seed in seeds], wanted)
    return DECODERS[name](backbone, layout, DecodingSettings(**settings)).decode(request)


def content(region, layout):
    """All of a region that is ever read: the images, and the actions up to EOA."""
    region = np.asarray(region)
    return region[: layout.target_length].tolist(), layout.read_action_codes(region)
