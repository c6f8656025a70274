"""`refresh` and `threshold`, and the passes that the hybrid mask makes needless."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.udvla.test_decoders import (
    BACKBONE,
    FRAMED,
    LAYOUTS,
    MODEL,
    contents,
    each_mask,
    each_recipe,
    quick,
)
from tests.udvla.test_policy import load
from tests.udvla.toy import MASKS, decode, toy_model, toy_prompts, unpadded
from udvla_policies.udvla.decoding.denoising import DenoisingStage
from udvla_policies.udvla.inference.backbone import Backbone, KVCache

PROMPTS = toy_prompts(FRAMED, [0, 7, 3])


@each_mask
@each_recipe
def test_refresh_1_gives_the_lossless_tokens_and_more_saves_work(mask, recipe):
    options = {"mask": mask, "recipe": recipe, "steps": 12, "sampling": "random"}
    lossless, one, four = (
        decode("jd3p", BACKBONE, FRAMED, PROMPTS, refresh=n, **options) for n in (None, 1, 4)
    )
    assert np.array_equal(one.regions, lossless.regions) and four.flops < lossless.flops
    assert FRAMED.vocabulary.mask not in four.regions[:, : FRAMED.target_length]


@each_mask
def test_a_pass_over_the_actions_alone_equals_a_full_one_while_nothing_has_changed(mask, monkeypatch):
    states, run = [], KVCache.run

    def twice(cache, ids, visible_until, slots):
        full, cached = run(cache, ids, visible_until, slots), cache.cached
        cache.cached = ids.shape[1] - FRAMED.action_length
        count = FRAMED.action_length - 1
        states.append((full[:, -count:], run(cache, ids, visible_until, slots[:, -count:])))
        cache.cached = cached
        return full

    monkeypatch.setattr(KVCache, "run", twice)
    decode("jd3p", BACKBONE, FRAMED, PROMPTS, mask=mask, steps=1)
    torch.testing.assert_close(*states[0], atol=1e-4, rtol=0)


def test_a_threshold_saves_passes_and_one_that_nothing_reaches_changes_nothing():
    options = {"mask": "released", "recipe": "released", "steps": 20}
    lossless, high, low = (
        decode("jd3p", BACKBONE, FRAMED, PROMPTS, threshold=t, **options) for t in (None, 1, 1e-6)
    )
    assert np.array_equal(high.regions, lossless.regions)
    assert low.passes.max() == 1 < lossless.passes.min()


cheaper_cases = given(
    layout=st.sampled_from(list(LAYOUTS)).map(LAYOUTS.get),
    options=st.fixed_dictionaries(
        {
            "mask": st.sampled_from(MASKS),
            "recipe": st.sampled_from(["released", "paper"]),
            "sampling": st.sampled_from(["random", "greedy"]),
            "steps": st.integers(2, 24),
            "refresh": st.integers(1, 6),
            "threshold": st.sampled_from([None, 0.1, 0.5]),
        }
    ),
)


@quick
@cheaper_cases
def test_a_batch_gives_each_rows_own_tokens(layout, options):
    prompts = toy_prompts(layout, [6, 0, 11])
    together = decode(
        "jd3p", BACKBONE, layout, prompts, wants_image=np.array([False, True, False]), **options
    )
    for row, prompt in enumerate(prompts):
        alone = decode("jd3p", BACKBONE, layout, unpadded(prompt, layout)[None], seeds=[row], **options)
        assert layout.read_action_codes(together.regions[row]) == layout.read_action_codes(alone.regions[0])


@pytest.mark.filterwarnings("ignore:flex_attention called without")
@each_mask
def test_the_compiled_path_gives_the_same_tokens(mask):
    prompts, options = (
        toy_prompts(FRAMED, [9, 0], text_multiple=32),
        {"steps": 9, "refresh": 3, "threshold": 0.4},
    )
    plain = decode("jd3p", BACKBONE, FRAMED, prompts, mask=mask, **options)
    with torch.compiler.set_stance("force_eager"):
        compiled = decode("jd3p", Backbone(toy_model(), compiled=True), FRAMED, prompts, mask=mask, **options)
    assert contents(compiled.regions, FRAMED) == contents(plain.regions, FRAMED)


@pytest.mark.parametrize("sampling", ["greedy", "random"])
def test_under_the_hybrid_mask_unchanged_images_are_not_computed_again(sampling, monkeypatch):
    options = {"mask": "hybrid", "recipe": "released", "steps": 24, "sampling": sampling}
    saving = decode("jd3p", MODEL, FRAMED, PROMPTS[:1], **options)
    monkeypatch.setattr(DenoisingStage, "_are_images_unchanged", lambda *_: False)
    every_time = decode("jd3p", MODEL, FRAMED, PROMPTS[:1], **options)
    assert np.array_equal(saving.regions, every_time.regions) and saving.flops < 0.9 * every_time.flops


def test_both_are_off_by_default_and_marked_when_on(saved_checkpoint):
    def approximations(**options):
        return [
            caveat for caveat in load(saved_checkpoint, **options).info.caveats if "approximate" in caveat
        ]

    assert approximations() == approximations(refresh=1) == []
    assert approximations(refresh=8, threshold=0.9) == [
        "approximate: refresh=8",
        "approximate: threshold=0.9",
    ]
