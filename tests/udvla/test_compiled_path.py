"""Static shapes, FlexAttention, torch.compile and FP8: on the CPU, and on a GPU where there is one."""

import shutil

import numpy as np
import pytest
import torch

from benchmarks.plain_decoding import PlainDecoder
from tests.udvla.toy import MASKS, content, decode, toy_layout, toy_model, toy_prompts, unpadded
from udvla_policies.udvla import masks
from udvla_policies.udvla.decoding.decoders import DecodingSettings, JointDiffusion
from udvla_policies.udvla.decoding.denoising import Sequences
from udvla_policies.udvla.decoding.sampling import RandomSampler
from udvla_policies.udvla.inference.backbone import Backbone, KVCache
from udvla_policies.udvla.inference.compiled import block_mask
from udvla_policies.udvla.inference.transformer import Pass
from udvla_policies.udvla.metadata import Camera

LAYOUT = toy_layout()
WIDE_LAYOUT = toy_layout(cameras={"main": Camera(size=(136, 136), grid=(17, 17))})
"""Long enough for attention tiles that are skipped, partial and whole."""

GROWING_BATCHES = ([3], [9, 0, 70, 1, 6], [3])
"""Text lengths. The second batch outgrows the cache, so the third must be captured again."""

no_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")
no_compiler = pytest.mark.skipif(not shutil.which("g++"), reason="torch.compile needs g++ on a CPU")
pytestmark = pytest.mark.filterwarnings("ignore:flex_attention called without")


def on_gpu(test):
    return pytest.mark.gpu(no_gpu(test))


def wide_rows(mask, device):
    """Rows whose texts and action strings differ in length, with their visibility and visible_until."""
    prompts = toy_prompts(WIDE_LAYOUT, [2, 25], text_multiple=32)
    images = prompts[::-1, -WIDE_LAYOUT.image_length :]
    actions = np.stack([WIDE_LAYOUT.action_block(codes) for codes in ([1, 2], [0] * 8)])
    ids = torch.tensor(np.concatenate([prompts, images, actions], axis=1), device=device)
    arguments = (
        mask,
        ids,
        torch.tensor(WIDE_LAYOUT.segments(prompts.shape[1]), device=device),
        LAYOUT.vocabulary,
    )
    return ids, masks.visibility(*arguments), masks.visible_until(*arguments)


@torch.inference_mode()
def relative_error(backbone, reference, mask):
    """Of the region's final states, against transformers' Llama in float32."""
    ids, seen, visible_until = wide_rows(mask, backbone.device)
    positions = masks.positions(ids, LAYOUT.vocabulary)
    expected = reference.model(input_ids=ids, attention_mask=seen, position_ids=positions).last_hidden_state
    kv_cache = KVCache(backbone, (ids != LAYOUT.vocabulary.pad).int().argmax(1).cpu().numpy(), ids.shape[1])
    slots = kv_cache.columns[-WIDE_LAYOUT.region_length :]
    states = kv_cache.run(ids, visible_until, slots.expand(len(ids), -1))
    return float((states - expected[:, slots - 1]).norm() / states.float().norm())


def assert_plain_tokens(name, backbone, model, mask, text_lengths):
    prompts, plain = (
        toy_prompts(LAYOUT, text_lengths, text_multiple=32),
        PlainDecoder(model, LAYOUT, mask, "released"),
    )
    options = {
        "mask": mask,
        "recipe": "released",
        "steps": 9,
        "window": 5,
        "image_steps": 3,
        "action_steps": 4,
    }
    reference = {
        "jd3p": lambda prompt: plain.joint(prompt, 9),
        "independent": lambda prompt: plain.independent(prompt, 3, 4),
    }.get(name, plain.autoregressive)
    wanted = np.arange(len(prompts)) % 2 == 0
    regions = decode(name, backbone, LAYOUT, prompts, wants_image=wanted, **options).regions
    for region, prompt, with_image in zip(regions, prompts, wanted, strict=True):
        expected = content(reference(unpadded(prompt, LAYOUT)).cpu(), LAYOUT)
        assert content(region, LAYOUT)[not with_image :] == expected[not with_image :]


@pytest.mark.parametrize("mask", MASKS)
def test_the_block_mask_lists_exactly_the_tiles_of_the_square_mask(mask):
    ids, seen, visible_until = wide_rows(mask, "cpu")
    starts, length = (ids != LAYOUT.vocabulary.pad).int().argmax(1, keepdim=True), ids.shape[1]
    seen = torch.nn.functional.pad(seen[:, 0, 32:], (0, 768 - length))
    tiles = block_mask(Pass(ids[:, 32:], visible_until[:, 32:], torch.arange(32, length), starts), 768)
    for row, query_tile in np.ndindex(2, tiles.kv_num_blocks.shape[-1]):
        band = seen[row, 128 * query_tile : 128 * (query_tile + 1)].split(128, dim=1)
        at = row, 0, query_tile
        whole = tiles.full_kv_indices[at][: tiles.full_kv_num_blocks[at]].tolist()
        partial = tiles.kv_indices[at][: tiles.kv_num_blocks[at]].tolist()
        assert whole == [index for index, tile in enumerate(band) if tile.all()]
        assert partial == [index for index, tile in enumerate(band) if tile.any() and not tile.all()]


@pytest.mark.parametrize(
    ("name", "mask"),
    [("jd3p", "released"), ("independent", "hybrid"), ("ar", "causal"), ("jacobi", "causal")],
)
def test_padding_to_static_shapes_and_reusing_the_cache_change_no_token(name, mask):
    model = toy_model(layers=2)
    backbone = Backbone(model, compiled=True)
    with torch.compiler.set_stance("force_eager"):
        for text_lengths in GROWING_BATCHES:
            assert_plain_tokens(name, backbone, model, mask, text_lengths)


@no_compiler
def test_the_compiled_layer_matches_llama_on_the_cpu():
    model = toy_model()
    backbone = Backbone(model, compiled=True)
    assert relative_error(backbone, model, "hybrid") < 1e-4
    with torch.compiler.set_stance("fail_on_recompile"):
        assert relative_error(backbone, model, "released") < 1e-4


@pytest.mark.parametrize("mask", ["hybrid", "released"])
@pytest.mark.parametrize("text_lengths", [[5, 5], [5, 2]], ids=["equal-rows", "unequal-rows"])
def test_long_passes_give_the_plain_tokens_with_or_without_a_mask(mask, text_lengths):
    model, prompts = toy_model(), toy_prompts(WIDE_LAYOUT, text_lengths, text_multiple=8)
    plain = PlainDecoder(model, WIDE_LAYOUT, mask, "released")
    fast = decode("jd3p", model, WIDE_LAYOUT, prompts, mask=mask, recipe="released", steps=4)
    assert fast.regions.tolist() == [plain.joint(unpadded(row, LAYOUT), 4).tolist() for row in prompts]


def test_fp8_is_close_and_not_exact():
    model = toy_model()
    assert 1e-3 < relative_error(Backbone(model, fp8=True), model, "hybrid") < 0.25


@on_gpu
@pytest.mark.parametrize("compiled", [False, True], ids=["eager", "graphs"])
@pytest.mark.parametrize(
    ("name", "mask"),
    [
        ("jd3p", "released"),
        ("jd3p", "hybrid"),
        ("independent", "released"),
        ("ar", "causal"),
        ("jacobi", "causal"),
    ],
)
def test_gpu_decoding_in_float32_gives_the_plain_loops_tokens(name, mask, compiled):
    model = toy_model("cuda", width=256)
    backbone = Backbone(model, compiled=compiled)
    for text_lengths in GROWING_BATCHES:
        assert_plain_tokens(name, backbone, model, mask, text_lengths)


@on_gpu
@pytest.mark.parametrize(("fp8", "bound"), [(False, 0.03), (True, 0.25)], ids=["bf16", "fp8"])
def test_gpu_graphs_in_low_precision_stay_close_to_float32(fp8, bound):
    if fp8 and torch.cuda.get_device_capability() < (8, 9):
        pytest.skip("this GPU has no FP8")
    backbone = Backbone(toy_model("cuda", torch.bfloat16, width=512), compiled=True, fp8=fp8)
    reference = toy_model("cuda", torch.bfloat16, width=512).float()
    assert all(relative_error(backbone, reference, mask) < bound for mask in MASKS)


@on_gpu
@torch.inference_mode()
def test_a_gpu_step_never_waits_for_the_device():
    backbone, prompts = (
        Backbone(toy_model("cuda", width=256), compiled=True),
        toy_prompts(LAYOUT, [9, 0], text_multiple=32),
    )
    stage = JointDiffusion(
        backbone, LAYOUT, DecodingSettings(mask="released", recipe="released", steps=9)
    ).stage
    parts = prompts, np.tile(LAYOUT.blank_region("released"), (2, 1)), LAYOUT.segments(prompts.shape[1])
    sequences = Sequences(*(torch.tensor(part, device="cuda") for part in parts))
    kv_cache = KVCache(backbone, np.array([22, 31]), len(sequences.segments))
    sampler = RandomSampler([np.random.default_rng(0)] * 2, 9, stage.size, 1.0, backbone.device)
    try:
        for step in range(1, 9):
            torch.cuda.set_sync_debug_mode("error" if step > 2 else "default")  # the first two capture graphs
            sequences = stage.step(kv_cache, sequences, sampler, step).sequences
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert (sequences.state == LAYOUT.vocabulary.mask).sum() < stage.size
