import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from udvla_bench import Collection, UsageError, collect, load_suite, open_demonstrations
from udvla_bench.core.rollout import make_episode
from udvla_bench.data.demonstrations.stored import DEMONSTRATIONS_FOLDER
from udvla_bench.toolkit import ProcessError

WALK = f"{Path(__file__).with_name('toy.py')}:Walk"


def walk(**changes):
    return Collection(**{"suite": WALK, "episodes": 5, "noise": 0.3, **changes})


def dates(folder):
    return {path.name: path.stat().st_mtime_ns for path in (folder / "episodes").iterdir()}


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    return collect(walk(), tmp_path_factory.mktemp("walk"), workers=2)


@pytest.fixture
def folder(reference, tmp_path):
    return Path(shutil.copytree(reference.folder, tmp_path / "copy"))


def test_frames_states_and_actions_line_up(reference):
    trajectories = list(reference.read())
    assert [t.instruction for t in trajectories] == ["walk «0»", "walk «1»"] * 5
    for t in trajectories:
        assert t.frame_steps.tolist() == list(range(len(t.actions) + 1))
        np.testing.assert_allclose(np.diff(t.states[:, 0]), t.actions[:, 0], atol=1e-12)
        assert t.images["main"].shape == (len(t.states), 4, 6, 3)
        assert t.images["wrist"][:, 0, 0, 0].tolist() == t.states[:, 1].tolist()
        assert t.states[:, 2].all(), "not a training start"
    assert len({t.states[0, 0] for t in trajectories}) == 10


def test_noise_is_never_a_label_and_spares_the_gripper(reference):
    actions = np.concatenate([t.actions for t in reference.read(())])
    labelled = np.concatenate([t.labelled for t in reference.read(())])
    assert 0.2 < 1 - labelled.mean() < 0.55
    assert (actions[labelled, 0] == 0.5).all()
    assert (actions[~labelled, 0] != 0.5).all()
    assert (actions[:, 1] == 1).all()


def test_worker_count_and_location_change_nothing(reference, tmp_path):
    assert collect(walk(), tmp_path).fingerprint == reference.fingerprint
    assert collect(walk(first_episode=5), tmp_path).fingerprint != reference.fingerprint


def test_a_stride_keeps_the_frames_that_windows_of_labels_need(reference, tmp_path):
    sparse = collect(walk(frame_stride=3, cameras="wrist"), tmp_path)
    assert sparse.cameras == {"wrist": (2, 2)}
    for few, full in zip(sparse.read(), reference.read(), strict=True):
        expected = {len(full.actions)}
        for run in re.finditer("1+", "".join(str(int(flag)) for flag in full.labelled)):
            expected |= {*range(run.start(), run.end(), 3), run.end()}
        assert few.frame_steps.tolist() == sorted(expected)
        np.testing.assert_array_equal(few.actions, full.actions)
        np.testing.assert_array_equal(few.images["wrist"], full.images["wrist"][few.frame_steps])


def test_overrun_adds_expert_steps_after_the_success(tmp_path):
    data = collect(walk(noise=0, overrun=4, episodes=1), tmp_path)
    assert [t.labelled.tolist() for t in data.read()] == [[True] * 14] * 2


def test_failed_subtasks_are_left_out(tmp_path):
    data = collect(walk(episodes=20, suite_options={"limit": 10}), tmp_path / "some")
    assert 0 < len(data) < 40
    assert all(t.states[-1, 0] - t.states[0, 0] > 4.999 for t in data.read())
    with pytest.raises(UsageError, match="solved no subtask"):
        collect(walk(noise=0, suite_options={"limit": 9}), tmp_path / "none")


def test_a_part_is_that_slice_of_the_whole(reference):
    starts = [t.states[0, 0] for t in reference.read(())]
    part = list(reference.read((), slice(1, None, 3)))
    assert [t.states[0, 0] for t in part] == starts[1::3]
    assert part[0].images == {}
    with pytest.raises(UsageError, match="Did you mean 'wrist'"):
        reference.read(["wirst"])


def test_a_finished_folder_is_not_touched(folder, reference):
    before = dates(folder), (folder / "demonstrations.json").stat().st_mtime_ns
    assert collect(walk(), folder).fingerprint == reference.fingerprint
    assert (dates(folder), (folder / "demonstrations.json").stat().st_mtime_ns) == before


def test_more_episodes_extend_and_fewer_shrink_nothing(folder, tmp_path):
    before = dates(folder)
    assert len(collect(walk(episodes=7), folder)) == 14
    assert len(collect(walk(episodes=2), folder)) == 4
    assert open_demonstrations(folder).fingerprint == collect(walk(episodes=7), tmp_path / "new").fingerprint
    assert before.items() <= dates(folder).items()


def test_other_settings_are_refused_unless_replacing(folder):
    with pytest.raises(UsageError, match=r"cameras .*; noise \(0.3 -> 0.0\)"):
        collect(walk(noise=0, cameras="main"), folder, resume_anyway=True)
    assert len(open_demonstrations(folder)) == 10
    assert all(t.labelled.all() for t in collect(walk(noise=0), folder, replace=True).read())
    assert not (folder / "superseded").exists()


def test_a_replacement_that_fails_loses_nothing(folder, reference):
    with pytest.raises(UsageError, match="solved no subtask"):
        collect(walk(noise=0, suite_options={"limit": 9}), folder, replace=True)
    (kept,) = (folder / "superseded").iterdir()
    assert open_demonstrations(kept).fingerprint == reference.fingerprint


def test_a_suite_option_outside_the_protocol_cannot_relabel_old_episodes(folder):
    with pytest.raises(UsageError, match=r"suite_options.crash_flag"):
        collect(walk(suite_options={"crash_flag": "none"}, split="other"), folder)
    assert open_demonstrations(folder).split == "toy.py:Walk expert"


def test_a_split_is_corrected_without_recording_and_then_stays(folder):
    before = dates(folder)
    assert collect(walk(split="A->B"), folder).split == collect(walk(), folder).split == "A->B"
    assert dates(folder) == before


def test_an_expert_that_changed_unseen_is_caught_by_recording_again(folder, monkeypatch):
    monkeypatch.setenv("WALK_SPEED", "0.4")
    with pytest.raises(UsageError, match="is not what the expert records now"):
        collect(walk(episodes=6), folder)
    assert len(collect(walk(episodes=6), folder, resume_anyway=True)) == 12
    assert "continued after a change" in (folder / "demonstrations.json").read_text()


def test_a_strangers_folder_is_refused(tmp_path):
    (tmp_path / "episodes").mkdir()
    (mine := tmp_path / "episodes" / "mine.npz").write_text("mine")
    with pytest.raises(UsageError, match="holds other things"):
        collect(walk(), tmp_path, replace=True)
    assert list(tmp_path.rglob("*")) == [mine.parent, mine]


def test_a_crash_keeps_finished_episodes_and_resumes_to_the_same_data(reference, tmp_path):
    flag, out = tmp_path / "flag", tmp_path / "out"
    flag.touch()
    settings = walk(suite_options={"crash_flag": str(flag)})
    with pytest.raises(ProcessError, match="episode 2: the process exited with 9"):
        collect(settings, out, workers=1)
    with pytest.raises(UsageError, match="unfinished"):
        open_demonstrations(out)
    first, second = sorted((out / "episodes").glob("*.npz"))[:2]
    kept = first.stat().st_mtime_ns
    second.write_bytes(second.read_bytes()[:100])
    flag.unlink()
    assert collect(settings, out).fingerprint == reference.fingerprint
    assert first.stat().st_mtime_ns == kept


def test_a_missing_or_damaged_file_is_named_and_recorded_again(folder, reference):
    path = sorted((folder / "episodes").iterdir())[3]
    content = bytearray(path.read_bytes())
    content[200] ^= 1
    path.write_bytes(content)
    with pytest.raises(UsageError, match=f"{path.name} is damaged"):
        list(open_demonstrations(folder).read())
    path.unlink()
    with pytest.raises(UsageError, match=f"{path.name} is missing"):
        open_demonstrations(folder)
    assert collect(walk(), folder).fingerprint == reference.fingerprint


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda text: text.replace('"format_version": 2', '"format_version": 3'), "Upgrade"),
        (lambda text: text[:50], "Cannot read .*demonstrations.json"),
        (lambda text: text.replace('"name": "walk', '"name": "../walk'), "Cannot read .*demonstrations.json"),
    ],
)
def test_a_newer_or_damaged_manifest_is_refused(folder, edit, message):
    path = folder / "demonstrations.json"
    path.write_text(edit(path.read_text()))
    with pytest.raises(UsageError, match=message):
        open_demonstrations(folder)


def test_two_collections_cannot_share_a_folder(folder):
    with DEMONSTRATIONS_FOLDER.claim(folder), pytest.raises(UsageError, match="Another process"):
        collect(walk(episodes=6), folder)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"cameras": "mian"}, "Did you mean 'main'"),
        ({"tasks": "1"}, "no expert"),
        ({"tasks": "0,1"}, "no expert for unsolved"),
        ({"noise_mix": "1,1,1"}, "noise_mix has 3 values"),
    ],
)
def test_bad_settings_are_refused_before_anything_is_written(tmp_path, changes, message):
    with pytest.raises(UsageError, match=message):
        collect(walk(**changes), tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_the_command_records_tabletop_actions_that_replay_to_success(tmp_path):
    words = f"collect --suite tabletop --episodes 1 --cameras wrist --workers 1 --split toy --out {tmp_path}"
    program = Path(sys.executable).with_name("udvla-bench")
    done = subprocess.run([program, *words.split()], capture_output=True, text=True, check=True)
    data = open_demonstrations(tmp_path)
    assert data.fingerprint in done.stdout
    assert data.split == json.loads((tmp_path / "demonstrations.json").read_text())["split"] == "toy"
    suite = load_suite("tabletop")
    simulator = suite.make_simulator(["wrist"])
    simulator.reset(make_episode(suite.tasks[0], 0, training=True))
    for index, t in enumerate(data.read()):
        assert simulator.begin_subtask(index).instruction == t.instruction
        assert [simulator.step(action, True) for action in t.actions][-1]
        np.testing.assert_array_equal(simulator.observe().images["wrist"], t.images["wrist"][-1])
