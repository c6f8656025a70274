"""Success by chain position, success by task, and score against latency. Seeds of a setting are pooled."""

from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure as Canvas

from udvla_bench.analysis.run_sets import Cohort, RunSet, with_split
from udvla_bench.analysis.seeds import Seeds, pool_seeds
from udvla_bench.core.errors import one_line
from udvla_bench.core.files import file_stem
from udvla_bench.reporting.plots.style import (
    Plot,
    add_legend,
    fit_costs,
    look,
    shortened,
    styled,
    with_errors,
)
from udvla_bench.reporting.tables.per_task import pooled_task_rates
from udvla_bench.reporting.tables.speed import speed_figures

MAX_SERIES = 16
MAX_TASKS = 100


def make_plots(title: str, run_sets: Sequence[RunSet]) -> list[Plot]:
    """The plots that apply to the complete runs of one protocol and split."""
    pools = pool_seeds([run_set for run_set in run_sets if run_set.complete])
    pools.sort(key=lambda pool: -(pool.score().mean or 0))
    if len(pools) > MAX_SERIES:  # From across the range, so that what differs is not what is hidden.
        title += f", {MAX_SERIES} of {len(pools)} settings"
        pools = [pools[round(place)] for place in np.linspace(0, len(pools) - 1, MAX_SERIES)]
    kinds = {"success by position": _positions, "score against latency": _latency, "success by task": _tasks}
    plots = []
    for kind, draw in kinds.items() if pools else ():
        with styled():
            axes = (canvas := Canvas(figsize=(5, 3.4))).add_subplot(title=f"{one_line(title)}: {kind}")
            if draw(axes, pools):
                _explain(axes, pools)
                plots.append(Plot(f"{title}: {kind}", canvas))
    return plots


def write_plots(cohorts: Sequence[Cohort], folder: Path) -> list[Plot]:
    """Write each protocol's and split's plots as PNG and PDF."""
    plots = []
    for cohort in cohorts:
        for split in dict.fromkeys(run_set.split for run_set in cohort.run_sets):
            run_sets = [run_set for run_set in cohort.run_sets if run_set.split == split]
            plots += make_plots(with_split(cohort.title, split) if split else cohort.title, run_sets)
    for plot in plots:
        plot.write(folder, file_stem(plot.title))
    return plots


def _positions(axes: Axes, pools: list[Seeds]) -> bool:
    positions = np.arange(1, pools[0].first.scale.chain_length + 1)
    if len(positions) == 1:
        return False
    for index, pool in enumerate(pools):
        rates, errors = with_errors(pool.position_rates(), 100)
        axes.errorbar(
            positions + _offset(index, pools, 0.3),
            rates,
            errors,
            linewidth=1.2,
            elinewidth=0.6,
            **look(index),
        )
    axes.set(xticks=positions, xlabel="Tasks in a row", ylabel="Chains (%), with 95% interval")
    return True


def _tasks(axes: Axes, pools: list[Seeds]) -> bool:
    figures = [pooled_task_rates(pool) for pool in pools]
    tasks = list(dict.fromkeys(task for by_task in figures for task in by_task))
    if not 1 < len(tasks) <= MAX_TASKS:
        return False
    axes.figure.set_figheight(max(2.4, len(tasks) * (0.17 + 0.04 * len(pools))))  # type: ignore[union-attr]
    for index, by_task in enumerate(figures):
        if by_task:
            rates, errors = with_errors(list(by_task.values()), 100)
            rows = np.array([tasks.index(task) for task in by_task]) + _offset(index, pools, 0.7)
            axes.errorbar(rates, rows, xerr=errors, linestyle="", linewidth=0.8, **look(index))
    axes.set_yticks(range(len(tasks)), [shortened(task, 60) for task in tasks])
    axes.set(ylim=(len(tasks) - 0.5, -0.5), xlabel="Success (%), with 95% interval")
    return True


def _latency(axes: Axes, pools: list[Seeds]) -> bool:
    """Only runs with the same task groups share the score's axis."""
    groups, scale = {group for pool in pools for group in pool.first.groups}, pools[0].first.scale
    latencies = []
    for index, pool in enumerate(pools):
        timed = [ms for member in pool.members if (ms := speed_figures(member).get("Latency (ms)"))]
        if timed and pool.first.groups.keys() == groups:
            latencies.append(fmean(timed))
            axes.errorbar(latencies[-1:], *with_errors([pool.score()], scale.full), capsize=3, **look(index))
    if not latencies:
        return False
    mixed = len({run.header.hardware for pool in pools for member in pool.members for run in member.runs}) > 1
    fit_costs(axes, latencies)
    axes.set(xlabel="Latency of a call (ms)" + (", on different hardware" if mixed else ""))
    axes.set(ylabel=f"{scale.measure.capitalize()}, with 95% interval")
    return True


def _explain(axes: Axes, pools: list[Seeds]) -> None:
    """The legend has the names. Marks stand once below the plot, with a letter where only some have them."""
    marks = dict.fromkeys(mark for pool in pools for mark in pool.marks)
    partial = [mark for mark in marks if not all(mark in pool.marks for pool in pools)]
    letters = {mark: chr(ord("a") + place) for place, mark in enumerate(partial[:26])}
    labels = []
    for pool in pools:
        own = ",".join(letters[mark] for mark in pool.marks if mark in letters)
        seeds = f" ×{len(pool.members)}" if len(pool.members) > 1 else ""
        labels.append(pool.label + seeds + (f" ({own})" if own else ""))
    add_legend(axes, labels)
    notes = [
        shortened(f"({letters[mark]}) {mark}" if mark in letters else f"All: {mark}", 90) for mark in marks
    ]
    if any(len(pool.members) > 1 for pool in pools):
        notes.append("×N: the mean of N seeds")
    place = {"xycoords": "axes fraction", "xytext": (0, -34), "textcoords": "offset points"}
    axes.annotate("\n".join(notes), (0, 0), va="top", fontsize=7, color="#5d6879", **place)  # type: ignore[arg-type]


def _offset(index: int, pools: list[Seeds], width: float) -> float:
    """Series stand side by side, so that their intervals do not hide each other."""
    return width * ((index + 0.5) / len(pools) - 0.5)
