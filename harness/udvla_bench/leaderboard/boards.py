"""One table for each protocol and training split, of runs and of the results quoted for it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from udvla_bench.hashing import fingerprint
from udvla_bench.published.quotes import Quote
from udvla_bench.stats.intervals import Interval
from udvla_bench.stats.ranking import rank_ranges
from udvla_bench.tables.entries import Cohort, Entry, rivals_among
from udvla_bench.tables.layouts import LAYOUTS, layout_of
from udvla_bench.tables.model import Cell, Column, Figure, Link, Row, Table, with_best
from udvla_bench.tables.scores import ScoreColumns, count_cell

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
    entries: tuple[Entry, ...]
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
        for split in dict.fromkeys(entry.split for entry in cohort.entries):
            entries = tuple(entry for entry in cohort.entries if entry.split == split)
            beside = [quote for quote in fitting if quote.trained_like(split)]
            title = _title(cohort.title, split, always=len(entries) < len(cohort.entries))
            boards.append(_board(title, entries, beside, cohort.notes))
    placed = {id(quote) for board in boards for quote in board.quotes}
    alone: dict[str, list[Quote]] = {}
    for quote in quotes:
        if id(quote) not in placed:
            alone.setdefault(fingerprint(quote.protocol, quote.split), []).append(quote)
    for first, *others in alone.values():
        title = layout_of(first.result.benchmark).title_for(first.protocol)
        board = _board(_title(title, first.split, always=False), (), [first, *others], ())
        if any(other.title == board.title for other in boards):
            terms = ", ".join(f"{name} = {value}" for name, value in first.protocol.items())
            board = replace(board, title=f"{board.title}, as published", notes=(f"Protocol: {terms}.",))
        boards.append(board)
    order = {benchmark: place for place, benchmark in enumerate(LAYOUTS)}
    run = {board.shape.benchmark for board in boards if board.entries}
    return sorted(
        boards, key=lambda b: (b.shape.benchmark not in run, order.get(b.shape.benchmark, len(order)))
    )


def board_table(board: Board, page_of: Callable[[Entry], str] | None = None) -> Table:
    """`page_of` gives the address that an entry's name links to."""
    shape = board.shape
    rivals = rivals_among(board.entries, beside_published=bool(board.quotes))
    standings = [
        _measured(entry, shape, rival, page_of) for entry, rival in zip(board.entries, rivals, strict=True)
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
    notes = [RANK_NOTE, *[UNRANKED_NOTE] * bool(unranked), *[QUOTED_NOTE] * bool(board.quotes)]
    if sizes := {q.full_size for q in board.quotes if q.full_size and not q.result.episodes}:
        notes.append(f"Where no count is stated, ties are judged as if it were the full {min(sizes)}.")
    return Table(board.title, columns, tuple(rows), (*notes, *board.notes), name_column=1)


def _title(benchmark: str, split: str | None, *, always: bool) -> str:
    named = always or benchmark.startswith(LAYOUTS["calvin"].title) or split not in (None, benchmark)
    return f"{benchmark}, {split or 'split not stated'}" if named else benchmark


def _board(title: str, entries: tuple[Entry, ...], quotes: list[Quote], notes: tuple[str, ...]) -> Board:
    fields = entries[0].fields if entries else quotes[0].protocol
    layout, chain_length = layout_of(fields["benchmark"]), fields["chain_length"]
    groups = [group for entry in entries for group in entry.groups]
    if quotes:
        groups += [
            *layout.headings,
            *(g for q in quotes if isinstance(q.result.parts, dict) for g in q.result.parts),
        ]
    shape = ScoreColumns(fields["benchmark"], chain_length, layout.ordered(groups))
    return Board(title, shape, entries, tuple(quotes), notes)


def _measured(
    entry: Entry, shape: ScoreColumns, rival: bool, page_of: Callable[[Entry], str] | None
) -> _Standing:
    headline = shape.headline_of(entry)
    name = Link(entry.label, page_of(entry)) if page_of else entry.label
    cells = (name, headline, *shape.parts_of(entry), count_cell(entry), "run record", None)
    score = Interval(headline.value, headline.low, headline.high) if headline and rival else None
    return _Standing(Row(cells, entry.marks), score)


def _quoted(quote: Quote, shape: ScoreColumns) -> _Standing:
    result, source = quote.result, quote.source
    episodes = result.episodes or quote.full_size
    low, high = (
        (float(end) * shape.scale for end in quote.interval(episodes)[1:]) if episodes else (None, None)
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
