import json
import shutil
import sys

import numpy as np
import pytest

from tests.harness.plugins import HERE
from tests.harness.support import NOISY, lines, results, run
from udvla_bench import UsageError, load_run
from udvla_bench.records.writer import RunWriter


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    return run(tmp_path_factory.mktemp("reference"), episodes=4).folder


@pytest.fixture
def folder(reference, tmp_path):
    return shutil.copytree(reference, tmp_path / "run")


def test_the_same_call_does_no_work_again(folder):
    before = lines(folder)
    assert run(folder, episodes=4).complete
    assert lines(folder) == before


def test_asking_for_more_episodes_extends_the_run(reference, tmp_path):
    run(tmp_path, episodes=2)
    run(tmp_path, episodes=4)
    assert len(lines(tmp_path)) == 4
    assert results(tmp_path) == results(reference)


@pytest.mark.parametrize("cut", [1, 40])
def test_a_torn_last_line_loses_no_other_episode(reference, folder, cut):
    path = folder / "episodes.jsonl"
    path.write_bytes(path.read_bytes()[:-cut])
    assert len(load_run(folder).scored) == (4 if cut == 1 else 3)
    run(folder, episodes=5)
    assert len(lines(folder)) == 5
    assert results(folder)[:4] == results(reference)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"seed": 1}, "seed"),
        ({"policy_options": {"noise": 0.1}}, r"policy.options.noise \(0.45 -> 0.1\)"),
        ({"suite_options": {"last_step": True}}, "suite.protocol.success_rule"),
        ({"policy": "expert"}, "policy.name"),
    ],
)
def test_another_run_is_refused_and_the_change_named(folder, change, named):
    before = (folder / "run.json").read_bytes(), lines(folder)
    with pytest.raises(UsageError, match=named):
        run(folder, episodes=5, **change)
    assert ((folder / "run.json").read_bytes(), lines(folder)) == before


def test_a_checkpoint_counts_by_content_and_not_by_place(tmp_path):
    (tmp_path / "weights").write_bytes(b"one")
    run(tmp_path / "run", episodes=1, checkpoint=tmp_path / "weights")
    moved = (tmp_path / "weights").rename(tmp_path / "moved")
    run(tmp_path / "run", episodes=1, checkpoint=moved)
    moved.write_bytes(b"two")
    with pytest.raises(UsageError, match="the checkpoint's content"):
        run(tmp_path / "run", episodes=1, checkpoint=moved)


@pytest.mark.parametrize("edited", ["mine.py", "my_neighbour.py"])
def test_changed_policy_code_is_refused(tmp_path, edited, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "my_neighbour", raising=False)
    (tmp_path / "my_neighbour.py").write_text("STEPS = 48\n")
    (tmp_path / "mine.py").write_text(
        "from my_neighbour import STEPS\ndef act(o): return [[0] * 7] * STEPS\n"
    )
    run(tmp_path / "run", f"{tmp_path}/mine.py:act", episodes=1)
    with (tmp_path / edited).open("a") as file:
        file.write("STEPS = 24\n")
    with pytest.raises(UsageError, match="the policy's code"):
        run(tmp_path / "run", f"{tmp_path}/mine.py:act", episodes=2)


def test_two_writers_cannot_share_a_folder(folder):
    with RunWriter(folder), pytest.raises(UsageError, match="Another process is writing"):
        run(folder, episodes=4)


def test_the_default_folder_is_reused_only_when_that_is_safe(tmp_path):
    def folder_of(policy, episodes):
        return run(None, policy, episodes=episodes, runs_dir=tmp_path).folder

    with_fingerprint = f"{HERE}:Placed"
    first = folder_of(with_fingerprint, 2)
    assert folder_of(with_fingerprint, 2) == folder_of(with_fingerprint, 3) == first
    assert folder_of(with_fingerprint, 1) == first
    assert load_run(first).header.plan.size == 3

    finished = folder_of(NOISY, 1)
    assert folder_of(NOISY, 1) != finished, "unknown weights may have changed since"
    newest = folder_of(NOISY, 1)
    (newest / "episodes.jsonl").write_text("")
    assert folder_of(NOISY, 1) == newest

    def in_memory(observation):
        return np.zeros((48, 7))

    unfinished = folder_of(in_memory, 1)
    (unfinished / "episodes.jsonl").write_text("")
    assert folder_of(in_memory, 1) != unfinished


@pytest.mark.parametrize(
    ("field", "value", "problem"),
    [
        ("score", 6, "score must be 0 to 5"),
        ("episode", 9999, "has no chain episode 9999"),
        ("status", "won", "status"),
    ],
)
def test_a_damaged_line_is_named(folder, field, value, problem):
    records = lines(folder)
    records[1][field] = value
    (folder / "episodes.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    with pytest.raises(UsageError, match=rf"episodes.jsonl, line 2: .*{problem}"):
        _ = load_run(folder).records


def test_a_newer_format_is_refused(folder):
    header = json.loads((folder / "run.json").read_text())
    (folder / "run.json").write_text(json.dumps({**header, "format_version": 3}))
    with pytest.raises(UsageError, match="Upgrade udvla-bench"):
        load_run(folder)
