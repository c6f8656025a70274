"""How fast policies decode."""

import math
from collections.abc import Sequence

from udvla_bench.analysis.run_sets import Cohort, RunSet
from udvla_bench.core.benchmark import benchmark_named
from udvla_bench.records.schema import Hardware
from udvla_bench.records.timing import Timing
from udvla_bench.reporting.table import Column, Figure, Row, Table, only_if

CHUNK_NOTE = (
    "ms/chunk is the policy's time over the chunks it returned; latency is how long a batched call took."
)
TOKEN_NOTE = (
    "Tokens/s is the policy's output tokens over its decoding time. A policy that predicts an image counts "
    "its tokens too, whichever decoder fills them."
)
_TIMING_COLUMNS = {
    "batch_size": Column("Batch", 0),
    "median_ms": Column("Median", 1, "Latency (ms)"),
    "p95_ms": Column("95th pct.", 1, "Latency (ms)"),
    "chunks_per_s": Column("Chunks/s", 2),
    "tokens_per_chunk": Column("Tokens/chunk", 1),
    "tokens_per_s": Column("Tokens/s", 1),
    "forward_passes": Column("Passes/chunk", 1),
    "peak_memory_gb": Column("Memory (GB)", 1),
}


def hardware_name(hardware: Hardware | None) -> str | None:
    if hardware is None:
        return None
    if hardware.gpus:
        return ", ".join(f"{hardware.gpus.count(gpu)} × {gpu}" for gpu in dict.fromkeys(hardware.gpus))
    return f"{hardware.cpu}, {hardware.cores} cores"


def speed_figures(run_set: RunSet) -> dict[str, float]:
    """By column title, the figures that the records allow."""
    timings = [results.effort for results in run_set.results]

    def decoded(name: str) -> float | None:
        counts = [timing.decode[name] for timing in timings if name in timing.decode]
        return sum(counts) if counts else None

    chunks = sum(timing.chunks for timing in timings)
    ratios = {
        "ms/chunk": (1000 * sum(timing.policy_seconds for timing in timings) or None, chunks),
        "Latency (ms)": (1000 * sum(timing.latency_seconds for timing in timings) or None, chunks),
        "Tokens/chunk": (decoded("tokens"), chunks),
        "Tokens/s": (decoded("tokens"), decoded("decode_seconds")),
        "Passes/chunk": (decoded("forward_passes"), chunks),
        "Malformed (%)": (decoded("malformed"), chunks / 100),
    }
    figures = {title: count / per for title, (count, per) in ratios.items() if count is not None and per}
    return {title: figure for title, figure in figures.items() if math.isfinite(figure)}


def speed_tables(cohort: Cohort) -> list[Table]:
    """One table, or none if no policy was timed."""
    timed = [(run_set, figures) for run_set in cohort.run_sets if (figures := speed_figures(run_set))]
    titles = list(dict.fromkeys(title for _, figures in timed for title in figures))
    columns = (Column("Policy"), *(Column(t, 2 if "ms" in t else 1) for t in titles), Column("Hardware"))
    rows = []
    for run_set, figures in timed:
        hardware = "; ".join(dict.fromkeys(hardware_name(run.header.hardware) or "" for run in run_set.runs))
        cells = [Figure(figures[title]) if title in figures else None for title in titles]
        rows.append(Row((run_set.label, *cells, hardware or None), run_set.marks))
    notes = (CHUNK_NOTE, TOKEN_NOTE) if "Tokens/s" in titles else (CHUNK_NOTE,)
    return [Table(f"{cohort.title}: decode speed", columns, tuple(rows), notes)] if rows else []


def timing_tables(runs: Sequence[Timing]) -> list[Table]:
    """For each benchmark, a row for each batch size of the runs that `speed` wrote."""
    benchmarks = dict.fromkeys(run.header.suite.protocol.benchmark for run in runs)
    return [
        _timing_table(name, [run for run in runs if run.header.suite.protocol.benchmark == name])
        for name in benchmarks
    ]


def _timing_table(benchmark: str, runs: list[Timing]) -> Table:
    records = [run.speed for run in runs]
    batches = [batch for record in records for batch in record.batches]
    fields = [name for name in _TIMING_COLUMNS if any(getattr(batch, name) is not None for batch in batches)]
    limited = any(batch.share_of_limit for batch in batches)
    rows = []
    for run, record in zip(runs, records, strict=True):
        header = run.header
        for batch in record.batches:
            cells = [
                None if getattr(batch, name) is None else Figure(getattr(batch, name)) for name in fields
            ]
            limit = f"{batch.share_of_limit:.0%} of {batch.limited_by}" if batch.share_of_limit else None
            marks = (*header.suite.caveats, *header.policy.caveats)
            rows.append(
                Row((header.label, *cells, *only_if(limited, limit), record.device), marks, str(run.folder))
            )
    columns = [*(_TIMING_COLUMNS[name] for name in fields), *only_if(limited, Column("Device limit"))]
    notes = only_if("tokens_per_s" in fields, TOKEN_NOTE) + [
        note for record in records for note in record.notes
    ]
    title = f"{benchmark_named(benchmark).title}: timed calls"
    return Table(
        title, (Column("Policy"), *columns, Column("Device")), tuple(rows), tuple(dict.fromkeys(notes))
    )
