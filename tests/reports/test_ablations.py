from pathlib import Path

import numpy as np
import pytest

from tests.reports.runs import ERROR, chain_run, draw_chains, rows_of, speed_run
from udvla_bench import UsageError
from udvla_bench.reporting.tables.ablations import Ablation, Measured, ablation_table
from udvla_bench.studies.file import read_study

TABLES = read_study(Path(__file__).parents[2] / "studies/nano.toml").tables


def papers_table(name, rows):
    return ablation_table(name, TABLES[name], rows)


def trained(folder, seeds, weights=None, **rest):
    return [
        chain_run(folder / str(seed), scores, fingerprint=f"{weights or folder.name}{seed}", **rest)
        for seed, scores in enumerate(seeds)
    ]


def width(figure):
    return figure.high - figure.low


@pytest.mark.parametrize("kind", TABLES)
def test_rows_without_runs_keep_the_papers_figures_and_say_what_they_need(kind):
    table = papers_table(kind, {next(iter(TABLES[kind].rows)): "It needs causal weights."})
    first, *_, last = rows_of(table).values()
    assert first["marks"] == ("Not measured. It needs causal weights.",) and first["Avg. length"] is None
    assert last["Paper (quoted): Avg. length"].value == 4.64


def test_decoders_get_differences_and_speed_ups(tmp_path):
    settings = {
        "autoregressive": Measured(
            trained(tmp_path / "ar", [[3] * 50] * 3), speed_run(tmp_path / "slow", 80)
        ),
        "jacobi": Measured(
            trained(tmp_path / "j", [[3] * 50]), speed_run(tmp_path / "far", 40, device="Other")
        ),
        "jd3p": Measured(trained(tmp_path / "jd", [[2] * 50] * 3), speed_run(tmp_path / "fast", 20)),
    }
    rows = rows_of(papers_table("decoding", settings))
    names = ("Seeds", "Avg. length", "Difference", "Tokens/s", "Speed-up", "Paper (quoted): Avg. length")
    assert [rows["JD3P"][name].value for name in names] == pytest.approx([3, 2, -1, 4000, 4, 4.64])
    assert rows["Jacobi"]["Speed-up"] is None


def test_luck_in_training_widens_intervals_unless_the_weights_are_the_same(tmp_path):
    seeds = draw_chains(np.random.default_rng(0), [[0.6], [0.8], [0.95]], (3, 200))
    settings = {
        "causal": Measured(trained(tmp_path / "a", seeds)),
        "bidirectional": Measured(trained(tmp_path / "b", seeds, weights="a")[::-1]),
        "hybrid": Measured(trained(tmp_path / "c", seeds)),
    }
    rows = rows_of(papers_table("attention", settings))
    assert width(rows["Bidirectional"]["Difference"]) < 0.3 < 3 < width(rows["Hybrid"]["Difference"])


def test_policy_seeds_of_one_checkpoint_are_not_training_seeds(tmp_path):
    runs = [chain_run(tmp_path / str(score), [score] * 9, fingerprint="same") for score in (2, 4)]
    table = papers_table("attention", {"hybrid": Measured(runs)})
    assert [rows_of(table)["Hybrid"][name].value for name in ("Seeds", "Avg. length")] == pytest.approx(
        [1, 3]
    )
    assert any("one training seed" in note for note in table.notes)


def test_incomplete_rows_and_other_splits_get_no_difference(tmp_path):
    settings = {
        "none": Measured(trained(tmp_path / "a", [[1, 1]], training_split="ABC->D")),
        "current image": Measured(trained(tmp_path / "b", [[5, 5], [5, ERROR]], training_split="ABC->D")),
        "future image": Measured(trained(tmp_path / "c", [[5, 5]], training_split="ABCD->D")),
    }
    _, broken, other = rows_of(papers_table("visual_target", settings)).values()
    assert (broken["Avg. length"].value, broken["Avg. length"].low) == (None, 3.75)
    assert broken["Difference"] is other["Difference"] is None and not other["Avg. length"].best


def test_a_study_may_have_rows_and_tables_that_no_paper_has(tmp_path):
    rows = {
        name: Measured(trained(tmp_path / name, [[score] * 9]))
        for name, score in (("hybrid", 2), ("sparse", 3))
    }
    added = rows_of(papers_table("attention", rows))["Sparse"]
    assert (added["Avg. length"].value, added["Paper (quoted): Avg. length"]) == (pytest.approx(3), None)
    own = ablation_table("my_masks", Ablation(), rows)
    assert own.title == "My masks ablation on CALVIN"
    assert [column.name for column in own.columns] == ["Setting", "Seeds", "Avg. length", "Difference"]
    assert rows_of(own)["Sparse"]["Difference"].value == pytest.approx(1)


def test_mixed_protocols_are_refused(tmp_path):
    runs = [chain_run(tmp_path / str(steps), [5], steps=steps) for steps in (100, 360)]
    with pytest.raises(UsageError, match="step_limits"):
        papers_table("attention", {"hybrid": Measured(runs)})
