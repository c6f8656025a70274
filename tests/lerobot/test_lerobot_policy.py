import json
import shutil
import sys

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from benchmarks.lerobot_peer import lerobot_eval, save_checkpoint
from tests.libero.support import needs_libero
from udvla_bench import Observation, PolicyWrapper, UsageError, evaluate, load_policy, load_run
from udvla_bench.data.trials.importing import import_trials
from udvla_bench.testing import check_policy

WATCHED_LEROBOT_EVAL = """
import numpy as np
from lerobot.scripts import lerobot_eval as program

seen, make_processors = [], program.make_pre_post_processors

class Watched:
    def __init__(self, pipeline, note):
        self.pipeline, self.note = pipeline, note
    def __getattr__(self, name):
        return getattr(self.pipeline, name)
    def __call__(self, data):
        self.note(data, result := self.pipeline(data))
        return result

def note_frames(batch, _):
    seen.append([batch[f"observation.images.{name}"][0].numpy().copy() for name in ("image", "image2")])

def watched(*arguments, **keywords):
    before, after = make_processors(*arguments, **keywords)
    return Watched(before, note_frames), Watched(after, lambda _, action: seen[-1].append(action[0].numpy()))

program.make_pre_post_processors = watched
program.main()
np.savez("seen.npz", **dict(zip(("main", "wrist", "actions"), map(np.array, zip(*seen)))))
"""


@pytest.fixture(scope="module")
def act(tmp_path_factory):
    return save_checkpoint(tmp_path_factory.mktemp("act"), "act", ["wrist"], 32, 5)


def loaded(checkpoint, suite="tabletop", **options):
    return load_policy("lerobot", suite, options=options, checkpoint=str(checkpoint))


def observation(seed=0, step=0, rollout=0):
    frame = np.random.default_rng(step).integers(256, size=(32, 32, 3), dtype=np.uint8)
    return Observation({"wrist": frame}, "open the drawer", np.zeros(5), step, seed, rollout=rollout)


@needs_libero
def test_frames_and_actions_equal_lerobot_evals_and_its_results_import(tmp_path):
    checkpoint, steps = save_checkpoint(tmp_path / "act", "act", ("image", "image2"), 128, 8), 40
    lerobot_eval(
        checkpoint,
        tmp_path,
        size=128,
        episodes=2,
        steps=steps,
        program=[sys.executable, "-c", WATCHED_LEROBOT_EVAL],
    )
    theirs, frames = np.load(tmp_path / "seen.npz"), []

    class Watching(PolicyWrapper):
        def observation(self, observation):
            frames.append(observation.images)
            return observation

    options = {"image_size": 128, "step_limits": steps}
    selection = {"tasks": [0], "episodes": 2, "workers": 1, "out": tmp_path / "ours"}
    run = evaluate(
        "libero_object",
        "lerobot",
        checkpoint=str(checkpoint),
        policy_wrappers=[Watching],
        suite_options=options,
        **selection,
    )
    actions = np.concatenate([run.rollout(record).actions for record in run.records])
    np.testing.assert_array_equal(actions, theirs["actions"])
    assert len(frames) == 2 * steps // 10 and actions.std() > 0.05
    for camera in ("main", "wrist"):
        ours = np.array([each[camera] for each in frames]).transpose(0, 3, 1, 2).astype(np.float32) / 255
        np.testing.assert_array_equal(ours, theirs[camera][::10])
    (folder,) = import_trials(tmp_path / "out/eval_info.json", tmp_path / "imported", suite="libero_object")
    assert [(r.key, r.score) for r in load_run(folder).records] == [(r.key, r.score) for r in run.records]


def test_act_keeps_the_contract_and_asks_only_for_its_cameras(act):
    check_policy("lerobot", "tabletop", checkpoint=str(act))
    assert loaded(act).needs.cameras == ("wrist",)


def test_smolvla_runs_and_each_row_of_a_batch_has_its_own_noise(tmp_path):
    policy = loaded(save_checkpoint(tmp_path / "smolvla", "smolvla", ["wrist"], 32, 5))
    first, second = (chunk.actions for chunk in policy.act([observation(seed=1), observation(seed=2)]))
    assert first.shape == (5, 7) and not np.allclose(first, second, atol=0.05)
    np.testing.assert_allclose(policy.act([observation(seed=2)])[0].actions, second, atol=0.02)
    assert evaluate(
        "tabletop", "lerobot", checkpoint=str(tmp_path / "smolvla"), episodes=1, out=tmp_path / "run"
    ).complete


def test_a_policy_with_history_plays_step_by_step_and_forgets_between_episodes(tmp_path):
    folder = save_checkpoint(
        tmp_path, "act", ["wrist"], 32, 5, temporal_ensemble_coeff=0.01, n_action_steps=1
    )
    policy = loaded(folder)
    calls = [observation(), observation(step=1), observation(step=1, rollout=1), observation(rollout=2)]
    first, later, fresh, again = (policy.act([each])[0].actions for each in calls)
    assert not policy.can_interleave and first.shape == (1, 7)
    assert np.array_equal(first, again) and not np.array_equal(later, fresh)


def test_missing_weights_are_refused_and_the_normalisation_is_fingerprinted(act, tmp_path):
    copy = shutil.copytree(act, tmp_path / "pretrained_model")
    assert loaded(tmp_path).info.fingerprint == loaded(act).info.fingerprint
    path = next(copy.glob("policy_postprocessor*.safetensors"))
    save_file({name: 2 * values for name, values in load_file(path).items()}, path)
    assert loaded(copy).info.fingerprint != loaded(act).info.fingerprint
    weights = load_file(copy / "model.safetensors")
    save_file(
        {name: each for name, each in weights.items() if "action_head" not in name},
        copy / "model.safetensors",
    )
    with pytest.raises(UsageError, match="action_head"):
        loaded(copy)


def test_a_checkpoint_cannot_bring_code(act, tmp_path):
    copy = shutil.copytree(act, tmp_path / "copy")
    config, steps = (
        json.loads((copy / f"{name}.json").read_text()) for name in ("config", "policy_preprocessor")
    )
    steps["steps"].append({"class": "collections.OrderedDict", "config": {}})
    (copy / "config.json").write_text(json.dumps(config | {"trust_remote_code": True}))
    (copy / "policy_preprocessor.json").write_text(json.dumps(steps))
    with pytest.raises(UsageError, match="trust_remote_code"):
        loaded(copy)


def test_a_checkpoint_that_does_not_fit_is_named(act, tmp_path):
    with pytest.raises(UsageError, match=r"state has 5 values, and calvin's has 15"):
        loaded(act, "calvin")
    unclear = save_checkpoint(tmp_path, "act", ["camera1", "camera2"], 32, 5)
    with pytest.raises(UsageError, match="main_key"):
        loaded(unclear)
    keys = {"main_key": "observation.images.camera2", "wrist_key": "observation.images.camera1"}
    assert loaded(unclear, **keys).needs.cameras == ("main", "wrist")
