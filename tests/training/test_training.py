import shutil

import numpy as np
import pytest
import torch

from tests.golden import GOLDEN_DIR
from tests.training.small import largest_difference, train, trainer, weights
from udvla_bench import Trajectory, UsageError, evaluate, load_suite, open_demonstrations
from udvla_bench.toolkit import Demonstrations
from udvla_policies.udvla.checkpoint import open_checkpoint
from udvla_policies.udvla.metadata import read_metadata
from udvla_policies.udvla.training import corpus, job
from udvla_policies.udvla.training.model import build_model, plain_weights
from udvla_policies.udvla.training.optimizers import rate_share
from udvla_policies.udvla.training.recipe import Optimizer
from udvla_policies.udvla.weights import empty_llama

FROM_START = {"model": None, "images": None}


@pytest.fixture(scope="module")
def trained(data, tmp_path_factory):
    out = tmp_path_factory.mktemp("checkpoints") / "base"
    train(data, out)
    return out


def test_the_losses_fall_and_are_plotted(data, tmp_path):
    train(data, tmp_path / "out", steps=60)
    losses = np.loadtxt(tmp_path / "out/loss.csv", delimiter=",", skiprows=1)[:, 1:]
    assert (losses[-10:].mean(axis=0) < 0.75 * losses[0]).all()
    assert (tmp_path / "out/loss.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("policy", "changes"),
    [
        ("udvla", {"mask": "released", "visual_target": "current", "actions": {"tokenizer": "fast"}}),
        ("udvla-ar", {"mask": "causal", "objective": "next_token", "visual_target": "none"}),
    ],
)
def test_a_checkpoint_alone_is_enough_to_run(data, tmp_path, policy, changes):
    train(data, tmp_path / "training/out", **changes)
    moved = shutil.move(tmp_path / "training/out", tmp_path / "moved")
    shutil.rmtree(tmp_path / "training")
    run = evaluate(
        "tabletop", policy, checkpoint=str(moved), episodes=1, out=tmp_path / "run", progress=False
    )
    assert run.header.policy.training_split == "tabletop expert"
    assert run.header.policy.settings["mask"] == changes["mask"]


def test_saved_weights_are_a_stock_llama_with_the_trained_logits(data, trained):
    checkpoint = open_checkpoint(str(trained), "tabletop")
    encoding = corpus.Encoding(checkpoint.metadata, checkpoint.load_tokenizers())
    llama = build_model(trainer(data, trained).recipe, encoding, seed=0)
    for parameter in llama.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    stock = empty_llama(llama.config)
    stock.load_state_dict(plain_weights(llama, "float32", keep=True), assign=True)
    ids = torch.arange(llama.config.vocab_size)[None]
    torch.testing.assert_close(stock(ids).logits, llama(ids).logits)


def test_micro_batches_and_gradient_checkpointing_change_nothing(data, trained, tmp_path):
    other = train(data, tmp_path / "out", hardware={"micro_batch": 3, "gradient_checkpointing": True})
    assert largest_difference(other, weights(trained)) < 1e-4


def test_only_the_same_recipe_data_and_seed_are_current(data, trained):
    assert trainer(data, trained, hardware={"save_every": 1}).is_current()
    assert not trainer(data, trained, seed=1).is_current()
    assert not trainer(data, trained, mask="causal").is_current()
    assert not trainer(data, trained, actions={"scale": 8}).is_current()


def test_variants_share_tokens_and_seeds_differ(data, trained, monkeypatch):
    monkeypatch.delattr(corpus, "_write_part")
    monkeypatch.delattr(corpus, "fit_encoding")
    assert largest_difference(train(data, trained.with_name("other"), seed=1), weights(trained)) > 0.1


def test_stage_two_goes_on_from_stage_one(data, tmp_path):
    first = train(data, tmp_path / "first", stage=1)
    assert read_metadata(tmp_path / "first").caveats
    start = {"checkpoint": str(tmp_path / "first")}
    second = train(data, tmp_path / "second", **FROM_START, start=start, optimizer={"rate": 1e-4})
    assert 0 < largest_difference(first, second) < 1e-3
    metadata = read_metadata(tmp_path / "second")
    assert (metadata.mask, metadata.objective, metadata.caveats) == ("hybrid", "diffusion", ())
    train(data, tmp_path / "first", stage=1, seed=1)
    assert not trainer(
        data, tmp_path / "second", **FROM_START, start=start, optimizer={"rate": 1e-4}
    ).is_current()


class TinyCalvin(Demonstrations):
    protocol = load_suite("calvin").protocol
    cameras = protocol.cameras
    split, fingerprint = "D->D", "tiny"

    def __len__(self):
        return 1

    def _read(self, numbers, cameras):
        random = np.random.default_rng(0)
        actions = random.uniform(-0.3, 0.3, (10, 7)).astype(np.float32)
        images = {
            name: random.integers(256, size=(2, *self.cameras[name], 3), dtype=np.uint8) for name in cameras
        }
        yield Trajectory(
            "open", "open the drawer", actions, np.ones(10, bool), np.array([0, 10]), images, None
        )


@pytest.mark.golden
def test_weights_in_the_released_layout_train_and_save(tmp_path):
    golden = GOLDEN_DIR / "udvla"
    start = {name: str(golden / name) for name in ("checkpoint", "text_tokenizer", "vision_tokenizer")}
    actions = {"tokenizer": "fast", "horizon": 10, "scale": 50}
    changes = {"start": start, "actions": actions, "mask": "released", "steps": 1, "batch": 1}
    recipe = trainer(tmp_path, tmp_path / "out", **FROM_START, **changes, optimizer={"dropout": 0.1}).recipe
    job.Job(
        recipe, TinyCalvin(), 0, "id", tmp_path / "out", tmp_path / "tokens", tmp_path / "out/resume/id"
    ).run()
    saved = open_checkpoint(str(tmp_path / "out"), "calvin")
    assert saved.metadata.training_split == "D->D"
    assert saved.load_tokenizers().vision.size == 32768
    assert weights(tmp_path / "out")["lm_head.weight"].shape == (184622, 32)


def test_windows_are_drawn_evenly_in_proportion_to_their_emphasis(data, trained):
    (folder,) = trained.parent.glob(".tokens/*")
    recipe = trainer(data, trained).recipe
    encoding = corpus.prepare_encoding(recipe, open_demonstrations(data), folder, shown=False)
    rows = np.concatenate([np.load(path) for path in folder.glob("*.npy")])
    shares = 1 + 5 * abs(rows["motion"][:, 0])
    drawn = corpus.Corpus(list(folder.glob("*.npy")), (5,), encoding).draw(0, 2000, phase=0.3)["action"]
    expected = np.average(abs(rows["action"][:, 1] - np.median(rows["action"][:, 1])), weights=shares)
    assert abs(drawn[:, 1] - np.median(rows["action"][:, 1])).mean() == pytest.approx(expected, rel=0.02)


def test_damaged_tokens_are_named(data, tmp_path):
    train(data, tmp_path / "first", steps=1)
    (part,) = tmp_path.glob(".tokens/*/*.npy")
    part.write_bytes(part.read_bytes()[:1000])
    with pytest.raises(UsageError, match=part.name):
        train(data, tmp_path / "second")


def test_the_authors_schedule_warms_up_and_ends_on_its_floor():
    settings = Optimizer(final_share=5e-6 / 8e-5)
    rates = [8e-5 * rate_share(step, 24000, settings) for step in (0, 49, 12025, 23999)]
    assert rates == pytest.approx([8e-5 / 50, 8e-5, 4.25e-5, 5e-6], rel=1e-4)
