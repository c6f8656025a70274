"""How fast policies decode."""

from udvla_bench.records.schema import Hardware
from udvla_bench.tables.entries import Cohort, Entry
from udvla_bench.tables.model import Column, Figure, Row, Table

CHUNK_NOTE = (
    "ms/chunk is the policy's time over the chunks it returned; latency is how long a batched call took."
)
TOKEN_NOTE = "Tokens/s is the output tokens that the policy counted over its decoding time."


def hardware_name(hardware: Hardware | None) -> str | None:
    if hardware is None:
        return None
    if hardware.gpus:
        return ", ".join(f"{hardware.gpus.count(gpu)} × {gpu}" for gpu in dict.fromkeys(hardware.gpus))
    return f"{hardware.cpu}, {hardware.cores} cores"


def speed_figures(entry: Entry) -> dict[str, float]:
    """By column title, the figures that the entry's records allow."""
    timings = [results.timing for results in entry.results]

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
    return {title: count / per for title, (count, per) in ratios.items() if count is not None and per}


def speed_tables(cohort: Cohort) -> list[Table]:
    """One table, or none if no entry was timed."""
    timed = [(entry, figures) for entry in cohort.entries if (figures := speed_figures(entry))]
    titles = list(dict.fromkeys(title for _, figures in timed for title in figures))
    columns = (Column("Policy"), *(Column(t, 2 if "ms" in t else 1) for t in titles), Column("Hardware"))
    rows = []
    for entry, figures in timed:
        hardware = "; ".join(dict.fromkeys(hardware_name(run.header.hardware) or "" for run in entry.runs))
        cells = [Figure(figures[title]) if title in figures else None for title in titles]
        rows.append(Row((entry.label, *cells, hardware or None), entry.marks))
    notes = (CHUNK_NOTE, TOKEN_NOTE) if "Tokens/s" in titles else (CHUNK_NOTE,)
    return [Table(f"{cohort.title}: decode speed", columns, tuple(rows), notes)] if rows else []
