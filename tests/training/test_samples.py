import numpy as np
import pytest
import torch

from tests.golden import GOLDEN_DIR, golden_cases
from udvla_bench import Trajectory
from udvla_policies.udvla.layout import TokenLayout
from udvla_policies.udvla.metadata import Camera
from udvla_policies.udvla.released import released_description
from udvla_policies.udvla.tokenization.emu3_text import Emu3TextTokenizer
from udvla_policies.udvla.tokenization.fast import FastTokenizer
from udvla_policies.udvla.training.objective import Objective
from udvla_policies.udvla.training.recipe import Loss, Recipe
from udvla_policies.udvla.training.samples import NO_LABEL, BatchMaker
from udvla_policies.udvla.training.windows import cut_windows
from udvla_policies.udvla.weights import load_llama

RELEASED = released_description("calvin")
IDS = RELEASED.vocabulary
MARKERS = [IDS.boi, IDS.eoi, IDS.boa]


def make_batch(count, text, codes, action_codes, **recipe):
    """`codes` holds each camera's current and future grid."""
    cameras = {name: Camera(size=(8, 8), grid=grids.shape[1:]) for name, grids in codes.items()}
    target = recipe.get("visual_target", "future")
    metadata = RELEASED.model_copy(update={"cameras": cameras, "visual_target": target})
    layout = TokenLayout(metadata)
    current, future = layout.image_blocks(codes)
    blocks = {"text": [IDS.bos, *text], "current": current, "future": future}
    blocks["action"] = layout.action_block(action_codes)
    windows = {name: np.tile(block, (count, 1)) for name, block in blocks.items()}
    return BatchMaker(Recipe(steps=1, **recipe), metadata).make(windows, np.random.default_rng(0))


def small_batch(**recipe):
    return make_batch(2000, [5, 6], {"main": np.arange(18).reshape(2, 3, 3)}, range(20), **recipe)


def restored(ids, labels):
    return np.where(labels == NO_LABEL, ids, labels)


@pytest.mark.golden
@pytest.mark.parametrize("recipe", ["fixbe_true", "fixbe_false"])
@pytest.mark.parametrize("path", golden_cases("udvla/train*.npz"))
def test_the_loss_is_the_authors(path, recipe):
    case = np.load(path)
    ids, labels = (torch.tensor(case[f"{recipe}_{name}"]).long() for name in ("input_ids", "labels"))
    objective = Objective(load_llama(GOLDEN_DIR / "udvla/checkpoint"), RELEASED, Loss())
    with torch.no_grad():
        loss = objective.mean(objective(ids, labels, torch.zeros_like(ids)), objective.count(labels))
    assert loss.item() == pytest.approx(case[f"{recipe}_loss"], abs=2e-4)


@pytest.mark.golden
@pytest.mark.parametrize("recipe", ["fixbe_true", "fixbe_false"])
@pytest.mark.parametrize("path", golden_cases("udvla/train*.npz"))
def test_samples_are_laid_out_and_hidden_as_the_authors_do(path, recipe):
    case = np.load(path)
    text = Emu3TextTokenizer.load(GOLDEN_DIR / "udvla/text_tokenizer").encode(str(case["instruction"]))
    actions = FastTokenizer.load(GOLDEN_DIR / "udvla/fast/fast_calvin_abcd_a10_s50").encode(case["actions"])
    codes = {"main": case["codes_main"], "wrist": case["codes_wrist"]}
    ours = make_batch(200, text, codes, actions, masking={"hide_markers": recipe == "fixbe_false"})
    length = ours.ids.shape[1]
    ids, labels = case[f"{recipe}_input_ids"], case[f"{recipe}_labels"]
    assert (ids[:, length:] == IDS.pad).all()
    assert (restored(ids, labels)[:, None, :length] == restored(ours.ids, ours.labels)).all()
    assert (ours.labels != NO_LABEL).any(axis=0)[(labels[:, :length] != NO_LABEL).any(axis=0)].all()


@pytest.mark.parametrize("hide_markers", [False, True])
def test_diffusion_labels_exactly_what_it_hides(hide_markers):
    ids, labels, segments = small_batch(masking={"hide_markers": hide_markers})
    clean, labelled = restored(ids, labels), labels != NO_LABEL
    assert (labelled == (ids != clean)).all()
    assert (ids[labelled] == IDS.mask).all()
    assert not labelled[:, segments < 2].any()
    assert np.isin(labels, MARKERS).any() == hide_markers
    assert IDS.eoa in labels


def test_each_block_has_its_own_cosine_share_with_a_floor():
    _, labels, segments = small_batch(masking={"hide_markers": True})
    image = (labels != NO_LABEL)[:, segments == 2].mean(axis=1)
    action = (labels != NO_LABEL)[:, segments == 3].sum(axis=1) / 22
    for shares in (image, action):
        assert shares.mean() == pytest.approx(0.64, abs=0.02)
        assert shares.min() == pytest.approx(0.1, abs=0.02)
    assert abs(np.corrcoef(image, action)[0, 1]) < 0.1


def test_next_token_training_labels_everything_and_shows_some_images_of_other_samples():
    metadata = RELEASED.model_copy(update={"cameras": {"main": Camera(size=(8, 8), grid=(1, 1))}})
    layout, numbers = TokenLayout(metadata), np.arange(1000)
    images = layout.image_blocks({"main": numbers})
    actions = np.stack([layout.action_block([number]) for number in numbers])
    windows = {"text": np.full((1000, 1), IDS.bos), "current": images, "future": images, "action": actions}
    recipe = Recipe(steps=1, mask="causal", objective="next_token", masking={"hide_all": 0.7})
    ids, labels, segments = BatchMaker(recipe, metadata).make(windows, np.random.default_rng(0))
    clean = np.concatenate(list(windows.values()), axis=1)
    assert (restored(ids, labels) == clean).all()
    assert ((labels != NO_LABEL).sum(axis=1) == 8 + 2).all()
    assert (ids == clean)[:, segments != 2].all()
    assert (ids != clean).any(axis=1).mean() == pytest.approx(0.7, abs=0.05)


def test_the_visual_target_switch_and_stage_one_choose_the_blocks():
    def codes_by_segment(**recipe):
        ids, labels, segments = small_batch(**recipe)
        clean = restored(ids, labels)[0] - IDS.image.first
        return {segment: clean[(segments == segment) & (clean >= 0)].tolist() for segment in set(segments)}

    current, future = list(range(9)), list(range(9, 18))
    assert codes_by_segment() == {0: [], 1: current, 2: future, 3: []}
    assert codes_by_segment(visual_target="current") == {0: [], 1: current, 2: current, 3: []}
    assert codes_by_segment(visual_target="none") == {0: [], 1: current, 3: []}
    assert codes_by_segment(stage=1) == {0: [], 1: current, 2: future}


def test_windows_skip_noise_and_missing_frames_and_repeat_the_last_action():
    labelled = np.array([1, 1, 1, 0, 1, 1, 1, 1, 1], bool)
    steps = np.array([0, 1, 2, 4, 6, 8, 9])
    trajectory = Trajectory("", "", np.arange(9.0)[:, None], labelled, steps, {}, np.zeros((7, 1)))
    windows = cut_windows(trajectory, horizon=2)
    assert steps[windows.current].tolist() == [0, 4, 6, 8]
    assert steps[windows.future].tolist() == [2, 6, 8, 9]
    assert windows.chunks[..., 0].tolist() == [[0, 1], [4, 5], [6, 7], [8, 8]]
