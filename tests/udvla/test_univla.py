"""UniVLA against the outputs of its authors' wrappers, on tiny random weights."""

import shutil

import huggingface_hub
import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

from tests.golden import GOLDEN_DIR, golden_cases
from tests.udvla.test_bad_input import released_folder
from udvla_bench import Observation, Simulators, UsageError, evaluate, load_policy, load_suite
from udvla_bench.testing import check_policy
from udvla_policies.udvla.decoding.decoders import Decoded, Decoder
from udvla_policies.udvla.inference.backbone import KVCache

MODES = {
    "calvin": ("calvin", "udvla/fast/fast_calvin_abcd_a10_s50", {}),
    "libero_image": ("libero_object", "univla/fast/fast_universal", {"history": False}),
    "libero_video": ("libero_object", "univla/fast/fast_universal", {"history": True}),
    "widowx": ("simpler_widowx", "udvla/fast/fast_bridge_t5_s50", {}),
}


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    folder = shutil.copytree(GOLDEN_DIR / "udvla/checkpoint", tmp_path_factory.mktemp("univla") / "weights")
    folder.chmod(0o755)
    (folder / "config.json").unlink()
    shutil.copyfile(GOLDEN_DIR / "univla/checkpoint/config.json", folder / "config.json")
    return str(folder)


def options_for(mode, **more):
    _, fast, options = MODES[mode]
    folders = {"text": "udvla/text_tokenizer", "vision": "udvla/vision_tokenizer", "action": fast}
    return (
        {f"{role}_tokenizer": str(GOLDEN_DIR / folder) for role, folder in folders.items()} | options | more
    )


def load(weights, mode, **options):
    protocol = load_suite(MODES[mode][0]).protocol
    return load_policy("univla", protocol, checkpoint=weights, options=options_for(mode, **options))


def observations(case, policy):
    """A reset is a new subtask, or on the other benchmarks a new episode."""
    horizon, is_chain = case["action_env"].shape[1], policy.setup.protocol.chain_length > 1
    for call, resets in enumerate(np.cumsum(case["reset_before"]).tolist()):
        images = {name: case[f"image_{name}"][call] for name in policy.needs.cameras}
        place = {"subtask": resets} if is_chain else {"rollout": resets}
        yield Observation(images, str(case["instruction"][call]), np.zeros(8), call * horizon, **place)


def rescale_head(monkeypatch, policy, case):
    backbone = policy.actor.decoder.backbone
    head = backbone._output.clone()
    head[case["head_ids"].astype(int)] *= torch.tensor(case["head_factor"], dtype=head.dtype)[:, None]
    monkeypatch.setattr(backbone, "_output", head)
    monkeypatch.setattr(backbone, "_heads", {})


@torch.inference_mode()
def assert_logits(decoder, case, call):
    """Of every generated position, in one pass."""
    prompt, generated = (case[f"call{call}_{name}_ids"].astype(np.int64) for name in ("prompt", "generated"))
    ids = torch.tensor(np.concatenate([prompt, generated]))[None]
    cache, head = KVCache(decoder.backbone, np.zeros(1, np.int64), ids.shape[1]), decoder._actions.head
    states = cache.run(ids, cache.columns[None] + 1, cache.columns[None, len(prompt) :])
    logits, places = cache.logits(states, head)[0].topk(2)
    assert head.ids[places[:, 0]].tolist() == case[f"call{call}_best_ids"].tolist()
    np.testing.assert_allclose(logits[:, 0], case[f"call{call}_best_logit"], atol=2e-4)
    np.testing.assert_allclose(logits[:, 0] - logits[:, 1], case[f"call{call}_margin"], atol=2e-4)


def assert_actions(actions, expected, is_widowx):
    if is_widowx:  # The authors' vectors may be longer than half a turn, for the same rotation.
        rotations = [Rotation.from_rotvec(chunk[:, 3:6]) for chunk in (actions, expected)]
        assert (rotations[0] * rotations[1].inv()).magnitude().max() < 1e-5
        actions, expected = (np.delete(chunk, slice(3, 6), axis=1) for chunk in (actions, expected))
    np.testing.assert_allclose(actions, expected, rtol=1e-6, atol=1e-6)


@pytest.mark.golden
@pytest.mark.parametrize("path", golden_cases("univla/cases/*.npz"))
def test_univla_gives_the_authors_prompts_tokens_and_actions(path, weights, monkeypatch):
    case, decode = np.load(path), Decoder.decode
    policy = load(weights, str(case["mode"]), malformed="as_released")
    rescale_head(monkeypatch, policy, case)
    for call, observation in enumerate(observations(case, policy)):
        prompt, generated = (case[f"call{call}_{name}_ids"].tolist() for name in ("prompt", "generated"))

        def checked(decoder, request, call=call, prompt=prompt, generated=generated):
            assert request.prompts[0].tolist() == prompt[:-1]
            assert_logits(decoder, case, call)
            if case["kind"] == "forced":
                region = np.resize([prompt[-1], *generated], decoder.layout.region_length)
                return Decoded(region[None], np.ones(1), 0, 0)
            decoded = decode(decoder, request)
            assert decoded.regions[0, : 1 + len(generated)].tolist() == [prompt[-1], *generated]
            return decoded

        monkeypatch.setattr(Decoder, "decode", checked)
        (chunk,) = policy.act([observation])
        assert chunk.stats["tokens"] == len(generated)
        assert_actions(chunk.actions, case["action_env"][call], case["mode"] == "widowx")


@pytest.mark.golden
@pytest.mark.parametrize("path", golden_cases("univla/cases/*_stop.npz"))
def test_univla_under_jacobi_gives_the_same_actions_in_no_more_passes(path, weights, monkeypatch):
    case = np.load(path)
    policy = load(weights, str(case["mode"]), malformed="as_released", window=16)
    rescale_head(monkeypatch, policy, case)
    for call, observation in zip(range(3), observations(case, policy), strict=False):
        (chunk,) = policy.act([observation])
        assert (
            chunk.stats["forward_passes"] <= chunk.stats["tokens"] == len(case[f"call{call}_generated_ids"])
        )
        assert_actions(chunk.actions, case["action_env"][call], case["mode"] == "widowx")


@pytest.mark.golden
def test_univla_batches_stays_in_range_and_shows_no_history_that_did_not_run(weights):
    check_policy("univla", "calvin", checkpoint=weights, options=options_for("calvin"))
    policy, case = load(weights, "calvin"), np.load(GOLDEN_DIR / "univla/cases/calvin_plain.npz")
    first, second, *_ = observations(case, policy)
    assert np.abs(policy.act([first])[0].actions).max() <= 1.001 < np.abs(case["action_env"][0]).max()
    replanned = Observation(second.images, second.instruction, second.state, step=5, subtask=second.subtask)
    lengths = [policy.actor.prompts([each]).shape[1] for each in (first, replanned, second)]
    assert lengths[0] == lengths[1] < lengths[2] - 748


@pytest.mark.golden
@pytest.mark.parametrize("mode", ["calvin", "libero_video", "widowx"])
def test_univla_plays_an_episode(mode, weights, tmp_path):
    suite = MODES[mode][0]
    limit = {"step_limits" if "libero" in suite else "step_limit": 12}
    with Simulators(suite, suite_options=limit, workers=1) as simulators:
        try:
            first_task = simulators.record.tasks[0].name
        except UsageError as error:
            pytest.skip(str(error))
        settings = {"tasks": first_task, "episodes": 1, "out": tmp_path, "progress": False}
        run = evaluate(simulators, "univla", checkpoint=weights, policy_options=options_for(mode), **settings)
    assert run.records[0].chunks == (3 if mode == "widowx" else 2)
    assert "test weights, not the 8B model" in run.header.policy.caveats


def refusal(suite, checkpoint=None, **options):
    with pytest.raises(UsageError) as caught:
        load_policy(
            "univla", load_suite(suite).protocol, checkpoint=checkpoint and str(checkpoint), options=options
        )
    return str(caught.value)


@pytest.mark.parametrize(
    ("suite", "options", "subfolder"),
    [
        ("calvin", {}, "UNIVLA_CALVIN_ABCD_VIDEO_BS192_8K"),
        ("libero_10", {}, "UNIVLA_LIBERO_VIDEO_BS192_8K"),
        ("libero_10", {"history": False}, "UNIVLA_LIBERO_IMG_BS192_8K"),
        ("simpler_widowx", {}, "UNIVLA_SIMPLER_BRIDGE_VIDEO_BS128_20K"),
    ],
)
def test_only_the_needed_subfolder_is_downloaded(suite, options, subfolder, monkeypatch):
    asked = []

    def refuse(repository, allow_patterns):
        asked.extend(allow_patterns)
        raise ConnectionError

    monkeypatch.setattr(huggingface_hub, "snapshot_download", refuse)
    assert "Yuqi1997/UniVLA" in refusal(suite, device="cpu", **options)
    assert asked and all(pattern.startswith(f"{subfolder}/") for pattern in asked)


def test_weights_are_never_run_under_another_checkpoints_settings(tmp_path):
    def folder(name):
        return released_folder(tmp_path / name, use_blockwise_attn_mask=name == "udvla")

    assert "Give -P history" in refusal("libero_10", folder("mine"))
    assert "without history" in refusal("libero_10", folder("UNIVLA_LIBERO_IMG_BS192_8K"), history=True)
    assert "trained for libero" in refusal("calvin", tmp_path / "UNIVLA_LIBERO_IMG_BS192_8K")
    assert "--policy udvla" in refusal("calvin", folder("udvla"))
    assert "no such checkpoint for tabletop" in refusal("tabletop")
