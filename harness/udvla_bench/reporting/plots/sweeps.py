"""A sweep's score against its first value, its arithmetic and its latency."""

from collections import defaultdict

from matplotlib.axes import Axes
from matplotlib.figure import Figure as Canvas

from udvla_bench.analysis.sweeps import Sweep
from udvla_bench.core.benchmark import benchmark_named
from udvla_bench.core.errors import one_line
from udvla_bench.reporting.plots.style import (
    Plot,
    add_legend,
    fit_costs,
    look,
    shortened,
    styled,
    with_errors,
)


def sweep_plot(sweep: Sweep) -> Plot:
    """The sweep must be complete. Each combination of the further keys is a line."""
    key, *others = sweep.points[0].values
    lines = defaultdict(list)
    for place, point in enumerate(sweep.points):
        lines[", ".join(f"{name}={point.values[name]}" for name in others)].append(place)
    panels: dict[str, list] = {sweep.varied[0]: [point.values[key] for point in sweep.points]}
    for name, costs in (
        ("GFLOPs for a chunk", [point.gflops for point in sweep.points]),
        ("Latency of a call (ms)", [point.latency_ms for point in sweep.points]),
    ):
        if all(costs) and key != "suite_wrapper":
            panels[name] = costs
    title = one_line(f"{sweep.label} on {benchmark_named(sweep.benchmark).title}")
    with styled():
        canvas = Canvas(figsize=(max(4.5, 3 * len(panels)), 3))
        row = canvas.subplots(1, len(panels), sharey=True, squeeze=False)[0]
        for axes, (name, values) in zip(row, panels.items(), strict=True):
            _draw(axes, sweep, list(lines.values()), values, joined=axes is row[0])
            axes.set_xlabel(one_line(name[:1].upper() + name[1:]))
        row[0].set(title=title, ylabel=f"{sweep.scale.measure.capitalize()}, with 95% interval")
        if others:
            add_legend(row[-1], list(lines))
    return Plot(title, canvas)


def _draw(axes: Axes, sweep: Sweep, lines: list[list[int]], values: list, *, joined: bool) -> None:
    is_numeric = all(type(value) in (int, float) for value in values)
    names = list(dict.fromkeys(map(str, values)))
    xs = values if is_numeric else [names.index(str(value)) for value in values]
    for index, places in enumerate(lines):
        ordered = sorted(places, key=xs.__getitem__)
        means, errors = with_errors([sweep.settings[place].mean() for place in ordered], sweep.scale.full)
        style = "-" if joined and is_numeric else ""
        axes.errorbar(
            [xs[place] for place in ordered], means, errors, capsize=2, linestyle=style, **look(index)
        )
    if not is_numeric:
        axes.set_xticks(range(len(names)), [shortened(name, 28) for name in names], rotation=35, ha="right")
        axes.set_xlim(-0.5, len(names) - 0.5)
        return
    fit_costs(axes, xs)
    if joined:
        axes.set_xticks(sorted(set(xs)), [f"{x:g}" for x in sorted(set(xs))])
