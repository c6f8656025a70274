import shutil

import numpy as np
import pytest
import tokenizers
import torch

from tests.udvla.toy import toy_model
from udvla_policies.udvla.checkpoint import save_checkpoint
from udvla_policies.udvla.metadata import ActionFormat, Camera, Metadata, TokenizerKinds, Vocabulary
from udvla_policies.udvla.tokenization.base import Tokenizers
from udvla_policies.udvla.tokenization.fast import FastTokenizer
from udvla_policies.udvla.tokenization.patches import PatchTokenizer
from udvla_policies.udvla.tokenization.words import WordTokenizer


@pytest.fixture(scope="session")
def saved_checkpoint(tmp_path_factory):
    """Random weights for tabletop. Its FAST tokenizer has no merges, and two bytes for each coefficient."""
    frames = np.random.default_rng(0).integers(256, size=(20, 30, 30, 3), dtype=np.uint8)
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    byte_pairs = tokenizers.ByteLevelBPETokenizer({symbol: code for code, symbol in enumerate(alphabet)}, [])
    parts = Tokenizers(
        WordTokenizer.fit(["open the drawer", "lift the red block"]),
        PatchTokenizer.fit({"wrist": frames}, side=10, entries=4),
        FastTokenizer(byte_pairs, scale=20, min_token=-300),
    )
    metadata = Metadata(
        benchmark="tabletop",
        training_split="toy",
        vocabulary=Vocabulary.compact(parts.text.size, parts.vision.size, parts.action.size, eoa=True),
        tokenizers=TokenizerKinds(text="words", vision="patches", action="fast"),
        cameras={"wrist": Camera(size=(30, 30), grid=(3, 3))},
        actions=ActionFormat(
            convention="tabletop_delta", horizon=2, slots=32, low=(-0.5,) * 7, high=(1,) * 7
        ),
        mask="hybrid",
    )
    folder = tmp_path_factory.mktemp("checkpoint")
    model = toy_model(vocab_size=metadata.vocabulary.size)
    halved = {name: weight.to(torch.bfloat16) for name, weight in model.state_dict().items()}
    save_checkpoint(folder, model, metadata, parts, halved)
    return folder


@pytest.fixture
def checkpoint(saved_checkpoint, tmp_path):
    """A copy to damage."""
    return shutil.copytree(saved_checkpoint, tmp_path / "checkpoint")
