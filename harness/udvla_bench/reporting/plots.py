"""Success by chain position, success by task, and score against latency."""

import io
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure as Canvas
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter
from matplotlib.transforms import ScaledTranslation

from udvla_bench.analysis.results import position_rates
from udvla_bench.analysis.run_sets import Cohort, RunSet
from udvla_bench.core.errors import one_line
from udvla_bench.core.files import file_stem
from udvla_bench.reporting.table import Figure
from udvla_bench.reporting.tables.per_task import task_figures
from udvla_bench.reporting.tables.scores import ScoreColumns
from udvla_bench.reporting.tables.speed import speed_figures

# Okabe and Ito's colours, which stay distinct under colour blindness.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#888888")
MARKERS = "osD^vP*X"
MAX_TASKS = 100
_STYLE: Any = {
    "text.parse_math": False, "text.usetex": False, "font.size": 9, "axes.titlelocation": "left",
    "axes.titleweight": "bold", "axes.titlesize": 10, "axes.spines.top": False, "axes.spines.right": False,
    "axes.edgecolor": "#8a94a3", "axes.grid": True, "axes.axisbelow": True, "grid.color": "#e3e7ed",
    "legend.frameon": False, "svg.hashsalt": "udvla-bench", "pdf.fonttype": 42,
}  # fmt: skip


@dataclass(frozen=True)
class Plot:
    title: str
    canvas: Canvas

    def render(self, format: str) -> bytes:
        """The same bytes for the same runs, as "svg", "png" or "pdf"."""
        undated = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}.get(format)
        output = io.BytesIO()
        with _styled():
            self.canvas.savefig(output, format=format, dpi=160, bbox_inches="tight", metadata=undated)
        return output.getvalue()


def make_plots(title: str, run_sets: Sequence[RunSet]) -> list[Plot]:
    """The plots that apply to complete runs of one protocol and split. The best eight are drawn."""
    complete = sorted((e for e in run_sets if e.complete), key=lambda run_set: -(run_set.score().mean or 0))
    shown = complete[: len(COLOURS)]
    if len(complete) > len(shown):
        title += f", best {len(shown)} of {len(complete)}"
    kinds = {"success by position": _positions, "score against latency": _latency, "success by task": _tasks}
    plots = []
    for kind, draw in kinds.items() if shown else ():
        with _styled():
            canvas = Canvas(figsize=(5.6, 3.4))
            axes = canvas.add_subplot(title=f"{one_line(title)}: {kind}")
            if draw(axes, shown):
                _legend(axes, shown)
                plots.append(Plot(f"{title}: {kind}", canvas))
    return plots


def write_plots(cohorts: Sequence[Cohort], folder: Path) -> list[Plot]:
    """Write each protocol's and split's plots as PNG and PDF."""
    plots = []
    for cohort in cohorts:
        for split in dict.fromkeys(run_set.split for run_set in cohort.run_sets):
            run_sets = [run_set for run_set in cohort.run_sets if run_set.split == split]
            plots += make_plots(f"{cohort.title}, {split}" if split else cohort.title, run_sets)
    folder.mkdir(parents=True, exist_ok=True)
    for plot in plots:
        for format in ("png", "pdf"):
            (folder / f"{file_stem(plot.title)}.{format}").write_bytes(plot.render(format))
    return plots


@contextmanager
def _styled() -> Iterator[None]:
    with mpl.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def _positions(axes: Axes, run_sets: list[RunSet]) -> bool:
    positions = np.arange(1, run_sets[0].protocol.chain_length + 1)
    if len(positions) == 1:
        return False
    for index, run_set in enumerate(run_sets):
        rates, low, high = _arrays(
            [Figure.of(rate, 100) for rate in position_rates(run_set.tasks, len(positions))]
        )
        axes.plot(positions, rates, **_look(index), clip_on=False)
        axes.fill_between(positions, low, high, color=COLOURS[index], alpha=0.15, linewidth=0)
    axes.set(xticks=positions, xlabel="Tasks in a row", ylabel="Chains (%), with 95% interval", ylim=(0, 100))
    return True


def _tasks(axes: Axes, run_sets: list[RunSet]) -> bool:
    figures = [
        {task: figure for (_, task), (figure, _) in task_figures(e).items() if figure} for e in run_sets
    ]
    tasks = list(dict.fromkeys(task for by_task in figures for task in by_task))
    if not 1 < len(tasks) <= MAX_TASKS:
        return False
    axes.figure.set_figheight(max(2.4, len(tasks) * (0.17 + 0.06 * len(run_sets))))  # type: ignore[union-attr]
    for index, by_task in enumerate(figures):
        rates, low, high = _arrays(list(by_task.values()))
        rows = np.array([tasks.index(task) for task in by_task]) + 0.7 * ((index + 0.5) / len(run_sets) - 0.5)
        axes.errorbar(
            rates, rows, xerr=(rates - low, high - rates), linestyle="", linewidth=1, **_look(index)
        )
    axes.set_yticks(range(len(tasks)), [_shortened(task) for task in tasks])
    axes.set(xlim=(-2, 102), ylim=(len(tasks) - 0.5, -0.5), xlabel="Success (%), with 95% interval")
    return True


def _latency(axes: Axes, run_sets: list[RunSet]) -> bool:
    """Only runs with the same task groups share the score's axis."""
    protocol = run_sets[0].protocol
    groups = list(dict.fromkeys(group for run_set in run_sets for group in run_set.groups))
    shape = ScoreColumns(protocol.benchmark, protocol.chain_length, groups)
    latencies = []
    for index, run_set in enumerate(run_sets):
        latency, headline = speed_figures(run_set).get("Latency (ms)"), shape.headline_of(run_set)
        if latency and headline:
            score, low, high = _arrays([headline])
            axes.errorbar(
                [latency], score, yerr=(score - low, high - score), capsize=3, clip_on=False, **_look(index)
            )
            latencies.append(latency)
    if not latencies:
        return False
    mixed = len({run.header.hardware for run_set in run_sets for run in run_set.runs}) > 1
    axes.set(xscale="log", xlim=(min(latencies) / 3, max(latencies) * 3), ylim=(0, shape.scale.full))
    axes.set(xlabel="Latency of a call (ms)" + (", on different hardware" if mixed else ""))
    axes.set(ylabel=f"{shape.headline.title}, with 95% interval")
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 3) if max(latencies) < 100 * min(latencies) else (1,)))
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
    axes.xaxis.set_minor_formatter(NullFormatter())
    return True


def _legend(axes: Axes, run_sets: list[RunSet]) -> None:
    handles = [axes.plot([], [], linestyle="", **_look(index))[0] for index in range(len(run_sets))]
    labels = [
        _shortened(e.label) + (f" ({_shortened('; '.join(e.marks))})" if e.marks else "") for e in run_sets
    ]
    below = axes.transAxes + ScaledTranslation(0, -0.47, axes.figure.dpi_scale_trans)
    axes.legend(
        handles, labels, loc="upper left", bbox_to_anchor=(0, 0), bbox_transform=below, borderaxespad=0
    )


def _look(index: int) -> dict:
    return {"color": COLOURS[index], "marker": MARKERS[index], "markersize": 4.5}


def _arrays(figures: list[Figure]) -> np.ndarray:
    return np.array([(figure.value, figure.low, figure.high) for figure in figures], float).reshape(-1, 3).T


def _shortened(text: str, length: int = 70) -> str:
    """Long task names differ at their ends, so the middle goes."""
    return one_line(text if len(text) <= length else f"{text[: length // 3]}…{text[-2 * length // 3 :]}")
