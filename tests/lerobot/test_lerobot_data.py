import numpy as np
import pytest

from tests.harness.support import cli
from udvla_bench import Collection, UsageError, collect, evaluate, open_demonstrations
from udvla_policies.lerobot.writing import export_dataset


def demonstrations(folder, **settings):
    return collect(Collection(suite="tabletop", episodes=2, cameras=["wrist"], **settings), folder, workers=1)


def test_demonstrations_come_back_as_they_were_and_train(tmp_path):
    data = demonstrations(tmp_path / "data", noise=0)
    assert cli("export", "data", "--out", "exported", "--no-videos", cwd=tmp_path).returncode == 0
    back = open_demonstrations(tmp_path / "exported")
    assert (len(back), back.split, back.cameras) == (len(data), data.split, data.cameras)
    for before, after in zip(data.read(), back.read(), strict=True):
        assert before.instruction == after.instruction
        np.testing.assert_array_equal(before.actions[:-1], after.actions)
        np.testing.assert_array_equal(before.images["wrist"][:-1], after.images["wrist"])
    (tmp_path / "recipe.toml").write_text("steps = 2\nimages = { codes = 4 }\nactions = { horizon = 2 }")
    for words in (
        ["train", "recipe.toml", "--out", "model"],
        ["speed", "--suite", "tabletop", "--policy", "udvla", "--checkpoint", "model", "--calls", "2"],
    ):
        done = cli(*words, "--data", "exported", cwd=tmp_path)
        assert done.returncode == 0, done.stderr
    (tmp_path / "exported/meta/udvla.json").unlink()
    with pytest.raises(UsageError, match="which benchmark"):
        open_demonstrations(tmp_path / "exported")


def test_a_runs_rollouts_open_in_lerobot_and_are_marked_as_evaluated_starts(tmp_path):
    from lerobot.datasets import LeRobotDataset

    run = evaluate("tabletop", "expert", episodes=1, out=tmp_path / "run")
    assert export_dataset(run.folder, tmp_path / "out") == 5
    dataset = LeRobotDataset("any/name", tmp_path / "out", video_backend="pyav")
    np.testing.assert_array_equal(np.stack(dataset.hf_dataset["action"]), run.rollout(run.records[0]).actions)
    back = open_demonstrations(tmp_path / "out")
    theirs = dataset[run.records[0].subtask_steps[0] + 1]["observation.images.image"].permute(1, 2, 0) * 255
    np.testing.assert_allclose(list(back.read())[1].images["main"][1], theirs, atol=0.01)
    assert back.split == "evaluated episodes of tabletop"
    with pytest.raises(UsageError, match="not empty"):
        export_dataset(run.folder, tmp_path / "out")


def test_noise_is_never_exported_as_a_label_and_a_refusal_leaves_nothing(tmp_path):
    data = demonstrations(tmp_path / "noisy", noise=0.1)
    assert export_dataset(tmp_path / "noisy", tmp_path / "out", videos=False) > len(data)
    labels = {row.tobytes() for each in data.read(()) for row in each.actions[each.labelled]}
    assert {
        row.tobytes() for each in open_demonstrations(tmp_path / "out").read(()) for row in each.actions
    } <= labels
    demonstrations(tmp_path / "sparse", frame_stride=2)
    with pytest.raises(UsageError, match="--frame-stride"):
        export_dataset(tmp_path / "sparse", tmp_path / "refused")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["noisy", "out", "sparse"]
