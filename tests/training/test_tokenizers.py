import numpy as np

from udvla_policies.udvla.tokenization.dct_slots import DctSlotTokenizer
from udvla_policies.udvla.tokenization.patches import PatchTokenizer
from udvla_policies.udvla.tokenization.words import WordTokenizer


def reloaded(tokenizer, folder):
    tokenizer.save(folder)
    return type(tokenizer).load(folder)


def test_words_ignore_case_and_punctuation_and_share_one_unknown_code(tmp_path):
    words = reloaded(WordTokenizer.fit(["lift the red block", "öffne the drawer"]), tmp_path)
    assert words.encode("Lift  the RED block.") == words.encode("lift the red block")
    assert len(set(words.encode("lift the red block öffne drawer"))) == 6 == words.size - 1
    assert words.encode("purple sphere") == [0, 0]


def test_slots_round_trip_and_leave_out_what_never_varies(tmp_path):
    chunks = np.random.default_rng(0).uniform(-1, 1, (200, 4, 3))
    chunks[..., 1] = -1
    slots = reloaded(DctSlotTokenizer.fit(chunks, frequencies=4, scale=20), tmp_path)
    for chunk in chunks:
        codes = slots.encode(chunk)
        assert len(codes) == 8
        np.testing.assert_allclose(slots.decode(codes, 4, 3).actions, chunk, atol=0.05)


def test_any_codes_decode_within_range_or_are_malformed():
    slots = DctSlotTokenizer(scale=4, limit=8, constants=[None, None])
    assert abs(slots.decode([16, 16], 4, 1).actions).max() == 1
    for codes in ([], [1], [1, 2, 3], [17, 0], [-1, 0]):
        assert slots.decode(codes, 4, 1) == (None, True)


def test_patches_reproduce_few_images_exactly_with_separate_codes_for_each_camera(tmp_path):
    random = np.random.default_rng(0)
    frames = {
        "wrist": random.integers(256, size=(5, 8, 12, 3)),
        "main": random.integers(256, size=(5, 4, 4, 3)),
    }
    frames = {name: images.astype(np.uint8) for name, images in frames.items()}
    patches = reloaded(PatchTokenizer.fit(frames, side=4, entries=8), tmp_path)
    codes = {name: patches.encode(images, name) for name, images in frames.items()}
    assert codes["wrist"].shape == (5, 2, 3)
    assert codes["main"].max() < codes["wrist"].min() <= codes["wrist"].max() < patches.size == 7 * 8
    for name, images in frames.items():
        np.testing.assert_array_equal(patches.decode(codes[name], name), images)
