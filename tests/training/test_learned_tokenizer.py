import numpy as np
import pytest
import torch

from tests.training.small import train, trainer
from udvla_bench import Observation, UsageError, load_policy, load_suite, open_demonstrations
from udvla_policies.udvla.checkpoint import open_checkpoint
from udvla_policies.udvla.layout import TokenLayout
from udvla_policies.udvla.training.augmentation import augment
from udvla_policies.udvla.training.recipe import Augmentation

LEARNED = {
    "steps": 40,
    "images": {"cameras": {"wrist": (32, 32)}},
    "encoder": {"tokens": 3, "steps": 100, "batch": 16},
    "augmentation": {"shift": {"wrist": 1}, "colour": 0.1, "copies": 1},
    "loss": {"softmax": "slot"},
    "hardware": {"bf16": True},
}


@pytest.fixture(scope="module")
def trained(data, tmp_path_factory):
    out = tmp_path_factory.mktemp("learned") / "out"
    train(data, out, **LEARNED)
    return out


def test_each_token_has_codes_of_its_own_that_tell_frames_apart(data, trained):
    vision = open_checkpoint(str(trained), "tabletop").load_tokenizers().vision
    frames = np.concatenate([trajectory.images["wrist"] for trajectory in open_demonstrations(data).read()])
    codes = vision.encode(frames[::5], "wrist")[:, 0]
    assert (codes // vision.codes_per_slot == [0, 1, 2]).all()
    assert len(np.unique(codes, axis=0)) > len(codes) / 4
    assert vision.decode(codes[:2], "wrist").shape == (2, 32, 32, 3)


def test_the_image_loss_starts_at_a_uniform_choice_within_the_slot_and_falls(trained):
    losses = np.loadtxt(trained / "loss.csv", delimiter=",", skiprows=1)[:, 1:]
    assert losses[0, 0] == pytest.approx(np.log(216), abs=0.01)
    assert (losses[-5:].mean(axis=0) < 0.9 * losses[0]).all()


@pytest.mark.parametrize("name", ["udvla", "udvla-independent", "udvla-ar", "udvla-jacobi"])
def test_every_decoder_keeps_each_image_slot_to_its_own_codes(trained, name, monkeypatch):
    regions, read = [], TokenLayout.read_image_codes
    monkeypatch.setattr(
        TokenLayout, "read_image_codes", lambda *args: regions.append(read(*args)) or regions[-1]
    )
    policy = load_policy(name, load_suite("tabletop").protocol, checkpoint=str(trained))
    frame = np.random.default_rng(0).integers(256, size=(32, 32, 3), dtype=np.uint8)
    policy.act([Observation({"wrist": frame}, "open the drawer", np.zeros(5), wants_prediction=True)])
    assert (regions[0]["wrist"] // 216).tolist() == [[0, 1, 2]]


def test_augmentation_moves_a_frame_within_its_limit_and_changes_colours_only_if_asked():
    frames, random = np.zeros((200, 9, 9, 3), np.uint8), np.random.default_rng(0)
    frames[:, 4, 4] = 255
    shifted = augment(frames, "main", Augmentation(shift={"main": 2}), random)
    assert {tuple(place) for place in shifted[..., 0].nonzero()[:, 1:].tolist()} == {
        (row, column) for row in range(2, 7) for column in range(2, 7)
    }
    assert torch.equal(augment(frames, "wrist", Augmentation(), random), torch.tensor(frames) / 255)
    grey = augment(np.full_like(frames, 128), "main", Augmentation(colour=0.2), random)
    assert grey[:, 0, 0].std(dim=0).min() > 0.05


def test_a_shift_of_an_unknown_camera_is_refused(data, tmp_path):
    with pytest.raises(UsageError, match="Did you mean 'wrist'"):
        trainer(data, tmp_path / "out", augmentation={"shift": {"wirst": 1}}).run()
