import json

import numpy as np
import pytest

from tests.remote.servers import peer
from tests.reports.runs import AWKWARD, rows_of, write_run
from udvla_bench import UsageError, load_run, load_suite
from udvla_bench.data.trials.importing import import_trials
from udvla_bench.reporting.report import report_tables
from udvla_bench.reporting.tables.comparison import compare_runs

CLEAN = """\
setting,task,trial,success
seen,stack bowls,1,1
seen,stack bowls,2,1
seen,flip tower,1,0
seen,flip tower,2,1
unseen,stack bowls,1,0
unseen,stack bowls,2,1
"""


def imported(folder, text, **options):
    folder.mkdir(exist_ok=True)
    (folder / "trials.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return [load_run(run) for run in import_trials(folder / "trials.csv", folder / "run", **options)]


def test_seen_and_unseen_trials_get_the_usual_table(tmp_path):
    row = rows_of(report_tables(imported(tmp_path, CLEAN, label="ours"))[0])["ours"]
    assert [row[name].value for name in ("Episodes", "seen", "unseen", "Average")] == [6, 75, 50, 62.5]
    assert row["marks"] == ("imported trials",)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "sep=;\n" + CLEAN.replace(",1\n", ",1.00\n").replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",1\n", ",1.000000000000000000e+00\n").replace(
            "seen,flip tower,2", "seen.,flip tower,2"
        ),
        "Robot trials, March\n,,,\n" + CLEAN.replace("\n", ",,\n\n") + "# checked\n",
        CLEAN.replace("task,trial,success", "Task Name , TRIAL #,Success (0/1)").replace(",", ", "),
        CLEAN.replace(",1\n", ",TRUE\n").replace(",0\n", ",no\n"),
        CLEAN.replace("unseen,stack bowls,2", "unseen,Stack\xa0 Bowls ,2"),
        CLEAN.replace("unseen", "setting,task,trial,success\nunseen", 1),
    ],
)
def test_files_as_people_save_them_give_the_clean_result(tmp_path, text):
    assert imported(tmp_path / "a", text)[0].records == imported(tmp_path / "b", CLEAN)[0].records


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN + "seen,pour,1,maybe", "line 8: the success is 'maybe'"),
        (CLEAN + "seen,pour,1,0.5", "line 8: the success is '0.5'"),
        (CLEAN + "seen,pour,1", "line 8: the success is empty"),
        (CLEAN + ",pour,1,1", "line 8: the group is empty"),
        (CLEAN + "seen,pour,1.000,1", "line 8: the episode is '1.000'"),
        (CLEAN + "seen,pour, slowly,1,1", "line 8: it has more cells"),
        (CLEAN + "Total,,,4", "line 8: 'Total' looks like a summary"),
        (CLEAN + "seen,flip tower,1,1", "line 8: flip tower, episode 1 is on line 4 too"),
        ('task,success,notes\na,1,"odd\na,0,\na,1,\n', "line 2: a quoted cell runs on"),
        (
            "task,episode,repeat,success\na,0,1,1\na,0,2,1\na,1,1,0",
            "line 4: a, episode 1 has 1 of the 2 repeats",
        ),
        ("task,success,result\na,1,0", "line 1: 'success' and 'result' both"),
        ("task,score\na,3", "--chain-length"),
        ("name,ok\na,1", "no header row names the columns 'task' and 'success'"),
        ("task,success\n", "no trials"),
        (CLEAN.encode("utf-16"), "Save it as UTF-8"),
    ],
)
def test_a_bad_file_is_named_with_its_line_and_writes_nothing(tmp_path, text, message):
    with pytest.raises(UsageError, match=r"trials\.csv") as refusal:
        imported(tmp_path, text)
    assert message in str(refusal.value) and not (tmp_path / "run").exists()


def test_an_error_is_no_failure(tmp_path, cli):
    (tmp_path / "day.csv").write_text("task,success,operator\na,1,x\na,error,y\n")
    result = cli("import", "day.csv")
    assert result.code == 3 and "50.0 to 100.0" in result.out and "'operator'" in result.err
    assert "is not empty" in cli("import", "day.csv").err


def test_each_policy_gets_a_run_inside_the_folder(tmp_path):
    rows = [f"{policy},pour,{success}" for policy, success in ((AWKWARD, 0), ("../up", 1)) for _ in range(8)]
    runs = imported(tmp_path, "\n".join(["model,task,success", *rows]))
    assert [(run.header.label, run.folder.parent.name) for run in runs] == [
        (AWKWARD, "run"),
        ("../up", "run"),
    ]
    assert compare_runs(*runs).p_values == pytest.approx([2 / 2**8])


def test_experiments_with_other_tasks_are_not_compared(tmp_path):
    runs = imported(tmp_path / "a", CLEAN) + imported(tmp_path / "b", CLEAN.replace("flip", "build"))
    with pytest.raises(UsageError, match="task_list"):
        compare_runs(*runs)


def test_another_harnesss_chains_pair_with_our_own(tmp_path):
    suite = load_suite("tabletop")
    ours = write_run(tmp_path / "ours", suite.protocol, suite.tasks, {"chain": np.array([5, 5, 5])})
    [theirs] = imported(tmp_path / "a", "episode,score\n2,3\n0,5\n", suite="tabletop")
    assert compare_runs(ours, theirs).pairs[0].pairing.flips == [("chain", 2, 5, 3)]
    with pytest.raises(UsageError, match="line 2: episodes of chain run from 0 to 999"):
        imported(tmp_path / "b", "episode,score\n1000,3\n", suite="tabletop")


@pytest.mark.parametrize(
    "text",
    [
        "task,success,status\na,1,ok\na,0,timeout\n",
        "task,success,status\na,1,completed\na,0,failed\n",
        "task,success,failure_reason\na,1,\na,False,exception\n",
        "task,success,Crashed\na,1,no\na,0,yes\n",
    ],
)
def test_a_crashed_trial_is_never_scored_whatever_word_marks_it(tmp_path, text):
    (run,) = imported(tmp_path, text, notify=print)
    assert [record.status for record in run.records] == ["scored", "error"]


def vla_eval_file(path, episodes):
    collector = peer("vla_eval.results.collector").ResultCollector("benchmark")
    for task, episode in episodes:
        collector.record(task, episode)
    path.write_text(collector.to_json())
    return path


def test_vla_evals_results_import_and_its_crashes_are_no_failures(tmp_path):
    task = "turn on the stove"
    episodes = [(task, {"episode_id": n, "metrics": {"success": n == 0}, "steps": 9}) for n in range(3)]
    episodes[2][1]["failure_reason"] = "timeout"
    file = vla_eval_file(tmp_path / "r.json", episodes)
    (folder,) = import_trials(file, tmp_path / "run", suite="libero_goal", notify=print)
    assert [(r.task, r.score) for r in load_run(folder).records] == [
        ("turn_on_the_stove", s) for s in (1, 0, None)
    ]


def test_vla_evals_chains_keep_their_ids_and_lengths(tmp_path):
    metrics = [{"success": done == 5, "completed_subtasks": done} for done in (5, 3)]
    episodes = [(f"seq_000{7 + n}", {"episode_id": 0, "metrics": each}) for n, each in enumerate(metrics)]
    file = vla_eval_file(tmp_path / "r.json", episodes)
    (folder,) = import_trials(file, tmp_path / "run", suite="calvin")
    assert [(record.episode, record.score) for record in load_run(folder).records] == [(7, 5), (8, 3)]
    with pytest.raises(UsageError, match="--chain-length"):
        import_trials(file, tmp_path / "other")


def test_lerobots_task_ids_are_not_taken_for_another_suites(tmp_path):
    task = {"task_group": "libero_object", "task_id": 3, "metrics": {"successes": [True, False]}}
    (tmp_path / "eval_info.json").write_text(json.dumps({"per_task": [task]}))
    with pytest.raises(UsageError, match="trial 1: Unknown task group 'libero_object'"):
        import_trials(tmp_path / "eval_info.json", tmp_path / "run", suite="libero_goal")
    (folder,) = import_trials(tmp_path / "eval_info.json", tmp_path / "run", suite="libero")
    assert load_run(folder).episodes["task"].tolist() == [load_suite("libero_object").tasks[3].name] * 2
