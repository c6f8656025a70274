import json
import subprocess
import sys

import numpy as np
import pytest

from tests.reports.runs import (
    ERROR,
    LIBERO_LIMITS,
    NOT_RUN,
    chain_run,
    libero_run,
    rows_of,
    speed_run,
    timed,
    widowx_run,
)
from udvla_bench.reporting.report import report_tables
from udvla_bench.reporting.table import Figure


def suite_scores(successes):
    return [np.arange(10) < successes] * 2


def test_a_chain_run_shows_rates_length_split_tasks_and_speed(tmp_path):
    run = chain_run(tmp_path / "a", [5, 5, 2, 0], training_split="ABCD->D", record=timed(0.2))
    scores, tasks, speed = map(rows_of, report_tables([run]))
    row = scores["a"]
    assert [row[str(n)].value for n in range(1, 6)] == [75, 75, 50, 50, 50]
    assert (row["Split"], row["Chains"].value, row["marks"]) == ("ABCD→D", 4, ())
    assert row["Avg. length"].low < row["Avg. length"].value == 3 < row["Avg. length"].high
    assert tasks["turn_on_led"]["a: Solved"] == "3/4"
    assert tasks["stack_block"]["a: Success (%)"].value == pytest.approx(200 / 3)
    assert (speed["a"]["ms/chunk"].value, speed["a"]["Tokens/s"].value) == pytest.approx((200, 800))


def test_an_incomplete_run_has_bounds_and_no_headline(tmp_path, cli):
    run = chain_run(tmp_path / "a", [5, 1, ERROR, NOT_RUN])
    row = rows_of(report_tables([run])[0])["a"]
    length = row["Avg. length"]
    assert (length.value, length.low, length.high) == (None, pytest.approx(1.5), pytest.approx(4))
    assert row["2"] == Figure(None, 25, 75)
    assert "2 of 4 scored, 1 in error, 1 not run" in row["marks"][0]
    result = cli("report", run)
    assert result.code == 3 and "1.50 to 4.00" in result.out


def test_a_run_with_nothing_scored_still_reports(tmp_path, cli):
    assert "0.00 to 5.00" in cli("report", chain_run(tmp_path / "a", [NOT_RUN] * 3), "--plots", "plots").out


def test_caveats_mark_a_run_in_every_table(tmp_path):
    marked = {"caveats": ["stand-in assets"], "policy_caveats": ["random weights"], "whole": 1000}
    tables = report_tables([chain_run(tmp_path / "a", [5, 0], record=timed(0.1), **marked)])
    expected = ["stand-in assets", "random weights", "subset: 2 of 1000 chains"]
    assert [list(table.footnotes) for table in tables] == [expected] * 3


def test_the_best_is_marked_within_a_split_and_never_over_a_caveat(tmp_path):
    runs = [
        chain_run(tmp_path / "a", [2, 2], training_split="ABC->D"),
        chain_run(tmp_path / "c", [4, 4], training_split="ABCD->D"),
        chain_run(tmp_path / "b", [1, 1], training_split="ABC→D"),
        chain_run(tmp_path / "d", [3, 3], training_split="ABCD->D"),
        chain_run(tmp_path / "e", [5, 5], training_split="ABCD->D", policy_caveats=["privileged state"]),
    ]
    rows = rows_of(report_tables(runs)[0])
    assert list(rows) == list("abcde")
    assert [name for name, row in rows.items() if row["Avg. length"].best] == ["a", "c"]


def test_protocols_and_backends_get_their_own_tables(tmp_path):
    runs = [widowx_run(tmp_path / name, np.ones((4, 24), int), backend=name) for name in ("ms2", "ms3")]
    runs += [chain_run(tmp_path / "short", [1], steps=100), chain_run(tmp_path / "long", [1])]
    tables = report_tables(runs)[::2]
    assert [list(rows_of(table)) for table in tables] == [["ms2"], ["ms3"], ["short"], ["long"]]
    assert "ms3 backend" in tables[1].title
    assert "Protocol: step_limits.calvin = 100." in tables[2].cautions


def test_widowx_shows_grasps_and_repeats_do_not_count_as_episodes(tmp_path):
    once = np.tile(np.arange(24) < 12, (4, 1))
    runs = [widowx_run(tmp_path / "once", 1 * once), widowx_run(tmp_path / "five", np.dstack([1 * once] * 5))]
    rows = rows_of(report_tables(runs)[0])
    assert (rows["five"]["Spoon: Grasp"].value, rows["five"]["Spoon: Success"].value) == (75, 50)
    assert rows["five"]["Episodes"] == "96 × 5"
    assert rows["five"]["Average"] == rows["once"]["Average"]


def libero_suites(folder, successes, **rest):
    return [
        libero_run(folder / suite, {suite: np.array(suite_scores(count), int)}, **{"label": "pi"} | rest)
        for suite, count in zip(LIBERO_LIMITS, successes, strict=False)
    ]


def test_four_libero_runs_join_into_the_row_of_one_run_of_all(tmp_path):
    successes = [9, 8, 7, 4]
    scores = {s: np.array(suite_scores(n), int) for s, n in zip(LIBERO_LIMITS, successes, strict=True)}
    runs = [*libero_suites(tmp_path, successes)[::-1], libero_run(tmp_path / "whole", scores)]
    rows = rows_of(report_tables(runs)[0])
    assert list(rows) == ["pi", "whole"]
    assert [rows["pi"][name].value for name in ("Spatial", "Long", "Average")] == pytest.approx([90, 40, 70])
    assert rows["pi"]["Average"].low == pytest.approx(rows["whole"]["Average"].low)


def test_two_checkpoints_under_one_label_are_not_mixed(tmp_path):
    old = libero_suites(tmp_path / "old", [2] * 4, fingerprint="old")
    new = libero_suites(tmp_path / "new", [8] * 4, fingerprint="new")
    rows = rows_of(report_tables([*old[:2], *new, *old[2:]])[0])
    assert [row["Average"].value for row in rows.values()] == pytest.approx([20, 80])


def test_weights_for_each_suite_join_with_a_mark_but_other_options_do_not(tmp_path):
    first, second = (libero_suites(tmp_path / name, [5, 5], fingerprint=name) for name in "ab")
    assert rows_of(report_tables([first[0], second[1]])[0])["pi"]["marks"] == (
        "different weights for different suites",
    )
    other = libero_suites(tmp_path / "c", [5, 5], fingerprint="a", options={"steps": 4})
    rows = rows_of(report_tables([first[0], other[1]])[0])
    assert {name: row["Average"] for name, row in rows.items()} == {
        "pi (default)": None,
        "pi (steps=4)": None,
    }


def test_libero_90_is_no_part_of_the_mean(tmp_path):
    extra = libero_run(tmp_path / "90", {"libero_90": np.zeros((2, 10), int)}, label="pi")
    tables = report_tables([*libero_suites(tmp_path, [5] * 4), extra])
    assert rows_of(tables[0])["pi"]["Average"].value == pytest.approx(50)
    assert "libero_90" in tables[2].title


def test_a_folder_of_runs_and_timings_is_reported_whole(tmp_path, cli):
    chain_run(tmp_path / "results/night/a", [5, 0], record=timed(0.1))
    speed_run(tmp_path / "results/timed", 40, policy_caveats=["random weights"])
    result = cli("report", "results", "--out", "out/tables.json", "--plots", "plots")
    timing = json.loads((tmp_path / "out/tables.json").read_text())["tables"][-1]["rows"][0]
    assert result.code == 0
    assert (timing["cells"]["Tokens/s"]["value"], timing["marks"]) == (2000, ["random weights"])
    assert (
        sorted(path.read_bytes()[1:4] for path in (tmp_path / "plots").iterdir())
        == [b"PDF"] * 3 + [b"PNG"] * 3
    )


@pytest.mark.parametrize(
    ("file", "damage", "message"),
    [
        ("episodes.jsonl", lambda text: text.replace('"score": 1', '"score": "'), "episodes.jsonl, line 2"),
        ("run.json", lambda text: text.replace('"format_version":2', '"format_version":99'), "Upgrade"),
        (
            "run.json",
            lambda text: text.replace('{"chain":[', '{"other":['),
            "run.json: its plan does not fit",
        ),
    ],
)
def test_a_damaged_run_is_named(tmp_path, cli, file, damage, message):
    path = chain_run(tmp_path / "runs/a", [5, 1, 0]).folder / file
    path.write_text(damage(path.read_text()))
    result = cli("report", "runs")
    assert (result.code, result.out) == (2, "") and message in result.err


def test_bad_arguments_are_named_and_cost_nothing(tmp_path, cli):
    run = chain_run(tmp_path / "a", [5])
    assert "nowhere does not exist" in cli("report", "nowhere").err
    assert "Did you mean 'latex'" in cli("report", run, "--format", "tex").err
    assert cli("report", run, "--out", run.folder / "run.json").code == 2
    assert cli("report", run).code == 0


def test_a_report_loads_no_heavy_library(tmp_path):
    chain_run(tmp_path / "a", [5, 0])
    script = """
import sys
from udvla_bench import load_run, render_report
render_report([load_run("a")], "markdown")
print({"torch", "pandas", "matplotlib", "scipy", "jinja2"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True) == "set()\n"


def test_policies_whose_files_only_share_a_name_are_not_joined(tmp_path):
    first, second = (libero_suites(tmp_path / name, [5, 5], label="test", origin=name) for name in "ab")
    assert len(report_tables([first[0], first[1]])[0].rows) == 1
    assert len(report_tables([first[0], second[1]])[0].rows) == 2
