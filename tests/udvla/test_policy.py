"""The policies as users meet them."""

import dataclasses
import json

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from tests.golden import GOLDEN_DIR
from udvla_bench import Observation, evaluate, load_policy, load_suite
from udvla_bench.testing import check_policy
from udvla_policies.udvla.actions import normalise
from udvla_policies.udvla.checkpoint import open_checkpoint
from udvla_policies.udvla.decoding.decoders import Decoded, Decoder
from udvla_policies.udvla.layout import TokenLayout

POLICIES = ("udvla", "udvla-independent", "udvla-ar", "udvla-jacobi")


def load(checkpoint, name="udvla", suite="tabletop", **options):
    return load_policy(name, load_suite(suite).protocol, checkpoint=str(checkpoint), options=options)


def observe(policy, seed=0, **fields):
    rng, protocol = np.random.default_rng(seed), policy.setup.protocol
    images = {
        name: rng.integers(256, size=(*protocol.cameras[name], 3), dtype=np.uint8)
        for name in policy.needs.cameras
    }
    fields = {"instruction": "open the drawer", "seed": seed, "rollout": seed, **fields}
    return Observation(images=images, state=np.zeros(len(protocol.state)), **fields)


@pytest.fixture
def decoding_gives(monkeypatch, saved_checkpoint):
    """Makes the model say the given action codes."""
    layout = TokenLayout(open_checkpoint(str(saved_checkpoint), "tabletop").metadata)

    def say(codes):
        region = np.concatenate(
            [layout.blank_region("paper")[: layout.target_length], layout.action_block(codes)]
        )
        monkeypatch.setattr(Decoder, "decode", lambda *_: Decoded(region[None], np.ones(1), 0, 0))

    return say


@pytest.mark.parametrize("name", POLICIES)
def test_each_policy_keeps_the_contract(saved_checkpoint, name):
    options = {"sampling": "random"} if name in POLICIES[:2] else {}
    check_policy(name, "tabletop", checkpoint=str(saved_checkpoint), options=options)


def test_every_decoder_counts_the_same_tokens(saved_checkpoint):
    stats = [(policy := load(saved_checkpoint, name)).act([observe(policy)])[0].stats for name in POLICIES]
    assert [each["tokens"] for each in stats] == [11 + 33] * 4
    assert [each["forward_passes"] for each in stats[:2]] == [2, 4]


def test_a_run_records_malformed_chunks_and_predicted_frames(saved_checkpoint, tmp_path):
    run = evaluate(
        "tabletop",
        "udvla",
        checkpoint=str(saved_checkpoint),
        episodes=1,
        out=tmp_path,
        video=True,
        progress=False,
    )
    (record,) = run.records
    assert 0 < record.decode["malformed"] <= record.chunks
    assert (run.folder / record.predictions).exists()
    assert run.header.policy.training_split == "toy"


def test_a_frame_is_predicted_only_when_wanted_and_follows_seed_and_step(saved_checkpoint):
    policy = load(saved_checkpoint, sampling="random")
    wanted = observe(policy, wants_prediction=True)
    changes = [{}, {"rollout": 9}, {"seed": 1}, {"step": 2}, {"wants_prediction": False}]
    first, same, *others, unwanted = policy.act([dataclasses.replace(wanted, **change) for change in changes])
    assert first.predicted["wrist"].shape == (30, 30, 3)
    assert np.array_equal(first.predicted["wrist"], same.predicted["wrist"])
    assert not any(np.array_equal(first.predicted["wrist"], other.predicted["wrist"]) for other in others)
    assert not unwanted.predicted


def test_malformed_actions_are_counted_and_stay_in_range(saved_checkpoint, decoding_gives):
    policy, opened = load(saved_checkpoint), open_checkpoint(str(saved_checkpoint), "tabletop")
    fast, form = opened.load_tokenizers().action, opened.metadata.actions
    closing = np.array([[0.5, -0.25, 0, 0, 0, 0.75, -1]] * 2)
    codes = fast.encode(normalise(closing, form))

    def act(codes, step=2):
        decoding_gives(codes)
        (chunk,) = policy.act([observe(policy, step=step)])
        return chunk.actions, chunk.stats["malformed"]

    assert act(codes) == (pytest.approx(closing, abs=0.03), 0)
    assert act(codes[:-4]) == (pytest.approx(closing, abs=0.03), 1)
    for unusable in ([], codes[1:]):
        assert act(unusable) == (pytest.approx(np.array([[0, 0, 0, 0, 0, 0, -1]] * 2)), 1)
    assert act([], step=0)[0][:, -1].tolist() == [1, 1]
    actions, malformed = act(fast.encode(np.full((2, 7), 9.0)))
    assert (actions.max(), malformed) == (1, 1)


def test_running_out_of_memory_halves_the_batch_for_good(saved_checkpoint, monkeypatch):
    policy, sizes, decode = load(saved_checkpoint, sampling="random"), [], Decoder.decode
    observations = [observe(policy, seed, wants_prediction=True) for seed in range(9)]
    expected = [chunk.predicted["wrist"] for chunk in policy.act(observations)]

    def short_of_memory(decoder, request):
        sizes.append(len(request.prompts))
        if sizes[-1] > 3:
            raise torch.OutOfMemoryError
        return decode(decoder, request)

    monkeypatch.setattr(Decoder, "decode", short_of_memory)
    assert np.array_equal([chunk.predicted["wrist"] for chunk in policy.act(observations)], expected)
    policy.act(observations[:4])
    assert sizes == [9, 4, 2, 2, 2, 2, 1, 2, 2]


@pytest.mark.parametrize(
    ("name", "options", "caveats"),
    [
        ("udvla", {}, []),
        ("udvla", {"cache": "prefix"}, []),
        ("udvla", {"cache": "prefix", "mask": "released"}, ["under this mask", "approximate cache"]),
        ("udvla", {"precision": "fp8"}, ["FP8"]),
        ("udvla", {"visual_target": "none"}, ["for this visual target"]),
        ("udvla-ar", {}, ["not trained for this decoder"]),
        ("udvla-jacobi", {}, ["not trained for this decoder"]),
    ],
)
def test_whatever_makes_a_score_incomparable_is_a_caveat(saved_checkpoint, name, options, caveats):
    policy = load(saved_checkpoint, name, **options)
    pairs = zip(["small model: 0.1", *caveats], policy.info.caveats, strict=True)
    assert all(words in caveat for words, caveat in pairs)
    assert np.shape(policy.act([observe(policy)])[0].actions) == (2, 7)


def test_the_next_policy_on_a_checkpoint_reuses_its_weights_until_they_change(checkpoint):
    first, second = load(checkpoint), load(checkpoint, "udvla-ar")
    assert first.actor.decoder.backbone is second.actor.decoder.backbone
    weights = load_file(checkpoint / "model.safetensors")
    save_file({name: 2 * weight for name, weight in weights.items()}, checkpoint / "model.safetensors")
    changed = load(checkpoint)
    assert changed.actor.decoder.backbone is not first.actor.decoder.backbone
    assert changed.info.fingerprint != first.info.fingerprint


@pytest.mark.parametrize(
    ("file", "change", "matters"),
    [
        ("action_tokenizer/processor_config.json", {"scale": 21}, True),
        ("config.json", {"rms_norm_eps": 0.1}, True),
        ("config.json", {"transformers_version": "9"}, False),
        ("udvla.json", {"training": {"seconds": 1}}, False),
    ],
)
def test_the_fingerprint_follows_what_shapes_the_actions(saved_checkpoint, checkpoint, file, change, matters):
    (checkpoint / file).write_text(json.dumps(json.loads((checkpoint / file).read_text()) | change))
    assert (load(checkpoint).info.fingerprint != load(saved_checkpoint).info.fingerprint) == matters


@pytest.mark.parametrize(
    ("suite", "cameras", "tokens", "open_gripper"),
    [
        ("calvin", ("main", "wrist"), 817, 1),
        ("libero_goal", ("main", "wrist"), 817, -1),
        ("simpler_widowx", ("main",), 708, 1),
    ],
)
def test_each_benchmark_gets_its_cameras_lengths_and_gripper(suite, cameras, tokens, open_gripper):
    policy = load("random:tiny", suite=suite, steps=1)
    (chunk,) = policy.act([observe(policy)])
    assert (policy.needs.cameras, chunk.stats["tokens"], chunk.stats["malformed"]) == (cameras, tokens, 1)
    assert chunk.actions.tolist() == [[0] * 6 + [open_gripper]] * 10
    assert policy.info.caveats == ("random weights",)
    assert policy.info.settings["early_stop"] is False


@pytest.mark.golden
@pytest.mark.parametrize(
    ("suite", "fast", "case"),
    [
        ("libero_object", "fast_libero_all_t10_s50", "libero_greedy_5"),
        ("simpler_widowx", "fast_bridge_t5_s50", "simpler_greedy_5"),
    ],
)
def test_the_released_layout_decodes_the_authors_tokens_from_frames(suite, fast, case, monkeypatch):
    golden, decoded, decode = GOLDEN_DIR / "udvla", [], Decoder.decode
    case = np.load(golden / f"decode/{case}.npz")
    folders = {
        "text_tokenizer": "text_tokenizer",
        "vision_tokenizer": "vision_tokenizer",
        "action_tokenizer": f"fast/{fast}",
    }
    options = {name: str(golden / folder) for name, folder in folders.items()}
    policy = load(golden / "checkpoint", suite=suite, steps=5, sampling="greedy", **options)
    monkeypatch.setattr(
        Decoder, "decode", lambda *arguments: decoded.append(decode(*arguments)) or decoded[0]
    )
    images = {name: case[f"image_{name}"] for name in policy.needs.cameras}
    (chunk,) = policy.act([Observation(images, str(case["instruction"]), np.zeros(8))])
    assert policy.actor.decoder.layout.read_action_codes(decoded[0].regions[0]) == case["fast_ids"].tolist()
    assert np.abs(chunk.actions).max() <= 1
    assert (policy.info.settings["mask"], policy.info.training_split) == ("released", None)
    assert policy.info.caveats == ("test weights, not the 8B model",)
