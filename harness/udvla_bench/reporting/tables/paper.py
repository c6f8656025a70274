"""A benchmark's table as papers print it: chosen published rows above the user's own."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated

from pydantic import Field

from udvla_bench.analysis.run_sets import Cohort, rivals_among, split_name
from udvla_bench.analysis.seeds import Seeds, pool_seeds
from udvla_bench.core.benchmark import benchmark_named
from udvla_bench.core.errors import UsageError, unknown_name
from udvla_bench.core.options import Label, Section, SomeOf
from udvla_bench.reporting.published.quotes import Quote
from udvla_bench.reporting.table import Cell, Citation, Column, Figure, Link, Row, Table, only_if, with_best
from udvla_bench.reporting.tables.scores import ScoreColumns, average_notes, count_cell

Key = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9:._/+-]*$")]
"""What LaTeX takes as it is in a label or a citation."""
_QUOTED = "Cited rows are quoted from the work cited, and were not run here."


class PaperTable(Section):
    suite: str | None = None
    """In a study: the label of the suite whose runs it shows, or of one of that benchmark's."""
    published: SomeOf[str] | None = None
    """Models, each with its split in brackets where that is not the runs': "GR-1 (ABC->D)"."""
    rows: SomeOf[str] | None = None
    """Runs' labels and published models, in order. By default `published` and then all runs."""
    columns: SomeOf[str] | None = None
    """Headings, in order. The count of episodes and the split can be chosen too."""
    names: dict[str, Label] = {}
    """What to print in place of a row's name or a heading."""
    cite: dict[str, Key] = {}
    """Keys of your own bibliography, by model."""
    caption: Label | None = None
    label: Key | None = None
    intervals: bool = True
    notes: bool = False
    """Also print what the sources note of their figures."""


@dataclass(frozen=True)
class _Entry:
    name: str
    split: str | None
    content: Quote | Seeds


def paper_tables(cohorts: Sequence[Cohort], quotes: Sequence[Quote], choice: PaperTable) -> list[Table]:
    """One for each protocol among the runs. Each takes those of the chosen names that it has."""
    offered = [_entries(cohort, quotes) for cohort in cohorts]
    every = [entry for entries in offered for entry in entries]
    for name in (*(choice.published or ()), *(choice.rows or ())):
        if not _named(name, every):
            raise unknown_name("run or published model", name, dict.fromkeys(entry.name for entry in every))
    tables = [
        _table(cohort, chosen, choice)
        for cohort, entries in zip(cohorts, offered, strict=True)
        if (chosen := _choose(entries, cohort, choice))
    ]
    headings = [column.title for table in tables for column in table.columns]
    for kind, asked, known in (
        ("column", choice.columns or (), headings),
        ("row or column to rename", choice.names, [*headings, *(entry.name for entry in every)]),
        ("model to cite", choice.cite, [entry.name for entry in every]),
    ):
        if unknown := [name for name in asked if name.casefold() not in map(str.casefold, known)]:
            raise unknown_name(kind, unknown[0], dict.fromkeys(known))
    return [_with_columns(table, choice) for table in tables]


def _entries(cohort: Cohort, quotes: Sequence[Quote]) -> list[_Entry]:
    own = [quote for quote in quotes if quote.result.benchmark == cohort.protocol.benchmark]
    entries = [_Entry(quote.result.model, quote.split, quote) for quote in own if not cohort.fields["table"]]
    for split in dict.fromkeys(run_set.split for run_set in cohort.run_sets):
        pools = pool_seeds([run_set for run_set in cohort.run_sets if run_set.split == split])
        entries += [_Entry(pool.label, split, pool) for pool in pools]
    return entries


def _named(text: str, entries: Sequence[_Entry]) -> list[_Entry]:
    """By their name, with or without their split, or else by what stands before a bracket in it."""

    def plain(name: str) -> str | None:
        return split_name(" ".join(name.casefold().split()))

    exact = [e for e in entries if plain(text) in (plain(e.name), plain(f"{e.name} ({e.split})"))]
    return exact or [entry for entry in entries if plain(text) == plain(entry.name.partition(" (")[0])]


def _choose(entries: list[_Entry], cohort: Cohort, choice: PaperTable) -> list[_Entry]:
    runs = [entry for entry in entries if isinstance(entry.content, Seeds)]
    quoted = [entry for entry in entries if isinstance(entry.content, Quote)]

    def best_of(name: str, among: list[_Entry]) -> list[_Entry]:
        """Of a model that is published under several protocols or splits, those that the runs have too."""
        found = _named(name, among)
        found = [
            e for e in found if not isinstance(e.content, Quote) or e.content.fits(cohort.fields)
        ] or found
        alike = [
            e
            for e in found
            if not isinstance(e.content, Quote) or any(e.content.trained_like(r.split) for r in runs)
        ]
        return alike or found

    published = [entry for name in choice.published or () for entry in best_of(name, quoted)]
    rows = [entry for name in choice.rows for entry in best_of(name, entries)] if choice.rows else runs
    listed = {id(entry): entry for entry in rows}
    return [entry for entry in published if id(entry) not in listed] + list(listed.values())


def _table(cohort: Cohort, entries: list[_Entry], choice: PaperTable) -> Table:
    """With every column that can be chosen."""
    benchmark = benchmark_named(cohort.protocol.benchmark)
    quotes = [entry.content for entry in entries if isinstance(entry.content, Quote)]
    groups = benchmark.ordered([*cohort.groups, *(benchmark.headings if quotes else ())])
    shape = ScoreColumns(cohort.protocol.benchmark, cohort.protocol.chain_length, groups)
    headline = replace(shape.headline, intervals=choice.intervals, scale=None)
    columns = (Column("Method"), Column("Split"), shape.count, *shape.parts, headline)
    rows = [_row(entry, shape, cohort, choice) for entry in entries]
    sections = [_section(entry, quotes) for entry in entries]
    for split in dict.fromkeys(sections):
        pools = [
            e.content
            for e, own in zip(entries, sections, strict=True)
            if own == split and isinstance(e.content, Seeds)
        ]
        is_rival = iter(rivals_among([pool.first for pool in pools], beside_published=bool(quotes)))
        rivals = [
            own == split and (not row.marks if row.quoted else next(is_rival))
            for row, own in zip(rows, sections, strict=True)
        ]
        rows = with_best(columns, rows, rivals)
    remarks = [f"{quote.result.model}: {remark}" for quote in quotes for remark in quote.remarks(shape)]
    cautions = [*only_if(quotes, _QUOTED), *average_notes(shape, cohort.run_sets), *cohort.notes]
    measure = "long-horizon chains" if shape.scale.chained else "success rate (%)"
    return Table(
        choice.caption or f"{cohort.title}: {measure}",
        columns,
        tuple(replace(row, section=f"{own} {row.quoted}") for row, own in zip(rows, sections, strict=True)),
        cautions=(*cautions, *only_if(choice.notes, *remarks)),
        label=choice.label,
    )


def _section(entry: _Entry, quotes: Sequence[Quote]) -> str:
    """Rows are rivals within one. A run on the usual data stands with results that name no split."""
    is_usual = any(quote.split is None and quote.trained_like(entry.split) for quote in quotes)
    return "" if is_usual else (entry.split or "").casefold()


def _row(entry: _Entry, shape: ScoreColumns, cohort: Cohort, choice: PaperTable) -> Row:
    name, content = _lookup(choice.names, entry.name) or entry.name, entry.content
    if isinstance(content, Seeds):
        cells = (name, entry.split, count_cell(content), *shape.parts_of(content), shape.headline_of(content))
        return Row(cells, content.marks)
    link: Cell = content.link(name)
    if key := _lookup(choice.cite, entry.name):
        link = Link(name, link.url if isinstance(link, Link) else "", citation=Citation(key))
    elif not isinstance(link, Link):
        link = f"{name} ({content.source.title})"
    result = content.result
    count = Figure(result.episodes) if result.episodes else None
    marks = only_if(not content.fits(cohort.fields), "published under another protocol than these runs")
    return Row(
        (link, entry.split, count, *content.parts_in(shape), Figure(result.score)), tuple(marks), quoted=True
    )


def _with_columns(table: Table, choice: PaperTable) -> Table:
    """The split is shown unless it tells nothing, and the count only if asked for."""
    places = {column.title.casefold(): place for place, column in enumerate(table.columns)}
    has_splits = len({row.section.rpartition(" ")[0] for row in table.rows}) > 1
    if choice.columns:
        chosen = [places[name.casefold()] for name in choice.columns if name.casefold() in places]
        if has_splits and 1 not in chosen:
            raise UsageError("These rows differ in their training split, so Split must be among the columns.")
    else:
        is_chained = any(column.group for column in table.columns)
        shows_split = has_splits or (is_chained and any(row.cells[1] for row in table.rows))
        chosen = [*only_if(shows_split, 1), *range(3, len(table.columns))]
    shown = list(dict.fromkeys([0, *chosen]))
    columns = [table.columns[place] for place in shown]
    return replace(
        table,
        columns=tuple(
            replace(column, title=name, alias=name)
            if (name := _lookup(choice.names, column.title))
            else column
            for column in columns
        ),
        rows=tuple(replace(row, cells=tuple(row.cells[place] for place in shown)) for row in table.rows),
    )


def _lookup(by_name: dict[str, str], name: str) -> str | None:
    return next((value for key, value in by_name.items() if key.casefold() == name.casefold()), None)
