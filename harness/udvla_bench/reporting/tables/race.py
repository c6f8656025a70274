"""How a race ended."""

from udvla_bench.analysis.scale import Scale
from udvla_bench.core.benchmark import benchmark_named
from udvla_bench.records.race import RaceRecord
from udvla_bench.reporting.table import Column, Figure, Row, Table, only_if

_STOPPED = "stopped early, which biases the mean: complete it with `run` before quoting a score"


def race_table(race: RaceRecord) -> Table:
    scale, full = Scale(race.chain_length), race.planned * len(race.contestants)
    columns = (
        Column("Policy"),
        Column("Outcome"),
        Column("Played", 0),
        Column("Mean so far", scale.digits),
        Column("Against the leader", scale.digits, intervals=True, signed=True),
    )
    rows = []
    for each in race.contestants:
        outcome = "winner" if each.label == race.winner else "standing"
        if each.dropped_by:
            outcome = f"out after {each.judged}"
        mean, gap = None if each.mean is None else Figure(each.mean), each.gap_to_leader
        behind = Figure(gap.mean, gap.low, gap.high) if gap else None
        cells = (each.label, outcome, Figure(each.played), mean, behind)
        rows.append(Row(cells, tuple(only_if(each.played < race.planned, _STOPPED))))
    notes = (
        "Brackets hold at least 95% of the time, wherever the race stops.",
        f"{full - race.saved} of {full} {scale.unit} were played: {race.saved / full:.0%} saved.",
        race.verdict,
    )
    return Table(
        f"{benchmark_named(race.benchmark).title}: race on {scale.measure}", columns, tuple(rows), notes
    )
