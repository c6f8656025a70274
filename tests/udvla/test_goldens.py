"""Outputs of the authors' code on tiny random weights."""

import json
from functools import cache

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

from tests.golden import GOLDEN_DIR, golden_cases
from udvla_bench import load_suite
from udvla_policies.udvla import masks
from udvla_policies.udvla.actions import to_suite_actions, unnormalise
from udvla_policies.udvla.decoding.causal import fill_greedily
from udvla_policies.udvla.decoding.decoders import DecodingSettings, IndependentDiffusion, JointDiffusion
from udvla_policies.udvla.decoding.denoising import Sequences, Slots
from udvla_policies.udvla.decoding.sampling import Sampler
from udvla_policies.udvla.inference.backbone import Backbone, KVCache
from udvla_policies.udvla.layout import TokenLayout
from udvla_policies.udvla.metadata import Camera
from udvla_policies.udvla.released import released_description
from udvla_policies.udvla.tokenization.base import resize
from udvla_policies.udvla.tokenization.emu3_text import Emu3TextTokenizer
from udvla_policies.udvla.tokenization.emu3_vision import Emu3VisionTokenizer
from udvla_policies.udvla.tokenization.fast import FastTokenizer
from udvla_policies.udvla.weights import load_llama

pytestmark = pytest.mark.golden

BENCHMARKS = {"calvin": "calvin", "libero": "libero", "simpler": "simpler_widowx"}
FAST_FOLDERS = {
    "calvin": "fast_calvin_abcd_a10_s50",
    "libero": "fast_libero_all_t10_s50",
    "simpler": "fast_bridge_t5_s50",
}
VOCABULARY = released_description("calvin").vocabulary
NEAR_TIE = 1e-4


@pytest.fixture(autouse=True)
def _without_gradients():
    with torch.inference_mode():
        yield


@cache
def model():
    return load_llama(GOLDEN_DIR / "udvla/checkpoint")


@cache
def backbone():
    return Backbone(model())


@cache
def tokenizer(kind, folder):
    return kind.load(GOLDEN_DIR / "udvla" / folder)


def space_of(benchmark):
    return load_suite(BENCHMARKS[benchmark]).protocol.action


def row(ids):
    return torch.tensor(np.asarray(ids, dtype=np.int64))[None]


def new_context(length):
    return KVCache(backbone(), np.zeros(1, dtype=np.int64), length)


def layout_of(case):
    metadata = released_description(BENCHMARKS[str(case["benchmark"])])
    grids = {name: case[f"codes_{name}"].shape for name in metadata.cameras}
    cameras = {
        name: Camera(size=(8 * rows, 8 * columns), grid=(rows, columns))
        for name, (rows, columns) in grids.items()
    }
    return TokenLayout(metadata.model_copy(update={"cameras": cameras}))


@pytest.mark.parametrize("path", golden_cases("udvla/text_cases.json"))
def test_text(path):
    for case in json.loads(path.read_text()):
        assert [VOCABULARY.bos, *tokenizer(Emu3TextTokenizer, "text_tokenizer").encode(case["text"])] == case[
            "ids"
        ]


@pytest.mark.parametrize("path", golden_cases("udvla/vision/*.npz"))
def test_vision(path):
    case, vision = np.load(path), tokenizer(Emu3VisionTokenizer, "vision_tokenizer")
    size = tuple(np.broadcast_to(case["resize_to"], 2).tolist())
    image = resize(case["image"], size) if size[0] else case["image"]
    pixels = vision.pixel_values(image)
    np.testing.assert_allclose(pixels.squeeze(), case["pixel_values"].squeeze(), atol=1e-6)
    np.testing.assert_allclose(vision.latent(pixels).squeeze(), case["latent"].squeeze(), atol=2e-4)
    differs = vision.encode(image[None], "main")[0] != case["codes"]
    assert (case["code_margin"].reshape(differs.shape)[differs] < NEAR_TIE).all()
    decoded = vision.decode(case["codes"].astype(np.int64)[None], "main")[0]
    assert np.abs(decoded.astype(int) - case["decoded_uint8"]).max() <= 1


@pytest.mark.parametrize("path", golden_cases("udvla/fast_cases.json"))
def test_fast(path):
    for folder, cases in json.loads(path.read_text()).items():
        fast, horizon = tokenizer(FastTokenizer, f"fast/{folder}"), cases["time_horizon"]
        for case in cases["encode"]:
            assert fast.encode(np.array(case["actions"])) == case["fast_ids"]
            actions, malformed = fast.decode(case["fast_ids"], horizon, 7)
            np.testing.assert_allclose(actions, case["decoded"], rtol=1e-6, atol=1e-9)
            assert not malformed
        for case in cases["malformed"]:
            actions, malformed = fast.decode(case["fast_ids"], horizon, 7)
            assert malformed, case["kind"]
            if not case["fast_ids"] or np.abs(case["decoded"]).max() > 100:
                assert actions is None, "the released code drifts to mid-range, or sends huge actions"
            elif min(case["fast_ids"]) >= 0:
                np.testing.assert_allclose(actions, case["decoded"], rtol=1e-6, atol=1e-9)


@pytest.mark.parametrize("path", golden_cases("udvla/postprocess.npz"))
def test_postprocessing(path):
    case = np.load(path)
    normalised = case["action_normalised"]
    forms = {
        name: released_description(BENCHMARKS.get(name, "simpler_widowx")).actions
        for name in ("calvin", "libero", "bridge")
    }
    (long_suite,) = json.loads((path.parent / "norm_stats/libero_10.json").read_text())["norm_stats"].values()
    forms["libero_10"] = forms["libero"].model_copy(
        update={"low": long_suite["q01"], "high": long_suite["q99"]}
    )
    for name, form in forms.items():
        np.testing.assert_allclose(
            unnormalise(normalised, form), case[f"{name}_unnormalised"], rtol=1e-6, atol=1e-7
        )
    np.testing.assert_allclose(
        to_suite_actions(normalised, forms["bridge"], space_of("simpler")),
        case["bridge_env"],
        rtol=1e-6,
        atol=1e-7,
    )


@pytest.mark.parametrize("path", golden_cases("udvla/forward/*.npz"))
def test_forward_under_every_recorded_mask(path):
    case = np.load(path)
    ids, segments, positions = row(case["input_ids"]), row(case["segment"]), row(case["positions"])
    length, head = ids.shape[1], model().lm_head
    for mask in (name.removeprefix("mask_") for name in case if name.startswith("mask_")):
        seen = masks.visibility(mask, ids, segments, VOCABULARY)
        np.testing.assert_array_equal(seen[0, 0], np.unpackbits(case[f"mask_{mask}"], axis=1)[:, :length])
        states = model().model(input_ids=ids, attention_mask=seen).last_hidden_state[0]
        if mask == "released":
            np.testing.assert_allclose(states, case["hidden_released"], atol=2e-4)
        candidates = [states[positions[0]]]
        visible_until = masks.visible_until(mask, ids, segments, VOCABULARY).clamp(
            max=int((ids != VOCABULARY.pad).sum())
        )
        if torch.equal(torch.arange(length) < visible_until[0, :, None], seen[0, 0]):
            candidates.append(new_context(length).run(ids, visible_until, positions + 1)[0])
        else:
            assert "masked" in path.stem, "only a hidden marker, which decoding never has, can break a group"
        for logits in map(head, candidates):
            np.testing.assert_allclose(
                logits[:, case["vocab_ids"].astype(int)], case[f"logits_{mask}"], atol=2e-4
            )
            np.testing.assert_allclose(logits.logsumexp(-1), case[f"logsumexp_{mask}"], atol=2e-4)
            np.testing.assert_array_equal(logits.argmax(-1), case[f"argmax_{mask}"])


class RecordedDraws(Sampler):
    def __init__(self, case, stage):
        self.draws, self.noise = torch.tensor(case["draw"].astype(np.int64)), torch.tensor(case["gumbel"])
        self.ids_by_width = {len(part.head.ids): part.head.ids for part in (stage.images, stage.actions)}

    def draw(self, logits, probabilities, slots, step):
        ids = self.ids_by_width[logits.shape[-1]]
        return torch.searchsorted(ids, self.draws[step - 1][slots]).clamp(max=len(ids) - 1)

    def gumbel(self, step):
        return self.noise[step - 1][None]


def assert_steps_match(stage, case, prefix, segments, names=""):
    """Each step starts from the recorded state, so that a near-tie cannot derail the ones after it."""
    recorded = {name.removeprefix(names): case[name] for name in case if name.startswith(names)}
    greedy = "top2_gap" in recorded
    sampler = Sampler() if greedy else RecordedDraws(recorded, stage)
    kv_cache = new_context(len(segments))
    for index, before in enumerate([recorded["state_init"], *recorded["state"][:-1]]):
        sequences = Sequences(prefix, row(before), torch.tensor(segments))
        np.testing.assert_array_equal(stage.model_input(sequences)[0][0], recorded["model_input"][index])
        step = stage.step(kv_cache, sequences, sampler, index + 1)
        proposal, state = step.proposal[0].numpy(), step.sequences.state[0].numpy()
        clear = ~(recorded["top2_gap"][index] < NEAR_TIE) if greedy else np.ones(len(state), dtype=bool)
        np.testing.assert_array_equal(proposal[clear], recorded["proposal"][index][clear])
        flips = (state != recorded["state"][index])[clear].sum()
        assert flips <= (2 if recorded["cut_margin"][index] < NEAR_TIE else 0), f"step {index + 1}"


@pytest.mark.parametrize("path", golden_cases("udvla/decode/*.npz"))
def test_denoising(path):
    case = np.load(path)
    layout, prompt = layout_of(case), row(case["prompt_ids"])
    segments, released = layout.segments(prompt.shape[1]), {"mask": "released", "recipe": "released"}
    if "image_state" in case:
        steps = {"image_steps": len(case["image_state"]), "action_steps": len(case["action_state"])}
        images, actions = IndependentDiffusion(
            backbone(), layout, DecodingSettings(**released, **steps)
        ).stages
        assert_steps_match(images, case, prompt, segments[: -actions.size], "image_")
        assert_steps_match(
            actions, case, torch.cat([prompt, row(case["image_proposal"][-1])], 1), segments, "action_"
        )
        return
    stage = JointDiffusion(backbone(), layout, DecodingSettings(**released, steps=len(case["state"]))).stage
    if "preset" not in path.stem:
        np.testing.assert_array_equal(layout.blank_region("released"), case["state_init"])
    if "eoa_last_slot" in path.stem:
        assert (case["model_input"][0] == VOCABULARY.mask).all(), "the released code wipes the prompt"
        shown, _ = stage.model_input(Sequences(prompt, row(case["state_init"]), torch.tensor(segments)))
        assert shown[0].tolist() == [*case["prompt_ids"], *case["state_init"]]
    else:
        assert_steps_match(stage, case, prompt, segments)


@pytest.mark.parametrize("path", golden_cases("udvla/decode/*.npz"))
def test_from_frames_to_the_prompt_and_from_the_region_to_actions(path, monkeypatch):
    case, vision = np.load(path), tokenizer(Emu3VisionTokenizer, "vision_tokenizer")
    layout, benchmark = layout_of(case), str(case["benchmark"])
    if path.stem.startswith("small"):
        monkeypatch.setattr(vision, "min_pixels", 64)
    else:
        assert layout.cameras == released_description(BENCHMARKS[benchmark]).cameras
    for name, camera in layout.cameras.items():
        codes = vision.encode(resize(case[f"image_{name}"], camera.size)[None], name)[0]
        assert (codes != case[f"codes_{name}"]).sum() <= 1, "more than a near-tie"
    text = tokenizer(Emu3TextTokenizer, "text_tokenizer").encode(str(case["instruction"]))
    prompts = layout.prompts([text], {name: case[f"codes_{name}"][None] for name in layout.cameras})
    np.testing.assert_array_equal(prompts[0], case["prompt_ids"])

    stages = ["proposal"] if "proposal" in case else ["image_proposal", "action_proposal"]
    codes = layout.read_action_codes(np.concatenate([case[name][-1] for name in stages]))
    assert codes == case["fast_ids"].tolist()
    normalised, malformed = tokenizer(FastTokenizer, f"fast/{FAST_FOLDERS[benchmark]}").decode(codes, 10, 7)
    if normalised is None:
        assert malformed
    else:
        np.testing.assert_allclose(normalised, case["action_normalised"], rtol=1e-6, atol=1e-9)
    form = released_description(BENCHMARKS[benchmark]).actions
    actions = to_suite_actions(case["action_normalised"], form, space_of(benchmark))
    if benchmark == "simpler":  # the authors' vectors may be longer than half a turn, for the same rotation
        rotations = [Rotation.from_rotvec(chunk[:, 3:6]) for chunk in (actions, case["action_env"])]
        assert (rotations[0] * rotations[1].inv()).magnitude().max() < 1e-4
        actions[:, 3:6] = case["action_env"][:, 3:6]
    np.testing.assert_allclose(actions, case["action_env"], rtol=1e-6, atol=1e-6)


def generate(prompt, mask, parts, window=1, guess=None):
    """`parts` are (ids allowed, count): the authors' restrictions are not the policies'."""
    length = len(prompt) + sum(count for _, count in parts)
    ids, kv_cache = (
        row([*prompt, *([0] * (length - len(prompt)) if guess is None else guess)]),
        new_context(length),
    )
    visible_until = torch.arange(1, length + 1)[None]
    visible_until[:, : len(prompt)] = masks.visible_until(mask, row(prompt), None, VOCABULARY)
    start = len(prompt)
    for choices, count in parts:
        fill_greedily(
            kv_cache, ids, visible_until, Slots(start, start + count, backbone().head(choices)), window, None
        )
        start += count
    return ids[0, len(prompt) :].numpy(), kv_cache.passes[0]


EVERY_ID = np.arange(VOCABULARY.size)
ACTION_IDS = TokenLayout(released_description("calvin")).action_span("released").choices


@pytest.mark.parametrize("path", golden_cases("udvla/ar/*.npz"))
def test_autoregression(path):
    case = np.load(path)
    prompt = case["prompt_ids"].tolist()
    variants = {
        "ar_causal": (prompt, "causal", EVERY_ID),
        "ar_blockwise": (prompt, "released", EVERY_ID),
        "ar_actions_only": ([*prompt, VOCABULARY.boa], "causal", ACTION_IDS),
    }
    for name, (start, mask, choices) in variants.items():
        tokens, _ = generate(start, mask, [(choices, len(case[name]))])
        (different,) = (tokens != case[name]).nonzero()
        assert len(different) == 0 or case[f"{name}_gap"][different[0]] < NEAR_TIE, name
    if "jacobi_image" in case:
        assert_jacobi_matches(case)


def assert_jacobi_matches(case):
    image_ids = np.array([9, 15, 16, 17, 20, *range(151644, 184412)])
    prompt, image, action = (case[name].tolist() for name in ("prompt_ids", "jacobi_image", "jacobi_action"))
    window = case["jacobi_block0"].shape[1]
    assert (
        generate(prompt, "causal", [(EVERY_ID, 1), (image_ids, len(image) - 1)], window)[0].tolist() == image
    )
    tokens, _ = generate([*prompt, *image, action[0]], "causal", [(ACTION_IDS, len(action) - 1)], window)
    assert tokens.tolist() == action[1:]
