import json
import re

import numpy as np
import pytest
import tomli

from tests.reports.runs import ERROR, chain_run, libero_run, rows_of, widowx_run, write_run
from udvla_bench import load_suite
from udvla_bench.analysis.run_sets import gather_cohorts
from udvla_bench.reporting.leaderboard.boards import board_table, make_boards
from udvla_bench.reporting.published.loading import load_quotes

OWN_FIGURES = """
[sources.ours]
title = "Our report"
url = "https://example.org/report"

[[results]]
model = "Mine"
benchmark = "calvin"
split = "ABC->D"
score = 4.2
parts = [96, 90, 84, 78, 72]
episodes = 1000
source = "ours"
"""


def boards(*runs):
    return {b.title: rows_of(board_table(b)) for b in make_boards(gather_cohorts(runs), load_quotes())}


def test_packaged_figures_are_ranked_by_split_with_their_evidence():
    tables = boards()
    assert [title for title in tables if "PRO" not in title] == [
        "CALVIN, ABCD→D",
        "CALVIN, ABC→D",
        "LIBERO",
        "SimplerEnv-WidowX (ms2 backend)",
    ]
    ours, theirs = (tables["CALVIN, ABCD→D"][name] for name in ("UD-VLA", "MDT"))
    assert "UD-VLA" not in tables["CALVIN, ABC→D"]
    assert (ours["Evidence"], ours["Source"].text, ours["Chains"].value) == (
        "quoted",
        "arXiv:2511.01718",
        500,
    )
    assert (ours["Avg. length"].high - ours["Avg. length"].low) / 2 == pytest.approx(0.085, abs=0.005)
    assert (theirs["Evidence"], theirs["Chains"], theirs["Avg. length"].low) == (
        "quoted, second-hand",
        None,
        None,
    )


def test_exactly_the_rows_whose_parts_do_not_add_up_are_flagged():
    rows = [(name, row) for table in boards().values() for name, row in table.items()]
    flagged = {name for name, row in rows if any("Does not add up" in mark for mark in row["marks"])}
    assert flagged == {"UniVLA without history frames", "ReconVLA", "X-VLA", "pi0-FAST", "pi0"}


def test_a_run_within_noise_of_a_paper_ties_with_it(tmp_path):
    run = chain_run(tmp_path / "mine", [5] * 880 + [2] * 120, training_split="ABCD->D")
    table = boards(run)["CALVIN, ABCD→D"]
    assert table["FLOWER-VLA-EDAR"]["Rank"] == "1"
    assert table["mine"]["Rank"].startswith("2–") and table["UD-VLA"]["Rank"].startswith("2–")


@pytest.mark.parametrize(
    ("scores", "flaw"),
    [
        ([5] * 50, {"whole": 1000}),
        ([5] * 50, {"caveats": ["stand-in assets"]}),
        ([5] * 50, {"policy_caveats": ["privileged state"]}),
        ([5] * 50 + [ERROR], {}),
    ],
)
def test_a_marked_run_is_never_ranked_against_published_rows(tmp_path, scores, flaw):
    table = boards(chain_run(tmp_path / "mine", scores, training_split="ABCD->D", **flaw))["CALVIN, ABCD→D"]
    assert list(table)[-1] == "mine" and table["mine"]["marks"]
    assert table["mine"]["Rank"] is None and not table["mine"]["Avg. length"].best


def test_other_splits_protocols_and_backends_stand_alone(tmp_path):
    tables = boards(
        chain_run(tmp_path / "unknown", [5]),
        chain_run(tmp_path / "lenient", [5], steps=1000, training_split="ABCD->D"),
        libero_run(tmp_path / "transfer", {"libero_goal": np.ones((2, 5), int)}, training_split="libero_90"),
        widowx_run(tmp_path / "port", np.ones((4, 24), int), backend="ms3"),
    )
    assert sorted(list(rows) for rows in tables.values() if len(rows) < 3) == [
        ["lenient"],
        ["port"],
        ["transfer"],
        ["unknown"],
    ]


def test_one_libero_suite_has_no_average_or_rank(tmp_path):
    run = libero_run(tmp_path / "mine", {"libero_goal": np.ones((2, 5), int)}, training_split="LIBERO")
    row = boards(run)["LIBERO"]["mine"]
    assert (row["Rank"], row["Average"], row["Goal"].value) == (None, None, 100)


def test_runs_with_the_same_caveats_are_ranked_among_themselves(tmp_path):
    runs = [chain_run(tmp_path / str(score), [score] * 50, whole=1000) for score in (1, 4)]
    assert {name: row["Rank"] for name, row in boards(*runs)["CALVIN, split not stated"].items()} == {
        "4": "1",
        "1": "2",
    }


@pytest.mark.parametrize("name", ["own.toml", "own.json"])
def test_users_add_their_own_figures(tmp_path, cli, name):
    text = OWN_FIGURES if name.endswith("toml") else json.dumps(tomli.loads(OWN_FIGURES), indent=1)
    (tmp_path / name).write_text(text, encoding="utf-8-sig", newline="\r\n")
    beside = cli("leaderboard", "--published", name).out
    assert re.search(r"Seer-Large.*\n.*RoboVLMs.*\n.*Mine.*4\.20 \[4\.\d\d, 4\.\d\d\].*Our report", beside)
    assert "Seer" not in cli("leaderboard", "--published", name, "--no-packaged").out


@pytest.mark.parametrize(
    ("good", "bad", "message"),
    [
        ("score = 4.2", "score = 4,2", "line 10"),
        ("score = 4.2", "score = 84", "result 1 (Mine): score is the average chain length"),
        ("score = 4.2", "score = nan", "result 1 (Mine): score"),
        ("episodes", "episods", "result 1 (Mine): episods"),
        ('"calvin"', '"CALVIN"', "Did you mean 'calvin'"),
        ('source = "ours"', 'source = "our"', "Did you mean 'ours'"),
        ("96, 90, ", "", "parts must list 5"),
        ("https:", "javascript:", "url"),
        ("[sources.ours]", "format_version = 2\n[sources.ours]", "Upgrade"),
    ],
)
def test_a_bad_file_of_figures_is_named_and_writes_nothing(tmp_path, cli, good, bad, message):
    (tmp_path / "own.toml").write_text(OWN_FIGURES.replace(good, bad))
    result = cli("leaderboard", "--published", "own.toml")
    assert result.code == 2 and "own.toml" in result.err and message in result.err
    assert not (tmp_path / "site").exists()


def test_a_site_replaces_only_an_earlier_site(tmp_path, cli):
    (tmp_path / "home").mkdir()
    (tmp_path / "home/index.html").write_text("mine")
    assert (
        cli("leaderboard", "--out", "home").code == 2 and (tmp_path / "home/index.html").read_text() == "mine"
    )
    assert cli("leaderboard", chain_run(tmp_path / "a", [5, ERROR])).code == 0
    (tmp_path / "site/CNAME").touch()
    assert len(list(tmp_path.glob("site/pages/*/index.html"))) == 1
    assert cli("leaderboard").code == 0
    assert not list(tmp_path.glob("site/pages/*")) and (tmp_path / "site/CNAME").exists()


def test_media_paths_never_leave_the_run_folder(tmp_path, cli):
    (tmp_path / "private.mp4").write_text("private")
    paths = [
        "../private.mp4",
        str(tmp_path / "private.mp4"),
        "link.mp4",
        "run.json",
        "gone.mp4",
        "a\0",
        "own.mp4",
    ]
    run = chain_run(tmp_path / "a", [5] * 7 + [ERROR], record=lambda line: {"video": paths[line["episode"]]})
    (run.folder / "link.mp4").symlink_to(tmp_path / "private.mp4")
    (run.folder / "own.mp4").write_text("own")
    assert cli("leaderboard", run).code == 0
    assert [path.read_text() for path in tmp_path.glob("site/**/*.mp4")] == ["own"]


def test_the_real_benchmarks_come_before_the_toy(tmp_path):
    toy = write_run(
        tmp_path / "toy", load_suite("tabletop").protocol, load_suite("tabletop").tasks, {"chain": [5]}
    )
    assert [title.split(",")[0] for title in boards(toy)][-2:] == [
        "SimplerEnv-WidowX (ms2 backend)",
        "Tabletop",
    ]


def test_every_packaged_row_links_a_paper_or_a_page_and_no_data_file():
    links = [row["Source"].url for table in boards().values() for row in table.values()]
    assert len(links) > 60 and not [link for link in links if link.endswith(".json")]


def test_seeds_of_one_setting_are_one_row(tmp_path):
    runs = [chain_run(tmp_path / str(seed), [3 + seed] * 20, label="Mine", seed=seed) for seed in range(3)]
    ((name, row),) = boards(*runs)["CALVIN, split not stated"].items()
    assert (name, row["Evidence"], row["Avg. length"].value) == ("Mine", "3 seeds", pytest.approx(4))


def test_unranked_rows_go_from_the_best(tmp_path):
    runs = [
        chain_run(tmp_path / name, [score] * 9, whole=1000, training_split="ABCD->D")
        for name, score in (("a", 1), ("b", 4), ("c", 2))
    ]
    assert list(boards(*runs)["CALVIN, ABCD→D"])[-3:] == ["b", "c", "a"]


def test_a_lone_run_has_no_rank_and_floors_stand_beside_the_policies(tmp_path):
    mine = chain_run(tmp_path / "mine", [2] * 20, training_split="D->D")
    floor = chain_run(tmp_path / "floor", [0] * 20, name="random")
    tables = boards(mine, floor)
    assert {name: row["Rank"] for name, row in tables["CALVIN, D→D"].items()} == {"mine": None, "floor": None}
    assert "CALVIN, split not stated" not in tables


@pytest.mark.parametrize(
    ("benchmark", "split", "board"),
    [
        ("libero", "LIBERO", "LIBERO"),
        ("simpler_widowx", "bridge", "SimplerEnv-WidowX (ms2 backend)"),
        ("calvin", "abc->d", "CALVIN, ABC→D"),
    ],
)
def test_a_published_row_joins_its_board_however_its_split_is_typed(tmp_path, benchmark, split, board):
    text = OWN_FIGURES.replace("calvin", benchmark).replace("ABC->D", split)
    (tmp_path / "own.toml").write_text(text.replace("parts = [96, 90, 84, 78, 72]", ""))
    tables = {b.title: rows_of(board_table(b)) for b in make_boards([], load_quotes([tmp_path / "own.toml"]))}
    assert list(tables) == list(boards()) and "Mine" in tables[board]


def test_a_share_is_not_taken_for_a_percentage(tmp_path, cli):
    text = OWN_FIGURES.replace("calvin", "libero").replace("parts = [96, 90, 84, 78, 72]", "")
    (tmp_path / "own.toml").write_text(text.replace("4.2", "0.95"))
    result = cli("leaderboard", "--published", "own.toml")
    assert result.code == 2 and "95" in result.err and "in_percent" in result.err


def test_imported_trials_show_only_what_was_recorded(tmp_path, cli):
    trials = [f"{setting},stack,{trial},{trial % 2}" for setting in ("seen", "unseen") for trial in range(4)]
    (tmp_path / "robot.csv").write_text("\n".join(["setting,task,trial,success", *trials]))
    assert cli("import", "robot.csv", "--benchmark", "Robot", "--out", "robot").code == 0
    printed = cli("leaderboard", "robot", "--no-packaged").out
    page = next(tmp_path.glob("site/pages/*/index.html")).read_text()
    assert "run record" not in printed and re.search("verage.*(setting|seen)", printed.split("|")[-1])
    assert not re.search("Steps|control_hz|subset", page)


def test_a_subset_of_imported_trials_counts_against_the_whole(tmp_path, cli):
    (tmp_path / "some.csv").write_text("\n".join(["score", *["5"] * 20]))
    assert cli("import", "some.csv", "--suite", "tabletop", "--out", "some").code == 0
    assert "20 of 1000" in cli("report", "some").out
