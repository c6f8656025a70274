import numpy as np
import pytest

from tests.harness.support import cli, run
from tests.harness.toys import DOT
from tests.markdown import table_rows
from udvla_bench import IncompleteRun, UsageError, View, compare_runs, load_suite, report_tables
from udvla_bench.core.rollout import make_episode
from udvla_bench.running.replaying import verify_run

FRAME = np.random.default_rng(0).integers(40, 200, (100, 100, 3), dtype=np.uint8)


def changed(wrapper, episode=0, step=0):
    suite, view = (
        load_suite("tabletop", wrappers=[wrapper]),
        View({"main": FRAME, "wrist": FRAME}, np.zeros(5)),
    )
    return suite.view(view, make_episode(suite.tasks[0], episode), step).images


@pytest.mark.parametrize("name", ["brightness", "blur", "noise"])
def test_each_level_changes_the_frame_more(name):
    gaps = [
        np.abs(changed(f"{name},level={level}")["main"] - FRAME.astype(int)).mean() for level in range(1, 6)
    ]
    assert gaps[0] > 0 and gaps == sorted(set(gaps))


def test_levels_mean_what_they_say():
    assert (changed("noise,level=2")["main"] - FRAME.astype(int)).std() == pytest.approx(16, rel=0.05)
    moved = changed("shift,level=5")["main"]
    ((row, column),) = np.argwhere((moved == FRAME[50, 50]).all(-1))
    assert np.hypot(row - 50, column - 50) == pytest.approx(10, abs=0.8)


@pytest.mark.parametrize(("name", "each_step"), [("noise", True), ("shift", False)])
def test_a_change_follows_the_episode_and_the_step_alone(name, each_step):
    first, again, later, other = (changed(name, *place)["main"] for place in ((0, 0), (0, 0), (0, 1), (1, 0)))
    assert np.array_equal(first, again) and not np.array_equal(first, other)
    assert np.array_equal(first, later) != each_step


def test_one_camera_can_be_blanked():
    images = changed("blank,camera=wrist")
    assert not images["wrist"].any() and np.array_equal(images["main"], FRAME)
    with pytest.raises(UsageError, match="Did you mean 'wrist'"):
        changed("blank,camera=writs")


def literal(observation):
    return observation.state * observation.instruction.startswith("go")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.toml", '\ufeff"Go to  the dot." = ["go there", "walk"]\r\n'),
        ("a.json", '{"go": ["go there", "walk"]}'),
    ],
)
def test_other_instructions_reach_the_policy_pair_with_the_clean_run_and_are_never_ranked(
    tmp_path, name, text
):
    (tmp_path / name).write_text(text)
    clean = run(tmp_path / "clean", literal, DOT, episodes=200)
    worded = run(
        tmp_path / "worded",
        literal,
        DOT,
        episodes=200,
        suite_wrappers=[f"instructions,file={tmp_path / name}"],
    )
    assert compare_runs(clean, worded).pairs[0].pairing.change.mean == pytest.approx(-0.5, abs=0.1)
    rows = report_tables([clean, worded])[0].rows
    assert rows[1].marks[0].startswith("suite changed by instructions,digest=") and not rows[0].cells[-1].best
    (tmp_path / name).unlink()
    assert not verify_run(worded.folder, suite=DOT, progress=False).faults


def test_an_instruction_that_the_file_lacks_is_an_error(tmp_path):
    (tmp_path / "a.toml").write_text('other = "words"')
    with pytest.raises(IncompleteRun, match="lacks 'go to the dot'"):
        run(
            tmp_path / "run",
            literal,
            DOT,
            episodes=1,
            retries=0,
            suite_wrappers=[f"instructions,file={tmp_path}/a.toml"],
        )


def test_a_study_sweeps_them_into_a_table_of_drops(tmp_path):
    (tmp_path / "s.toml").write_text(
        "suites = [{name = 'tabletop', episodes = 6}]\n"
        "policies = [{label = 'nano', grid = {suite_wrapper = ['none', 'blank']}}]"
    )
    table = cli("study", "s.toml", cwd=tmp_path).stdout
    (blank,) = (row for row in table_rows(table) if row[0].startswith("blank"))
    assert float(blank[3].split()[0].replace("−", "-")) < -3 and "suite changed by blank" in table
