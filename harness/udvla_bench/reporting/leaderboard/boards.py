"""One table for each protocol and training split, of runs and of the results quoted for it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from udvla_bench.analysis.intervals import Interval
from udvla_bench.analysis.ranking import rank_ranges
from udvla_bench.analysis.run_sets import Cohort, RunSet, rivals_among, with_split
from udvla_bench.analysis.seeds import Seeds, pool_seeds
from udvla_bench.core.benchmark import benchmark_named, installed_benchmarks
from udvla_bench.core.entry_points import installed, load_entry_point
from udvla_bench.core.hashing import fingerprint
from udvla_bench.records.verification import is_verified
from udvla_bench.reporting.published.quotes import Quote
from udvla_bench.reporting.table import Cell, Column, Counted, Figure, Link, Row, Table, only_if, with_best
from udvla_bench.reporting.tables.scores import INTERVAL_NOTE, ScoreColumns, average_notes, count_cell

RANK_NOTE = "A rank such as 2–5 is a tie: noise leaves each of those places open."
UNRANKED_NOTE = "Rows without a rank have caveats, are incomplete, or lack a suite or an episode count."
REFERENCE_NOTE = "The last rows are references: a scripted expert is a ceiling, and random actions a floor."
QUOTED_NOTE = (
    "Quoted rows were not run here, and most sources leave parts of their protocol unstated. "
    "Their intervals are computed from the counts that they state."
)


@dataclass(frozen=True)
class Board:
    title: str
    shape: ScoreColumns
    pools: tuple[Seeds, ...]
    quotes: tuple[Quote, ...]
    notes: tuple[str, ...] = ()
    references: tuple[Seeds, ...] = ()
    """Floors and experts, which have no training split."""

    @property
    def run_sets(self) -> list[RunSet]:
        return [member for pool in self.pools for member in pool.members]


@dataclass(frozen=True)
class _Standing:
    row: Row
    """Without its rank."""
    score: Interval | None
    """None keeps the row out of the ranking."""


def make_boards(cohorts: Sequence[Cohort], quotes: Sequence[Quote]) -> list[Board]:
    """In the order of the installed benchmarks. Quotes that no run stands beside get boards of their own."""
    boards = []
    for cohort in cohorts:
        fitting = [quote for quote in quotes if quote.fits(cohort.fields) and not cohort.fields["table"]]
        needs_split = benchmark_named(cohort.protocol.benchmark).needs_split
        references = tuple(pool_seeds([run_set for run_set in cohort.run_sets if _is_reference(run_set)]))
        policies = [run_set for run_set in cohort.run_sets if not _is_reference(run_set)]
        splits = dict.fromkeys(
            [each.split for each in policies] or [quote.split for quote in fitting] or [None]
        )
        for split in splits:
            pools = tuple(pool_seeds([run_set for run_set in policies if run_set.split == split]))
            beside = [quote for quote in fitting if quote.trained_like(split)]
            title = _title(cohort.title, split, always=needs_split or len(splits) > 1)
            boards.append(_board(title, pools, beside, cohort.notes, references))
    placed = {id(quote) for board in boards for quote in board.quotes}
    alone: dict[str, list[Quote]] = {}
    for quote in quotes:
        if id(quote) not in placed:
            alone.setdefault(fingerprint(quote.protocol, quote.split), []).append(quote)
    for first, *others in alone.values():
        benchmark = benchmark_named(first.result.benchmark)
        title = _title(benchmark.title_for(first.protocol), first.split, always=benchmark.needs_split)
        board = _board(title, (), [first, *others], ())
        if any(other.title == board.title for other in boards):
            terms = ", ".join(f"{name} = {value}" for name, value in first.protocol.items())
            board = replace(board, title=f"{board.title}, as published", notes=(f"Protocol: {terms}.",))
        boards.append(board)
    order = {benchmark: place for place, benchmark in enumerate(installed_benchmarks())}
    return sorted(boards, key=lambda board: (order.get(board.shape.benchmark, len(order)), not board.quotes))


def board_table(board: Board, page_of: Callable[[Seeds], str] | None = None) -> Table:
    """`page_of` gives the address that a measured row's name links to."""
    shape = board.shape
    rivals = rivals_among([pool.first for pool in board.pools], beside_published=bool(board.quotes))
    standings = [
        _measured(pool, shape, rival, page_of) for pool, rival in zip(board.pools, rivals, strict=True)
    ]
    standings += [_quoted(quote, shape) for quote in board.quotes]
    ranked = sorted(((s.score, s.row) for s in standings if s.score), key=lambda pair: -pair[0].mean)
    ranks = [str(a) if a == b else f"{a}–{b}" for a, b in rank_ranges([score for score, _ in ranked])]
    shown_ranks = ranks if len(ranks) > 1 else [None] * len(ranks)  # A lone row has beaten nothing.
    rows = [
        replace(row, cells=(rank, *row.cells)) for rank, (_, row) in zip(shown_ranks, ranked, strict=True)
    ]
    unranked = [standing.row for standing in standings if not standing.score]
    references = [_measured(pool, shape, False, page_of).row for pool in board.references]
    for section, others in (("unranked", unranked), ("reference", references)):
        rows += [
            replace(row, cells=(None, *row.cells), section=section) for row in sorted(others, key=_from_best)
        ]
    columns = (
        Column("Rank"),
        Column("Policy"),
        shape.headline,
        *shape.parts,
        shape.count,
        Column("Evidence"),
    )
    columns += (Column("Source"),) if board.quotes else ()
    rows = [replace(row, cells=row.cells[: len(columns)]) for row in rows]
    rows = with_best(columns, rows, [not row.section for row in rows])
    notes = [*only_if(len(ranks) > 1, RANK_NOTE), INTERVAL_NOTE, *only_if(unranked, UNRANKED_NOTE)]
    notes += only_if(references, REFERENCE_NOTE) + only_if(board.quotes, QUOTED_NOTE)
    if sizes := {q.full_size for q in board.quotes if q.full_size and not q.result.episodes}:
        notes.append(f"Where no count is stated, ties are judged as if it were the full {min(sizes)}.")
    cautions = (*average_notes(shape, board.run_sets), *board.notes)
    return Table(board.title, columns, tuple(rows), tuple(notes), name_column=1, cautions=cautions)


def _from_best(row: Row) -> tuple[int, float]:
    """Rows without a headline go by their parts, and incomplete ones come last, by their lower bound."""
    headline, *rest = row.cells[1:]
    if isinstance(headline, Figure):
        return (0, -headline.value) if headline.value is not None else (2, -(headline.low or 0))
    return 1, -next((cell.value for cell in rest if isinstance(cell, Figure) and cell.value is not None), 0)


def _is_reference(run_set: RunSet) -> bool:
    header = run_set.runs[0].header
    if header.hardware is None or header.policy.name not in installed("policy"):
        return False
    return bool(getattr(load_entry_point("policy", header.policy.name), "is_reference", False))


def _title(benchmark: str, split: str | None, *, always: bool) -> str:
    named = always or split not in (None, benchmark)
    return with_split(benchmark, split) if named else benchmark


def _board(
    title: str,
    pools: tuple[Seeds, ...],
    quotes: list[Quote],
    notes: tuple[str, ...],
    references: tuple[Seeds, ...] = (),
) -> Board:
    run_sets = [pool.first for pool in (*pools, *references)]
    fields = run_sets[0].fields if run_sets else quotes[0].protocol
    benchmark, chain_length = benchmark_named(fields["benchmark"]), fields["chain_length"]
    groups = [group for run_set in run_sets for group in run_set.groups]
    if quotes:
        groups += [
            *benchmark.headings,
            *(g for q in quotes if isinstance(q.result.parts, dict) for g in q.result.parts),
        ]
    shape = ScoreColumns(fields["benchmark"], chain_length, benchmark.ordered(groups))
    return Board(title, shape, pools, tuple(quotes), notes, references)


def _measured(
    pool: Seeds, shape: ScoreColumns, rival: bool, page_of: Callable[[Seeds], str] | None
) -> _Standing:
    headline = shape.headline_of(pool)
    name = Link(pool.label, page_of(pool)) if page_of else pool.label
    cells = (name, headline, *shape.parts_of(pool), count_cell(pool), _evidence(pool), None)
    score = Interval(headline.value, headline.low, headline.high) if headline and rival else None
    return _Standing(Row(cells, pool.marks), score)


def _evidence(pool: Seeds) -> str:
    runs = [run for member in pool.members for run in member.runs]
    if any(run.header.hardware is None for run in runs):
        return "imported trials"
    kind = f"{len(pool.members)} seeds" if len(pool.members) > 1 else "run record"
    return f"{kind}, verified" if all(is_verified(run.folder) for run in runs) else kind


def _quoted(quote: Quote, shape: ScoreColumns) -> _Standing:
    result = quote.result
    episodes = result.episodes or quote.full_size
    low, high = (
        (float(end) * shape.scale.full for end in quote.interval(episodes)[1:]) if episodes else (None, None)
    )
    headline = Figure(result.score, low, high) if result.episodes else Figure(result.score)
    count: Cell = Figure(result.episodes) if result.episodes else None
    if result.episodes and result.repeats and result.repeats > 1:
        count = Counted(f"{result.episodes} × {result.repeats}", result.episodes * result.repeats)
    evidence = "quoted, second-hand" if result.second_hand else "quoted"
    cells = (result.model, headline, *quote.parts_in(shape), count, evidence, quote.link())
    row = Row(cells, tuple(quote.remarks(shape)), quoted=True)
    return _Standing(row, Interval(result.score, low, high) if episodes else None)
