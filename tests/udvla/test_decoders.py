"""The fast decoders against the plain loop, and the properties that make them comparable."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import chisquare

from benchmarks.plain_decoding import PlainDecoder
from tests.udvla.toy import MASKS, content, decode, toy_layout, toy_model, toy_prompts, unpadded
from udvla_policies.udvla import masks
from udvla_policies.udvla.decoding.sampling import RandomSampler
from udvla_policies.udvla.inference.backbone import Backbone

MODEL = toy_model()
BACKBONE = Backbone(MODEL)
LAYOUTS = {
    "framed": toy_layout(),
    "bare": toy_layout(eoa=False),
    "actions-only": toy_layout(visual_target="none"),
}
FRAMED = LAYOUTS["framed"]

each_layout = pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
each_mask = pytest.mark.parametrize("mask", MASKS)
each_recipe = pytest.mark.parametrize("recipe", ["released", "paper"])
quick = settings(max_examples=25, deadline=None, derandomize=True, database=None)
diffusion_cases = given(
    name=st.sampled_from(["jd3p", "independent"]),
    layout=st.sampled_from(list(LAYOUTS)).map(LAYOUTS.get),
    seed=st.integers(0, 999),
    options=st.fixed_dictionaries(
        {
            "mask": st.sampled_from(MASKS),
            "recipe": st.sampled_from(["released", "paper"]),
            "sampling": st.sampled_from(["random", "greedy"]),
            "steps": st.integers(1, 30),
            "action_steps": st.integers(1, 12),
        }
    ),
)


def contents(regions, layout):
    return [content(region, layout) for region in regions]


@each_layout
@each_mask
@each_recipe
def test_joint_diffusion_gives_the_plain_loops_tokens(layout, mask, recipe):
    prompts, plain = toy_prompts(layout, [0, 7, 3]), PlainDecoder(MODEL, layout, mask, recipe)
    fast = decode("jd3p", BACKBONE, layout, prompts, mask=mask, recipe=recipe, steps=9, early_stop=False)
    assert fast.regions.tolist() == [plain.joint(unpadded(row, layout), 9).tolist() for row in prompts]
    assert fast.passes.tolist() == [9, 9, 9]


@each_layout
@each_mask
@each_recipe
def test_independent_diffusion_gives_the_plain_loops_tokens(layout, mask, recipe):
    prompts, plain = toy_prompts(layout, [5, 1]), PlainDecoder(MODEL, layout, mask, recipe)
    fast = decode(
        "independent", BACKBONE, layout, prompts, mask=mask, recipe=recipe, image_steps=3, action_steps=5
    )
    expected = [plain.independent(unpadded(row, layout), 3, 5) for row in prompts]
    assert contents(fast.regions, layout) == contents(expected, layout)


@each_layout
@pytest.mark.parametrize("mask", ["causal", "released", "hybrid"])
def test_cached_autoregression_gives_the_uncached_tokens(layout, mask):
    prompts, plain = toy_prompts(layout, [2, 6]), PlainDecoder(MODEL, layout, mask, "paper")
    fast = decode("ar", BACKBONE, layout, prompts, mask=mask, early_stop=False)
    assert fast.regions.tolist() == [plain.autoregressive(unpadded(row, layout)).tolist() for row in prompts]


@quick
@given(
    window=st.integers(2, 12),
    seed=st.integers(0, 999),
    layout=st.sampled_from(list(LAYOUTS)).map(LAYOUTS.get),
)
def test_jacobi_equals_autoregression_in_no_more_passes(window, seed, layout):
    prompts = toy_prompts(layout, [4, 0, 9], seed)
    one_by_one = decode("ar", BACKBONE, layout, prompts, mask="causal", early_stop=False)
    windowed = decode("jacobi", BACKBONE, layout, prompts, mask="causal", window=window)
    assert contents(windowed.regions, layout) == contents(one_by_one.regions, layout)
    assert (windowed.passes <= one_by_one.passes).all()


@quick
@diffusion_cases
def test_cached_equals_uncached(name, layout, seed, options):
    prompts = toy_prompts(layout, [3, 8], seed)
    cached, uncached = (
        decode(name, BACKBONE, layout, prompts, cache=mode, **options) for mode in ("exact", "off")
    )
    assert contents(cached.regions, layout) == contents(uncached.regions, layout)
    assert cached.flops <= uncached.flops


@quick
@diffusion_cases
def test_batched_diffusion_equals_single(name, layout, seed, options):
    prompts, wanted = toy_prompts(layout, [6, 0, 11, 2], seed), np.array([False, True, False, False])
    together = decode(name, BACKBONE, layout, prompts, wants_image=wanted, **options)
    for row, prompt in enumerate(prompts):
        single = unpadded(prompt, layout)[None]
        alone = decode(name, BACKBONE, layout, single, seeds=[row], wants_image=wanted[row], **options)
        read = content if wanted[row] else lambda region, layout: layout.read_action_codes(region)
        assert read(together.regions[row], layout) == read(alone.regions[0], layout)
        assert together.passes[row] == alone.passes[0]


@pytest.mark.parametrize("name", ["ar", "jacobi"])
def test_batched_causal_decoding_equals_single(name):
    prompts = toy_prompts(FRAMED, range(8))
    together = decode(name, BACKBONE, FRAMED, prompts, mask="causal", window=4)
    alone = [
        decode(name, BACKBONE, FRAMED, unpadded(row, FRAMED)[None], mask="causal", window=4)
        for row in prompts
    ]
    assert contents(together.regions, FRAMED) == [content(each.regions[0], FRAMED) for each in alone]
    assert together.passes.tolist() == [each.passes[0] for each in alone]
    assert len(set(together.passes)) > 1


@quick
@diffusion_cases
def test_early_stopping_never_changes_an_action_or_a_wanted_image(name, layout, seed, options):
    prompts = toy_prompts(layout, [1, 5, 3], seed)
    early = decode(name, BACKBONE, layout, prompts, wants_image=np.array([False, False, True]), **options)
    full = decode(name, BACKBONE, layout, prompts, early_stop=False, **options)
    assert list(map(layout.read_action_codes, early.regions)) == list(
        map(layout.read_action_codes, full.regions)
    )
    assert content(early.regions[2], layout) == content(full.regions[2], layout)


def test_early_stopping_saves_passes_unless_the_image_is_wanted():
    prompts, options = toy_prompts(FRAMED, [3, 3]), {"mask": "released", "recipe": "released", "steps": 30}
    decoded = decode("jd3p", BACKBONE, FRAMED, prompts, wants_image=np.array([False, True]), **options)
    assert decoded.passes[0] < 25
    assert decoded.passes[1] >= 25


@each_mask
def test_the_prefix_cache_is_exact_only_where_the_prompt_cannot_see_the_region(mask):
    prompts = toy_prompts(FRAMED, range(6))
    exact, prefix = (
        decode("jd3p", BACKBONE, FRAMED, prompts, mask=mask, recipe="released", steps=12, cache=mode)
        for mode in ("exact", "prefix")
    )
    if mask in ("released", "bidirectional"):
        assert (exact.regions != prefix.regions).any()
        assert prefix.flops < 0.7 * exact.flops
    else:
        assert (exact.regions == prefix.regions).all()
        assert prefix.flops == exact.flops


@each_mask
def test_action_tokens_reach_image_logits_only_under_masks_that_let_them(mask):
    prompt = toy_prompts(FRAMED, [4])[0]
    images = FRAMED.blank_region("released")[: FRAMED.target_length]
    rows = [np.concatenate([prompt, images, FRAMED.action_block(codes)]) for codes in ([0, 1, 2], [4] * 7)]
    ids, segments = torch.tensor(np.stack(rows)), torch.tensor(FRAMED.segments(len(prompt)))
    logits = MODEL(
        input_ids=ids, attention_mask=masks.visibility(mask, ids, segments, FRAMED.vocabulary)
    ).logits
    before_actions = logits[:, : -FRAMED.action_length]
    assert torch.equal(before_actions[0], before_actions[1]) == (mask in ("causal", "hybrid"))


def test_the_paper_recipe_gives_well_formed_images():
    prompts = toy_prompts(FRAMED, [2, 2, 2])
    for region in decode(
        "jd3p", BACKBONE, FRAMED, prompts, mask="hybrid", sampling="random", steps=5
    ).regions:
        codes = {name: grid[None] for name, grid in FRAMED.read_image_codes(region).items()}
        assert FRAMED.image_blocks(codes)[0].tolist() == region[: FRAMED.target_length].tolist()


def test_sampling_follows_the_seed():
    prompts = toy_prompts(FRAMED, [3]).repeat(3, axis=0)
    first, same, other = decode(
        "jd3p", BACKBONE, FRAMED, prompts, seeds=[7, 7, 8], mask="hybrid", sampling="random"
    ).regions
    assert (first == same).all()
    assert (first != other).any()


@pytest.mark.parametrize("temperature", [0.5, 1.0, 2.0])
def test_draws_follow_the_tempered_distribution(temperature):
    count, logits = 40_000, torch.linspace(-1, 1, 192).roll(50)
    logits[150:] = -torch.inf
    sampler = RandomSampler([np.random.default_rng(0)], 1, count, temperature, torch.device("cpu"))
    rows = logits.expand(1, count, -1)
    seen = np.bincount(sampler.draw(rows, rows.softmax(-1), torch.arange(count)[None], 1)[0])
    expected = (logits[:150].double() / temperature).softmax(0).numpy() * count
    assert chisquare(seen, expected).pvalue > 0.001
    assert sampler.gumbel(1).mean() == pytest.approx(np.euler_gamma, abs=0.03)


@pytest.mark.parametrize("name", ["jd3p", "ar"])
def test_weights_that_hold_nan_are_an_error_and_not_tokens(name):
    model = toy_model()
    model.model.layers[0].mlp.up_proj.weight.data[0, 0] = torch.nan
    with pytest.raises(FloatingPointError):
        decode(name, model, FRAMED, toy_prompts(FRAMED, [2]), mask="causal", sampling="random")
