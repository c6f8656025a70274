"""An ablation table: the settings that a study measured, beside the figures that it quotes for them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from pydantic import PositiveFloat

from udvla_bench.analysis.ablations import Setting, gather_settings
from udvla_bench.analysis.run import Run
from udvla_bench.analysis.run_sets import rivals_among
from udvla_bench.core.benchmark import benchmark_named
from udvla_bench.core.options import Section
from udvla_bench.records.timing import Timing
from udvla_bench.reporting.table import Cell, Column, Figure, Row, Table, only_if, with_best
from udvla_bench.reporting.tables.scores import ScoreColumns
from udvla_bench.reporting.tables.speed import TOKEN_NOTE

_QUOTED = "Paper (quoted)"


class DeclaredRow(Section):
    title: str | None = None
    score: float | None = None
    tokens_per_s: PositiveFloat | None = None
    """Both are quoted."""
    note: str | None = None


class Ablation(Section):
    """A table as a study declares it."""

    title: str | None = None
    speed: bool = False
    """Whether its rows are timed too."""
    rows: dict[str, DeclaredRow] = {}
    """The first is the reference. Rows that only policies name follow these."""
    benchmark: str | None = None
    source: str | None = None
    """The benchmark that the quoted figures are of, and a sentence on where they come from."""


@dataclass(frozen=True)
class Measured:
    """One setting's runs, one for each training seed, and its timing."""

    runs: Sequence[Run]
    speed: Timing | None = None


def ablation_table(name: str, declared: Ablation, filled: Mapping[str, Measured | str]) -> Table:
    """`filled` holds, by row, its runs or a sentence saying what the row needs."""
    quoted = {row: declared.rows.get(row, DeclaredRow()) for row in {**declared.rows, **filled}}
    measured = {row: each for row, each in filled.items() if isinstance(each, Measured) and each.runs}
    settings = gather_settings({row: each.runs for row, each in measured.items()})
    shape, reference = _shape(settings, declared.benchmark or ""), next(iter(quoted))
    quotes = any(row.score is not None for row in quoted.values())
    mixed_splits = len({setting.split for setting in settings.values()}) > 1
    rows = []
    for row, figures in quoted.items():
        cells = score_cells(settings.get(row), settings.get(reference), shape.scale.full)
        cells += only_if(declared.speed, *_speed_cells(measured.get(row), measured.get(reference)))
        cells += only_if(quotes, *_quoted_cells(figures, quoted[reference], declared.speed))
        marks = _marks(filled.get(row), settings.get(row))
        if mixed_splits and row in settings:
            marks.append(f"training split: {settings[row].split}")
        rows.append(Row((figures.title or _capitalised(row), *cells), tuple(dict.fromkeys(marks))))
    quoted_shape = _shape({}, declared.benchmark) if declared.benchmark else shape
    columns = _columns(shape, quoted_shape if quotes else None, declared.speed)
    rivals = dict(zip(settings, rivals_among([each.run_sets[0] for each in settings.values()]), strict=True))
    rows = with_best(columns, rows, [rivals.get(row, False) and not mixed_splits for row in quoted])
    notes = setting_notes(shape, list(settings.values()), reference) + only_if(
        declared.speed, *_speed_notes(measured)
    )
    notes += [f"{row.title or _capitalised(key)}: {row.note}" for key, row in quoted.items() if row.note]
    cautions = []
    if declared.source:
        is_elsewhere = quoted_shape.benchmark != shape.benchmark
        cautions.append(declared.source + (" That is another benchmark and scale." if is_elsewhere else ""))
    title = f"{declared.title or _capitalised(name.replace('_', ' '))} ablation"
    title += f" on {benchmark_named(shape.benchmark).title}" if settings else ""
    return Table(title, columns, tuple(rows), tuple(notes), cautions=tuple(cautions))


def _capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]


def _shape(settings: Mapping[str, Setting], benchmark: str) -> ScoreColumns:
    """That of the runs or, with none, of `benchmark`."""
    if not settings:
        return ScoreColumns(benchmark, benchmark_named(benchmark).chain_length, [])
    run_set = next(iter(settings.values())).run_sets[0]
    return ScoreColumns(run_set.protocol.benchmark, run_set.protocol.chain_length, list(run_set.groups))


def _columns(shape: ScoreColumns, quoted_shape: ScoreColumns | None, timed: bool) -> tuple[Column, ...]:
    speed = only_if(timed, Column("Tokens/s", 1), Column("Speed-up", 1, suffix="×"))
    headline = replace(shape.headline, scale=None)
    ours = [
        Column("Seeds", 0),
        headline,
        Column("Difference", headline.digits, intervals=True, signed=True),
        *only_if(timed, Column("ms/chunk", 1)),
        *speed,
    ]
    theirs = []
    if quoted_shape:
        digits = quoted_shape.scale.digits
        # With both, the table would be wider than a page.
        theirs = [
            Column(quoted_shape.headline.title, digits),
            *(speed or [Column("Difference", digits, signed=True)]),
        ]
    return (
        Column("Setting"),
        *(replace(column, group="Measured", alias=column.title) for column in ours),
        *(replace(column, group=_QUOTED) for column in theirs),
    )


def score_cells(setting: Setting | None, reference: Setting | None, full: int) -> list[Cell]:
    if setting is None:
        return [None, None, None]
    gain = setting.gain_over(reference) if reference and reference is not setting else None
    return [
        Figure(len(setting.checkpoints)),
        Figure.of(setting.mean(), full),
        Figure.of(gain, full) if gain else None,
    ]


def _speed_cells(row: Measured | None, reference: Measured | None) -> list[Cell]:
    if row is None or row.speed is None:
        return [None, None, None]
    record, base = row.speed.speed, reference.speed.speed if reference and reference.speed else None
    rate, speed_up = record.single.tokens_per_s, None
    alike = base and (base.device, base.single.batch_size) == (record.device, record.single.batch_size)
    if rate and base and alike and base.single.tokens_per_s:
        speed_up = Figure(rate / base.single.tokens_per_s)
    return [
        Figure(record.single.median_ms / record.single.batch_size),
        Figure(rate) if rate else None,
        speed_up,
    ]


def _quoted_cells(row: DeclaredRow, reference: DeclaredRow, timed: bool) -> list[Cell]:
    figures = [row.score]
    if timed:
        speed_up = (
            row.tokens_per_s / reference.tokens_per_s if row.tokens_per_s and reference.tokens_per_s else None
        )
        figures += [row.tokens_per_s, speed_up]
    elif row is reference or row.score is None or reference.score is None:
        figures.append(None)
    else:
        figures.append(row.score - reference.score)
    return [None if figure is None else Figure(figure) for figure in figures]


def _marks(filled: Measured | str | None, setting: Setting | None) -> list[str]:
    if setting is None or not isinstance(filled, Measured):
        return [f"Not measured. {filled}" if isinstance(filled, str) else "Not measured."]
    marks = [mark for run_set in setting.run_sets for mark in run_set.marks]
    timed_with = filled.speed.header.policy.caveats if filled.speed else ()
    return marks + [f"timed with {caveat}" for caveat in timed_with if caveat not in marks]


def setting_notes(shape: ScoreColumns, settings: list[Setting], reference: str) -> list[str]:
    if not settings:
        return []
    first, unit = settings[0], shape.scale.unit
    notes = [
        f"All rows use the same {first.episode_count} {unit}. Differences are paired, against the "
        f"{reference} row."
    ]
    if first.split and all(setting.split == first.split for setting in settings):
        notes.append(f"Training split: {first.split}.")
    seeds = {len(setting.checkpoints) for setting in settings}
    if max(seeds) > 1:
        notes.append(f"Brackets are 95% intervals over training seeds and {unit}.")
    if min(seeds) == 1:
        notes.append(f"With one training seed, the 95% interval covers the choice of {unit} alone.")
    return notes


def _speed_notes(measured: Mapping[str, Measured]) -> list[str]:
    records = [row.speed.speed for row in measured.values() if row.speed]
    places = dict.fromkeys(f"{record.device} at batch size {record.single.batch_size}" for record in records)
    return [f"Timed on {' and '.join(places)}.", TOKEN_NOTE] if records else []
