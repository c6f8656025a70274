import json
from xml.etree import ElementTree

import numpy as np
import pytest

from tests.reports.runs import AWKWARD, ERROR, chain_run, libero_run, rows_of, speed_run, timed, widowx_run
from udvla_bench.records.schema import Hardware
from udvla_bench.reporting.tables.comparison import compare_runs
from udvla_bench.reporting.verdict import gate_runs


def losing(count, size=100):
    return [0] * count + [5] * (size - count)


def statuses(*pairs):
    return [check.status for check in gate_runs(pairs).checks]


def test_compare_gives_the_gap_its_p_value_and_the_flips(tmp_path):
    before, after = chain_run(tmp_path / "a", losing(0)), chain_run(tmp_path / "b", losing(6))
    summary, positions, flips = compare_runs(before, after).tables()
    row = rows_of(summary)["b"]
    assert (row["Difference"].value, row["p"].value, row["Worse"].value) == pytest.approx((-0.3, 2 / 2**6, 6))
    assert row["Difference"].high < 0 and "more than noise" in summary.notes[0]
    assert rows_of(positions)["5 in a row"]["p"].value == pytest.approx(5 * 2 / 2**6)
    assert [row.cells[1].value for row in flips.rows] == list(range(6))


def test_a_gap_within_noise_says_how_many_more_episodes_it_takes(tmp_path, cli):
    before, after = chain_run(tmp_path / "a", losing(4)[::-1]), chain_run(tmp_path / "b", losing(6))
    result = cli("compare", before, after)
    # 10.5 * 0.10 / 0.02² is 2627 chains in all.
    assert result.code == 0 and "within noise" in result.out and "about 2500 more chains" in result.out
    assert "has the same score" in cli("compare", before, before).out


def test_several_runs_are_corrected_together(tmp_path):
    runs = [chain_run(tmp_path / str(count), losing(count)) for count in (0, 6, 1)]
    assert compare_runs(*runs).p_values == pytest.approx([4 / 2**6, 1])


def test_repeats_of_one_episode_are_one_piece_of_evidence(tmp_path):
    scores = np.ones((4, 24, 10), int)
    before = widowx_run(tmp_path / "a", scores)
    scores[0, :2] = 0
    assert compare_runs(before, widowx_run(tmp_path / "b", scores)).p_values == pytest.approx([0.5])


def test_runs_are_paired_on_the_episodes_in_common(tmp_path):
    before, after = (
        chain_run(tmp_path / "a", losing(10)),
        chain_run(tmp_path / "b", losing(10, 20), whole=100),
    )
    row = rows_of(compare_runs(before, after).tables()[0])["b"]
    assert (row["Baseline"].value, row["Difference"].value) == (2.5, 0)
    assert "paired on the 20 chains in common, of 100 and 20" in row["marks"]


def test_folders_of_libero_suites_compare_as_wholes(tmp_path, cli):
    for side, score in (("a", 1), ("b", 0)):
        libero_run(tmp_path / side / "goal", {"libero_goal": np.full((2, 5), score)}, label=side)
        libero_run(tmp_path / side / "long", {"libero_10": np.ones((2, 5), int)}, label=side)
    summary, parts, flips = json.loads(cli("compare", "a", "b", "--format", "json").out)["tables"]
    assert summary["rows"][0]["cells"]["Difference"]["value"] == -50
    assert [row["cells"]["Task"] for row in parts["rows"][:2]] == ["Goal", "Long"] and len(
        flips["rows"]
    ) == 10
    assert "no episode in common" in cli("compare", "a/goal", "b/long").err


def test_other_protocols_are_refused_by_field(tmp_path, cli):
    before, after = chain_run(tmp_path / "a", [1]), chain_run(tmp_path / "b", [1], steps=100, renderer="tiny")
    for result in (cli("compare", before, after), cli("gate", after, "--baseline", before)):
        assert result.code == 2
        assert "step_limits.calvin (360 and 100), settings.renderer (egl and tiny)" in result.err


def test_an_incomplete_run_gets_no_verdict(tmp_path, cli):
    whole, broken = chain_run(tmp_path / "a", losing(0)), chain_run(tmp_path / "b", [*losing(50, 99), ERROR])
    compared = cli("compare", whole, broken)
    assert compared.code == 3 and "−2.55 to −2.50" in compared.out and "no verdict" in compared.out
    assert cli("gate", broken, "--baseline", whole).code == cli("gate", whole, "--baseline", broken).code == 3


def test_the_gate_fails_a_drop_and_writes_its_reports(tmp_path, cli):
    baseline, worse = (
        chain_run(tmp_path / "a", losing(0)),
        chain_run(tmp_path / "b", losing(5), label=AWKWARD + "\0"),
    )
    result = cli("gate", worse, "--baseline", baseline, "--summary", "out/gate.md", "--junit", "out/gate.xml")
    assert result.code == 1 and (tmp_path / "out/gate.md").read_text() == result.out
    suite = ElementTree.parse(tmp_path / "out/gate.xml").find("testsuite")
    assert (suite.get("tests"), suite.get("failures"), suite.get("skipped")) == ("2", "1", "1")
    assert suite[0].get("classname").startswith(AWKWARD) and "5.00 → 4.75" in suite[0].find("failure").text


def test_the_gate_passes_noise_and_gains_and_says_what_it_could_see(tmp_path, cli):
    runs = {count: chain_run(tmp_path / str(count), losing(count)) for count in (0, 4, 50)}
    assert (
        cli("gate", runs[4], "--baseline", runs[0]).code
        == cli("gate", runs[0], "--baseline", runs[50]).code
        == 0
    )
    assert "would have caught a drop of 0.44" in cli("gate", runs[0], "--baseline", runs[0]).out
    tiny = chain_run(tmp_path / "tiny", [5, 5])
    assert "Even a drop to zero could have been missed" in cli("gate", tiny, "--baseline", tiny).out


def test_several_pairs_share_one_budget_of_false_alarms(tmp_path):
    sound, slightly, clearly = (chain_run(tmp_path / str(count), losing(count)) for count in (0, 5, 20))
    broken = chain_run(tmp_path / "broken", [*losing(0, 99), ERROR])
    assert gate_runs([(slightly, sound)]).exit_code == 1
    assert gate_runs([(slightly, sound), (sound, sound)]).exit_code == 0
    assert gate_runs([(broken, sound), (clearly, sound)]).exit_code == 1


@pytest.mark.parametrize(
    ("seconds", "hardware", "status"),
    [
        ((0.1, 0.15), {}, "failed"),
        ((0.1, 0.12), {}, "passed"),
        ((0.1, 0.01), {}, "passed"),
        ((0.1, 0.5), {"hardware": Hardware(cpu="Another", cores=2)}, "skipped"),
        ((0.1, 0.5), {"hardware": None}, "skipped"),
        ((0.00001, 0.0001), {}, "skipped"),
    ],
)
def test_speed_is_gated_only_on_like_hardware(tmp_path, seconds, hardware, status):
    baseline = chain_run(tmp_path / "a", losing(0, 20), record=timed(seconds[0]))
    run = chain_run(tmp_path / "b", losing(0, 20), record=timed(seconds[1]), **hardware)
    assert statuses((run, baseline)) == ["passed", status]


def test_runs_of_speed_are_gated_too(tmp_path, cli):
    fast, slow = speed_run(tmp_path / "fast", 40), speed_run(tmp_path / "slow", 60)
    elsewhere = speed_run(tmp_path / "elsewhere", 60, device="Another GPU")
    assert statuses((slow, fast), (fast, slow), (elsewhere, fast)) == ["failed", "passed", "skipped"]
    assert cli("gate", slow, "--baseline", fast, "--speed-tolerance", 1).code == 0
    assert "has no episodes" in cli("gate", slow, "--baseline", chain_run(tmp_path / "scored", [5])).err


def test_trees_of_runs_are_paired_by_path_and_nothing_goes_missing(tmp_path, cli):
    for tree in ("old", "new", "worse"):
        chain_run(tmp_path / tree / "a/seed0", losing(0))
        chain_run(tmp_path / tree / "b/seed0", losing(90 if tree == "worse" else 50))
        speed_run(tmp_path / tree / "a/speed", 40)
    assert (cli("gate", "new", "--baseline", "old").code, cli("gate", "worse", "--baseline", "old").code) == (
        0,
        1,
    )
    chain_run(tmp_path / "old/c/seed0", losing(0))
    missing, unrecorded = cli("gate", "new", "--baseline", "old"), cli("gate", "old", "--baseline", "new")
    assert missing.code == 3 and "No run matches the baseline old/c/seed0" in missing.out
    assert unrecorded.code == 2 and "copy it to new/c/seed0" in unrecorded.err


def test_the_gate_never_passes_a_run_that_lacks_its_baselines_episodes(tmp_path):
    baseline, few = chain_run(tmp_path / "a", losing(0)), chain_run(tmp_path / "b", [0] * 3, whole=100)
    verdict = gate_runs([(few, baseline)])
    assert verdict.exit_code == 3 and "lacks 97" in verdict.checks[0].finding
