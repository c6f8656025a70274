"""Stored rollouts, and the commands that need no policy: `verify`, `film` and `amend`."""

import json
import shutil

import numpy as np
import pytest

from tests.harness.support import cli, lines, run
from udvla_bench import UsageError, load_run
from udvla_bench.records.rollouts import RolloutRecord
from udvla_bench.running.replaying import film_run, verify_run

SETTINGS = {"suite": "tabletop", "episodes": 5, "policy_options": {"noise": 0.7}}


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    return run(tmp_path_factory.mktemp("reference"), **SETTINGS).folder


@pytest.fixture
def folder(reference, tmp_path):
    return shutil.copytree(reference, tmp_path / "run")


def rewrite(folder, records):
    (folder / "episodes.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))


def test_actions_and_states_come_as_arrays_and_as_a_frame(reference):
    stored = load_run(reference)
    record, frame = stored.records[1], stored.steps
    rollout, own = stored.rollout(record), frame[frame["episode"] == 1]
    assert (rollout.actions.shape, rollout.states.shape) == ((record.steps, 7), (record.chunks, 5))
    assert np.array_equal(own["action.0"], rollout.actions[:, 0])
    assert np.array_equal(own["state.z"].dropna(), rollout.states[:, 2])


@pytest.mark.parametrize(
    "damage", [lambda data: data[:-1], lambda data: b"\xff" * 16 + data[16:], lambda _: b""]
)
def test_packing_is_exact_and_damage_is_noticed(damage):
    rng = np.random.default_rng(0)
    rollout = RolloutRecord(rng.random((9, 7), np.float32), np.int32([0, 4]), rng.random((2, 3), np.float32))
    unpacked = RolloutRecord.unpack(rollout.pack())
    assert all(np.array_equal(getattr(unpacked, name), value) for name, value in vars(rollout).items())
    with pytest.raises(ValueError):
        RolloutRecord.unpack(damage(rollout.pack()))


def test_verify_confirms_a_sound_run_and_says_what_that_does_not_show(reference):
    done = cli("verify", reference, "--workers", 1)
    assert done.returncode == 0 and "5 of 5 scores" in done.stdout and "does not show" in done.stdout


def test_verify_names_an_edited_score_and_borrowed_or_missing_actions(folder):
    records = lines(folder)
    records[0]["score"] = (records[0]["score"] + 1) % 6
    records[2] = {**records[1], "episode": 2}
    del records[3]["rollout_bytes"]
    rewrite(folder, records)
    done = cli("verify", folder, "--workers", 1)
    named = [line.partition(":")[0] for line in done.stdout.splitlines()[:-1]]
    assert (done.returncode, named) == (1, [f"chain episode {n}" for n in (0, 2, 3)])


def test_a_copy_without_its_rollouts_is_refused_and_stays_verified(folder):
    verify_run(folder, workers=1, progress=False)
    (folder / "rollouts.bin").unlink()
    with pytest.raises(UsageError, match=r"lacks rollouts\.bin"):
        verify_run(folder)
    assert (folder / "verified.json").exists()


def test_a_record_never_chooses_code_to_run(folder, tmp_path):
    (tmp_path / "trap.py").write_text("raise SystemExit('it ran')")
    header = json.loads((folder / "run.json").read_text())
    header["suite"]["name"] = f"{tmp_path}/trap.py:Trap"
    (folder / "run.json").write_text(json.dumps(header))
    with pytest.raises(UsageError, match="is not installed"):
        verify_run(folder)


def test_finished_episodes_are_filmed_without_being_played_again(folder):
    before, worst = lines(folder), min(load_run(folder).records, key=lambda record: record.score)
    (video,) = film_run(folder, failures=1, workers=1, progress=False)
    assert video.name == f"chain-{worst.episode}-0.mp4" and video.read_bytes()[4:8] == b"ftyp"
    other = (worst.episode + 1) % 5
    again = run(folder, **SETTINGS | {"episodes": None, "episode_ids": [other], "video": True})
    assert (folder / again.records[0].video).exists() and lines(folder) == before
    with pytest.raises(UsageError, match="no scored episode 7"):
        film_run(folder, episode_ids="7")


def test_a_label_and_a_split_are_corrected_and_survive_a_resume(folder):
    assert "D→D" in cli("amend", folder, "--label", "mine", "--split", "D->D").stdout
    header = run(folder, **SETTINGS | {"episodes": 6}).header
    assert (header.label, header.policy.training_split, len(lines(folder))) == ("mine", "D->D", 6)
