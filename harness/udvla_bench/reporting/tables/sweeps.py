"""A row for each point of a sweep."""

from udvla_bench.analysis.sweeps import Sweep
from udvla_bench.core.benchmark import benchmark_named
from udvla_bench.reporting.table import Column, Figure, Row, Table, only_if
from udvla_bench.reporting.tables.ablations import score_cells, setting_notes
from udvla_bench.reporting.tables.scores import ScoreColumns


def sweep_table(sweep: Sweep) -> Table:
    settings, scale = sweep.settings, sweep.scale
    shape = ScoreColumns(sweep.benchmark, scale.chain_length, list(settings[0].run_sets[0].groups))
    costs = {
        "GFLOPs/chunk": [point.gflops for point in sweep.points],
        "Latency (ms)": [point.latency_ms for point in sweep.points],
    }
    known = {title: values for title, values in costs.items() if any(values)}
    columns = (
        *(Column(key.capitalize()) for key in sweep.varied),
        Column("Seeds", 0),
        Column(shape.headline.title, scale.digits, intervals=True),
        Column("Difference", scale.digits, intervals=True, signed=True),
        *(Column(title, 1 if min(filter(None, values)) >= 1 else 3) for title, values in known.items()),
    )
    rows = []
    for place, (point, setting) in enumerate(zip(sweep.points, settings, strict=True)):
        cells = (
            *map(str, point.values.values()),
            *score_cells(setting, settings[0], scale.full),
            *(Figure(values[place]) if values[place] else None for values in known.values()),
        )
        rows.append(
            Row(cells, tuple(dict.fromkeys(m for run_set in setting.run_sets for m in run_set.marks)))
        )
    untimed = "Latency (ms)" in known and not all(point.timing for point in sweep.points)
    notes = setting_notes(shape, settings, "first") + only_if(
        untimed, "Latency is that of the calls in these runs, which shared the machine with the simulators."
    )
    varied = " and ".join(sweep.varied)
    title = f"{sweep.label} on {benchmark_named(sweep.benchmark).title}, by {varied}"
    return Table(title, columns, tuple(rows), tuple(notes))
