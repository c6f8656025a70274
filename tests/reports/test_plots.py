from io import BytesIO

import numpy as np
from PIL import Image

from tests.reports.runs import chain_run, draw_chains, timed
from udvla_bench.analysis.run_sets import gather_cohorts
from udvla_bench.reporting.plots.runs import make_plots
from udvla_bench.running.video import VideoWriter


def plots(runs):
    return [plot.canvas.axes[0] for plot in make_plots("CALVIN", gather_cohorts(runs)[0].run_sets)]


def legend(axes):
    return [text.get_text() for text in axes.get_legend().get_texts()]


def test_seeds_are_pooled_so_that_the_worst_method_is_shown_too(tmp_path):
    rng = np.random.default_rng(0)
    runs = [
        chain_run(tmp_path / f"{label}{seed}", draw_chains(rng, success, 100), label=label, seed=seed)
        for label, success in (("A", 0.99), ("B", 0.96), ("C", 0.92), ("Worst", 0.7))
        for seed in range(3)
    ]
    assert legend(plots(runs)[0]) == ["A ×3", "B ×3", "C ×3", "Worst ×3"]


def test_axes_fit_the_data(tmp_path):
    rng = np.random.default_rng(0)
    runs = [chain_run(tmp_path / str(s), draw_chains(rng, 0.98, 500), record=timed(s)) for s in (0.1, 0.12)]
    positions, latency, _ = plots(runs)
    assert positions.get_ylim()[0] > 70 and latency.get_ylim()[0] > 4 and latency.get_xlim()[0] > 100


def test_legends_are_short_and_name_no_unset_option(tmp_path):
    runs = [
        chain_run(tmp_path / "a", [5, 4], label="udvla", options={"steps": None}, caveats=["long " * 30]),
        chain_run(tmp_path / "b", [3, 4], label="udvla", options={"steps": 4}),
    ]
    labels = legend(plots(runs)[0])
    assert len(set(labels)) == 2 and all(len(label) < 45 and "None" not in label for label in labels)


def test_a_prediction_sheet_has_labels_beside_its_rows():
    film, images = VideoWriter(10, 5), {"main": np.full((64, 64, 3), 200, np.uint8)}
    film.add_prediction(images, images)
    film.add_frame(images, "open the drawer", 0)
    film.finish()
    sheet = np.asarray(Image.open(BytesIO(film.predictions())).convert("L"))
    upper, lower = np.array_split(sheet[:, :40], 2)
    assert len(np.unique(upper)) > 10 and len(np.unique(lower)) > 10  # The greys of drawn letters.
