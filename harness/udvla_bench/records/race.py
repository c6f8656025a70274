"""`race.json`: how a race stands. It lies beside an ordinary run folder for each contestant."""

from typing import Literal

from udvla_bench.core.options import Frozen

FORMAT_VERSION = 1


class Gap(Frozen):
    """In the unit of the score. The interval holds wherever the race stopped."""

    mean: float
    low: float
    high: float


class ContestantRecord(Frozen):
    label: str
    folder: str
    """Inside the race's folder."""
    played: int
    """Episodes with a score, counting repeats."""
    judged: int
    """How many of the order's first episodes the figures below rest on."""
    mean: float | None
    """Biased by the stopping, unless all episodes were played."""
    gap_to_leader: Gap | None
    dropped_by: str | None


class RaceRecord(Frozen):
    format_version: int = FORMAT_VERSION
    benchmark: str
    chain_length: int
    seed: int
    margin: float | None
    ending: Literal["decided", "margin", "exhausted", "budget", "incomplete"]
    winner: str | None
    verdict: str
    planned: int
    """Episodes of one full run, counting repeats."""
    saved: int
    """Those that full runs of all contestants would have played besides."""
    contestants: tuple[ContestantRecord, ...]
    """The leader first, and those that were dropped first last."""
