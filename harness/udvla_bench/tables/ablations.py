"""The UD-VLA paper's three ablation tables, with our measurements beside its figures."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from udvla_bench.errors import UsageError, unknown_name
from udvla_bench.published.loading import read_published
from udvla_bench.published.schema import AblationRow
from udvla_bench.records.run import Run
from udvla_bench.stats.intervals import Floats, Interval
from udvla_bench.stats.pairing import shared_episodes
from udvla_bench.stats.protocols import require_one_protocol
from udvla_bench.stats.results import TaskResults, mean_bounds, task_weights
from udvla_bench.stats.training_seeds import seeded_difference, seeded_mean
from udvla_bench.tables.entries import Entry, rivals_among, split_name
from udvla_bench.tables.layouts import layout_of
from udvla_bench.tables.model import Cell, Column, Figure, Row, Table, with_best
from udvla_bench.tables.scores import ScoreColumns
from udvla_bench.tables.speed import TOKEN_NOTE, speed_record

TITLES = {"attention": "Attention", "visual_target": "Visual target", "decoding": "Decoding"}
_PAPER = "Paper (quoted)"


@dataclass(frozen=True)
class Measured:
    """One setting's runs, one for each training seed, and the run of `speed` that timed it."""

    runs: Sequence[Run]
    speed: Run | None = None


@dataclass(frozen=True)
class _Recipe:
    """One setting on the episodes that all settings share."""

    entries: list[Entry]
    checkpoints: list[str]
    scores: list[Floats]
    """For each task, (checkpoints, episodes), as shares of the full score."""
    weights: list[float]

    @property
    def complete(self) -> bool:
        return all(entry.complete for entry in self.entries)

    @property
    def split(self) -> str | None:
        return self.entries[0].split


def ablation_settings(kind: str) -> list[str]:
    """The rows of "attention", "visual_target" or "decoding", in the paper's order."""
    return list(_paper(kind)[0])


def ablation_table(kind: str, settings: Mapping[str, Measured | str]) -> Table:
    """`settings` holds, by the paper's name, each row's runs or a sentence saying what the row needs."""
    quoted, paper_note = _paper(kind)
    for name in settings.keys() - quoted.keys():
        raise unknown_name(f"{kind} setting", name, quoted)
    measured = {name: row for name, row in settings.items() if isinstance(row, Measured) and row.runs}
    recipes = _recipes(measured)
    shape, timed, reference = _shape(recipes), kind == "decoding", next(iter(quoted))
    mixed_splits = len({recipe.split for recipe in recipes.values()}) > 1
    rows = []
    for name, paper in quoted.items():
        cells = _score_cells(recipes.get(name), recipes.get(reference), shape.scale)
        cells += _speed_cells(measured.get(name), measured.get(reference)) if timed else []
        cells += _paper_cells(paper, quoted[reference])
        marks = _marks(settings.get(name), recipes.get(name))
        marks += [f"training split: {recipes[name].split}"] if mixed_splits and name in recipes else []
        marks += [paper.note] if paper.note else []
        rows.append(
            Row(("JD3P" if name == "jd3p" else name.capitalize(), *cells), tuple(dict.fromkeys(marks)))
        )
    columns = _columns(shape, timed)
    rivals = dict(zip(recipes, rivals_among([recipe.entries[0] for recipe in recipes.values()]), strict=True))
    rows = with_best(columns, rows, [rivals.get(name, False) and not mixed_splits for name in quoted])
    notes = _notes(shape, list(recipes.values()), reference) + _speed_notes(measured) * timed
    notes.append(paper_note + " That is another benchmark and scale." * (shape.benchmark != "calvin"))
    title = f"{TITLES[kind]} ablation" + (f" on {layout_of(shape.benchmark).title}" if recipes else "")
    return Table(title, columns, tuple(rows), tuple(notes))


def _shape(recipes: Mapping[str, _Recipe]) -> ScoreColumns:
    """That of the runs or, with none, the paper's."""
    if not recipes:
        return ScoreColumns("calvin", layout_of("calvin").chain_length, [])
    entry = next(iter(recipes.values())).entries[0]
    return ScoreColumns(entry.protocol.benchmark, entry.protocol.chain_length, list(entry.groups))


def _paper(kind: str) -> tuple[dict[str, AblationRow], str]:
    file = read_published()
    assert file.ablations
    if kind not in file.ablations.tables:
        raise unknown_name("ablation", kind, TITLES)
    where = f"{layout_of(file.ablations.benchmark).title} {split_name(file.ablations.split)}"
    source = file.sources[file.ablations.source].title
    note = f"The paper's figures are quoted from the {source}: the 8B model on {where}."
    return file.ablations.tables[kind], note


def _recipes(measured: Mapping[str, Measured]) -> dict[str, _Recipe]:
    by_name = {name: [Entry.of(run) for run in row.runs] for name, row in measured.items()}
    entries = [entry for named in by_name.values() for entry in named]
    if not entries:
        return {}
    require_one_protocol([entry.runs[0] for entry in entries])
    shared = shared_episodes([entry.tasks for entry in entries])
    if not shared[0]:
        raise UsageError("The runs of an ablation have no episode in common. Run all on the same episodes.")
    cut = iter(shared)
    return {name: _recipe(name, named, [next(cut) for _ in named]) for name, named in by_name.items()}


def _recipe(name: str, entries: list[Entry], tasks: list[list[TaskResults]]) -> _Recipe:
    if len({entry.split for entry in entries}) > 1:
        raise UsageError(f"The runs of '{name}' have different training splits. Give each its own study.")
    # Runs of the same weights under other policy seeds are repeats, and say nothing of training.
    by_checkpoint = defaultdict(list)
    for entry, results in zip(entries, tasks, strict=True):
        run = entry.runs[0]
        by_checkpoint[run.header.policy.fingerprint or str(run.folder)].append(results)
    checkpoints = sorted(by_checkpoint)
    scores = [
        np.array([np.hstack([run[index].scores for run in by_checkpoint[c]]).mean(-1) for c in checkpoints])
        / entries[0].protocol.chain_length
        for index in range(len(tasks[0]))
    ]
    return _Recipe(entries, checkpoints, scores, task_weights(task.task for task in tasks[0]))


def _columns(shape: ScoreColumns, timed: bool) -> tuple[Column, ...]:
    def speed(group: str) -> list[Column]:
        return [Column("Tokens/s", 1, group), Column("Speed-up", 1, group, suffix="×")] * timed

    headline = replace(shape.headline, scale=None)
    ours = [
        Column("Seeds", 0),
        headline,
        Column("Difference", headline.digits, intervals=True, signed=True),
        *[Column("ms/chunk", 1)] * timed,
        *speed(""),
    ]
    paper = [Column("Avg. length", 2, _PAPER), Column("Difference", 2, _PAPER, signed=True), *speed(_PAPER)]
    return Column("Setting"), *(replace(c, group="Measured", alias=c.title) for c in ours), *paper


def _score_cells(recipe: _Recipe | None, reference: _Recipe | None, scale: int) -> list[Cell]:
    def figure(interval: Interval) -> Figure:
        return Figure(float(interval.mean) * scale, float(interval.low) * scale, float(interval.high) * scale)

    if recipe is None:
        return [None, None, None]
    seeds = Figure(len(recipe.checkpoints))
    if not recipe.complete:
        low, high = mean_bounds(recipe.scores, recipe.weights)
        return [seeds, Figure(None, low * scale, high * scale), None]
    difference = None
    if reference and reference is not recipe and reference.complete and reference.split == recipe.split:
        same = reference.checkpoints == recipe.checkpoints
        difference = figure(
            seeded_difference(reference.scores, recipe.scores, recipe.weights, same_weights=same)
        )
    return [seeds, figure(seeded_mean(recipe.scores, recipe.weights)), difference]


def _speed_cells(row: Measured | None, reference: Measured | None) -> list[Cell]:
    if row is None or row.speed is None:
        return [None, None, None]
    record = speed_record(row.speed)
    base = speed_record(reference.speed) if reference and reference.speed else None
    rate, speed_up = record.single.tokens_per_s, None
    alike = base and (base.device, base.single.batch_size) == (record.device, record.single.batch_size)
    if rate and base and alike and base.single.tokens_per_s:
        speed_up = Figure(rate / base.single.tokens_per_s)
    return [
        Figure(record.single.median_ms / record.single.batch_size),
        Figure(rate) if rate else None,
        speed_up,
    ]


def _paper_cells(row: AblationRow, reference: AblationRow) -> list[Cell]:
    cells: list[Cell] = [Figure(row.score), None if row is reference else Figure(row.score - reference.score)]
    if row.tokens_per_s and reference.tokens_per_s:
        cells += [Figure(row.tokens_per_s), Figure(row.tokens_per_s / reference.tokens_per_s)]
    return cells


def _marks(setting: Measured | str | None, recipe: _Recipe | None) -> list[str]:
    if recipe is None or not isinstance(setting, Measured):
        return [f"Not measured. {setting}" if isinstance(setting, str) else "Not measured."]
    marks = [mark for entry in recipe.entries for mark in entry.marks]
    marks += (
        [f"timed with {caveat}" for caveat in setting.speed.header.policy.caveats] if setting.speed else []
    )
    return marks


def _notes(shape: ScoreColumns, recipes: list[_Recipe], reference: str) -> list[str]:
    if not recipes:
        return []
    count = sum(task.shape[-1] for task in recipes[0].scores)
    unit = shape.count.title.lower()
    notes = [f"All rows use the same {count} {unit}. Differences are paired, against the {reference} row."]
    if recipes[0].split and all(recipe.split == recipes[0].split for recipe in recipes):
        notes.append(f"Training split: {recipes[0].split}.")
    seeds = {len(recipe.checkpoints) for recipe in recipes}
    if max(seeds) > 1:
        notes.append(f"Brackets are 95% intervals over training seeds and {unit}.")
    if min(seeds) == 1:
        notes.append(f"With one training seed, the 95% interval covers the choice of {unit} alone.")
    return notes


def _speed_notes(measured: Mapping[str, Measured]) -> list[str]:
    records = [speed_record(row.speed) for row in measured.values() if row.speed]
    places = dict.fromkeys(f"{record.device} at batch size {record.single.batch_size}" for record in records)
    return [f"Timed on {' and '.join(places)}; the paper names no device.", TOKEN_NOTE] if records else []
