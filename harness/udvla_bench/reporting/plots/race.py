"""Each contestant's mean as the race went on."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure as Canvas

from udvla_bench.analysis.intervals import Floats
from udvla_bench.analysis.scale import Scale
from udvla_bench.core.benchmark import benchmark_named
from udvla_bench.records.race import RaceRecord
from udvla_bench.reporting.plots.style import Plot, add_legend, look, styled

_UNSETTLED_SHARE = 0.05
"""The first means swing over the whole range, which would flatten the rest."""


def race_plot(race: RaceRecord, running_means: Sequence[Floats]) -> Plot:
    scale, title = Scale(race.chain_length), f"{benchmark_named(race.benchmark).title}: race"
    longest = max(map(len, running_means))
    with styled():
        axes = (canvas := Canvas(figsize=(5.6, 3.4))).add_subplot(title=title)
        for index, means in enumerate(running_means):
            first = min(int(_UNSETTLED_SHARE * longest), len(means) // 2)
            counts = np.arange(first, len(means)) + 1
            axes.plot(
                counts, means[first:], markevery=[-1] if len(means) else None, linewidth=1.2, **look(index)
            )
        axes.set(
            xlabel=f"{scale.unit.capitalize()} played. A line ends where its policy stopped", xlim=(0, None)
        )
        axes.set(ylabel=f"{scale.measure.capitalize()} so far")
        add_legend(axes, [each.label for each in race.contestants])
    return Plot(title, canvas)
