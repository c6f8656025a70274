"""One table for each protocol and training split, of runs and of the results quoted for it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from udvla_bench.analysis.intervals import Interval
from udvla_bench.analysis.ranking import rank_ranges
from udvla_bench.analysis.run_sets import Cohort, RunSet, rivals_among
from udvla_bench.core.benchmark import benchmark_named, installed_benchmarks
from udvla_bench.core.hashing import fingerprint
from udvla_bench.reporting.published.quotes import Quote
from udvla_bench.reporting.table import Cell, Column, Figure, Link, Row, Table, only_if, with_best
from udvla_bench.reporting.tables.scores import ScoreColumns, count_cell

RANK_NOTE = "A rank such as 2–5 is a tie: noise leaves each of those places open. Brackets are 95% intervals."
UNRANKED_NOTE = "Rows without a rank have caveats, are incomplete, or lack a suite or an episode count."
QUOTED_NOTE = (
    "Quoted rows were not run here, and most sources leave parts of their protocol unstated. "
    "Their intervals are computed from the counts that they state."
)


@dataclass(frozen=True)
class Board:
    title: str
    shape: ScoreColumns
    run_sets: tuple[RunSet, ...]
    quotes: tuple[Quote, ...]
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class _Standing:
    row: Row
    """Without its rank."""
    score: Interval | None
    """None keeps the row out of the ranking."""


def make_boards(cohorts: Sequence[Cohort], quotes: Sequence[Quote]) -> list[Board]:
    """Benchmarks that have runs come first. Quotes that no run stands beside get boards of their own."""
    boards = []
    for cohort in cohorts:
        fitting = [quote for quote in quotes if quote.fits(cohort.fields) and not cohort.fields["table"]]
        needs_split = benchmark_named(cohort.protocol.benchmark).needs_split
        for split in dict.fromkeys(run_set.split for run_set in cohort.run_sets):
            run_sets = tuple(run_set for run_set in cohort.run_sets if run_set.split == split)
            beside = [quote for quote in fitting if quote.trained_like(split)]
            title = _title(cohort.title, split, always=needs_split or len(run_sets) < len(cohort.run_sets))
            boards.append(_board(title, run_sets, beside, cohort.notes))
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
    run = {board.shape.benchmark for board in boards if board.run_sets}
    return sorted(
        boards, key=lambda b: (b.shape.benchmark not in run, order.get(b.shape.benchmark, len(order)))
    )


def board_table(board: Board, page_of: Callable[[RunSet], str] | None = None) -> Table:
    """`page_of` gives the address that a measured row's name links to."""
    shape = board.shape
    rivals = rivals_among(board.run_sets, beside_published=bool(board.quotes))
    standings = [
        _measured(run_set, shape, rival, page_of)
        for run_set, rival in zip(board.run_sets, rivals, strict=True)
    ] + [_quoted(quote, shape) for quote in board.quotes]
    ranked = sorted(((s.score, s.row) for s in standings if s.score), key=lambda pair: -pair[0].mean)
    ranks = [str(a) if a == b else f"{a}–{b}" for a, b in rank_ranges([score for score, _ in ranked])]
    rows = [replace(row, cells=(rank, *row.cells)) for rank, (_, row) in zip(ranks, ranked, strict=True)]
    unranked = [standing.row for standing in standings if not standing.score]
    rows += [replace(row, cells=(None, *row.cells), section="unranked") for row in unranked]
    columns = (Column("Rank"), Column("Policy"), shape.headline, *shape.parts, shape.count)
    columns += (Column("Evidence"), Column("Source")) if board.quotes else ()
    rows = [replace(row, cells=row.cells[: len(columns)]) for row in rows]
    rows = with_best(columns, rows, [not row.section for row in rows])
    notes = [RANK_NOTE, *only_if(unranked, UNRANKED_NOTE), *only_if(board.quotes, QUOTED_NOTE)]
    if sizes := {q.full_size for q in board.quotes if q.full_size and not q.result.episodes}:
        notes.append(f"Where no count is stated, ties are judged as if it were the full {min(sizes)}.")
    return Table(board.title, columns, tuple(rows), (*notes, *board.notes), name_column=1)


def _title(benchmark: str, split: str | None, *, always: bool) -> str:
    named = always or split not in (None, benchmark)
    return f"{benchmark}, {split or 'split not stated'}" if named else benchmark


def _board(title: str, run_sets: tuple[RunSet, ...], quotes: list[Quote], notes: tuple[str, ...]) -> Board:
    fields = run_sets[0].fields if run_sets else quotes[0].protocol
    benchmark, chain_length = benchmark_named(fields["benchmark"]), fields["chain_length"]
    groups = [group for run_set in run_sets for group in run_set.groups]
    if quotes:
        groups += [
            *benchmark.headings,
            *(g for q in quotes if isinstance(q.result.parts, dict) for g in q.result.parts),
        ]
    shape = ScoreColumns(fields["benchmark"], chain_length, benchmark.ordered(groups))
    return Board(title, shape, run_sets, tuple(quotes), notes)


def _measured(
    run_set: RunSet, shape: ScoreColumns, rival: bool, page_of: Callable[[RunSet], str] | None
) -> _Standing:
    headline = shape.headline_of(run_set)
    name = Link(run_set.label, page_of(run_set)) if page_of else run_set.label
    cells = (name, headline, *shape.parts_of(run_set), count_cell(run_set), "run record", None)
    score = Interval(headline.value, headline.low, headline.high) if headline and rival else None
    return _Standing(Row(cells, run_set.marks), score)


def _quoted(quote: Quote, shape: ScoreColumns) -> _Standing:
    result, source = quote.result, quote.source
    episodes = result.episodes or quote.full_size
    low, high = (
        (float(end) * shape.scale.full for end in quote.interval(episodes)[1:]) if episodes else (None, None)
    )
    headline = Figure(result.score, low, high) if result.episodes else Figure(result.score)
    given = result.parts
    parts: list[Cell] = [None] * len(shape.parts)
    if given and isinstance(given, list):
        parts = [Figure(rate) for rate in given]
    elif parts and given and isinstance(given, dict):
        parts = [Figure(given[group]) if group in given else None for group in shape.groups]
    count: Cell = Figure(result.episodes) if result.episodes else None
    if result.episodes and (result.repeats or 1) > 1:
        count = f"{result.episodes} × {result.repeats}"
    where = ", ".join(str(part) for part in (result.cites, result.location) if part)
    link = Link(source.title, str(source.url), where) if source.url else source.title
    evidence = "quoted, second-hand" if result.second_hand else "quoted"
    marks = [result.note] if result.note else []
    if quote.mismatch is not None:
        marks.insert(0, f"Does not add up: its parts give {shape.headline.number(quote.mismatch)}.")
    row = Row((result.model, headline, *parts, count, evidence, link), tuple(marks), quoted=True)
    return _Standing(row, Interval(result.score, low, high) if episodes else None)
