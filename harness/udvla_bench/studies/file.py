"""The study file, and the runs that it asks for."""

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveInt, field_validator, model_validator

from udvla_bench.core.entry_points import built_in
from udvla_bench.core.files import TYPED_FILE_BYTES, file_stem, read_fields, validate
from udvla_bench.core.hashing import fingerprint
from udvla_bench.core.options import Label, Section, SomeOf
from udvla_bench.core.plugins import PolicyRequest
from udvla_bench.core.selection import Selection
from udvla_bench.data.demonstrations.settings import Collection
from udvla_bench.reporting.tables.ablations import Ablation
from udvla_bench.reporting.tables.paper import PaperTable
from udvla_bench.studies.grid import GridPoint, grid_points

MAX_RUNS = 10_000
_REMEDY = "docs/studies.md describes a study file."
_BEHAVIOUR = {"policy", "checkpoint", "needs", "options", "wrappers", "suite_wrappers", "split"}


def _own_model() -> str:
    """The policy that udvla-bench can train has its trainer's name."""
    return built_in("trainer")[0]


class StudySuite(Section, Selection):
    name: str
    label: str | None = None
    """Tells two entries for one suite apart. By default the name."""
    options: dict[str, Any] = {}
    wrappers: tuple[str, ...] = ()

    @property
    def title(self) -> str:
        return self.label or Path(self.name).name


class StudyPolicy(Section):
    label: Label
    policy: str = Field(default_factory=_own_model)
    checkpoint: str | None = None
    variant: str | None = None
    """The study trains this policy's checkpoints, one for each seed."""
    needs: str | None = None
    """What its rows say while `checkpoint` is not a folder."""
    options: dict[str, Any] = {}
    wrappers: tuple[str, ...] = ()
    suite_wrappers: tuple[str, ...] = ()
    """Around each suite, for this policy alone."""
    grid: dict[str, Any] = {}
    """Values to try, by option or by one of the keys of `studies.grid`. Every combination is run."""
    split: Label | None = None
    suites: SomeOf[str] | None = None
    seeds: SomeOf[NonNegativeInt] | None = None
    """In place of the study's."""
    rows: dict[str, str] = {}
    """The row that it fills in each ablation table."""
    timed: bool = False
    """Also time it with `speed`, as a row of a table with speeds always is."""

    _point: GridPoint | None = None

    @property
    def point(self) -> GridPoint | None:
        """Set on each of the policies that a grid was expanded into."""
        return self._point

    def at(self, point: GridPoint) -> "StudyPolicy":
        policy = self.model_copy(update=point.changes_to(self.model_dump()))
        policy._point = point
        return policy

    @property
    def folder_name(self) -> str:
        words = [self.point.sweep, *chain(*self.point.shown.items())] if self.point else [self.label]
        return file_stem("-".join(map(str, words)).replace(" ", "-"))

    def request(self, checkpoint: str | None) -> PolicyRequest:
        return PolicyRequest(self.policy, checkpoint, self.options, self.wrappers)

    @property
    def trained_name(self) -> str | None:
        """That of the checkpoints that the study trains for it."""
        if not (self.variant and self.point and self.point.recipe):
            return self.variant
        return f"{self.variant}-{fingerprint(self.point.recipe)[:8]}"

    @property
    def is_available(self) -> bool:
        return not self.needs or bool(self.checkpoint and Path(self.checkpoint).expanduser().is_dir())


def _name_as_table(entry: object) -> object:
    return {"name": entry} if isinstance(entry, str) else entry


class Study(Section):
    title: Label | None = None
    """On the leaderboard. By default the file's name."""
    suites: tuple[Annotated[StudySuite, BeforeValidator(_name_as_table)], ...] = Field(min_length=1)
    policies: tuple[StudyPolicy, ...] = Field(min_length=1)
    seeds: SomeOf[NonNegativeInt] = (0,)
    workers: PositiveInt | None = None
    batch_size: PositiveInt | None = None
    data: Collection | str | None = None
    """What to collect, or the folder of demonstrations that exist."""
    trainer: str = Field(default_factory=_own_model)
    pretraining: dict[str, Any] | None = None
    """A recipe that is trained first, once for each seed.

    Other recipes name its checkpoint "{pretrained}".
    """
    recipe: dict[str, Any] = {}
    variants: dict[str, dict[str, Any]] = {}
    """What each variant changes in `recipe`."""
    tables: dict[str, Ablation] = {}
    paper: dict[str, PaperTable] = {}
    """Tables for a paper, by the name of their file."""
    notes: tuple[str, ...] = ()
    """Sentences under every table."""

    @field_validator("policies")
    @classmethod
    def _one_for_each_point(cls, policies: tuple[StudyPolicy, ...]) -> tuple[StudyPolicy, ...]:
        expanded: list[StudyPolicy] = []
        for policy in policies:
            if policy.grid and policy.rows:
                raise ValueError(f"{policy.label} has a grid, which gets a table of its own; remove its rows")
            points = grid_points(policy.label, policy.grid, MAX_RUNS - len(expanded))
            expanded += [policy.at(point) for point in points] if policy.grid else [policy]
        return tuple(expanded)

    @model_validator(mode="after")
    def _consistent(self) -> "Study":
        titles = [suite.title for suite in self.suites]
        for seeds in {self.seeds, *map(self.seeds_of, self.policies)}:
            _refuse_twins("the seed", seeds)
        _refuse_twins("the suite label", titles)
        _refuse_twins("the policy label", [policy.folder_name.lower() for policy in self.policies])
        if len(self.suites) * sum(len(self.seeds_of(policy)) for policy in self.policies) > MAX_RUNS:
            raise ValueError(f"it asks for more than {MAX_RUNS} runs; split it")
        for policy in self.policies:
            if unknown := set(policy.suites or ()) - set(titles):
                raise ValueError(
                    f"{policy.label} names the suite '{min(unknown)}', which is not under [[suites]]"
                )
            if policy.variant is None:
                if policy.point and policy.point.recipe:
                    raise ValueError(f"{policy.label} changes the recipe, so it needs a variant")
                continue
            if policy.variant not in self.variants:
                raise ValueError(f"{policy.label} names the variant '{policy.variant}', not under [variants]")
            if policy.checkpoint or self.data is None:
                raise ValueError(f"{policy.label} has a variant, so it needs [data] and takes no checkpoint")
        for name, table in self.paper.items():
            if table.suite not in (None, *titles):
                raise ValueError(
                    f"[paper.{name}] names the suite '{table.suite}', which is not under [[suites]]"
                )
        for title in titles:
            rows = [row for policy in self.policies_on(title) for row in policy.rows.items()]
            _refuse_twins("the row", rows)
        return self

    def with_default_checkpoint(self, checkpoint: str | None) -> "Study":
        policies = tuple(
            policy
            if policy.checkpoint or policy.variant
            else policy.model_copy(update={"checkpoint": checkpoint})
            for policy in self.policies
        )
        return self.model_copy(update={"policies": policies})

    def policies_on(self, suite_title: str) -> list[StudyPolicy]:
        return [policy for policy in self.policies if suite_title in (policy.suites or [suite_title])]

    def seeds_of(self, policy: StudyPolicy) -> tuple[int, ...]:
        return policy.seeds or self.seeds

    def recipe_of(self, policy: StudyPolicy) -> dict[str, Any]:
        assert policy.variant
        varied = _merged(self.recipe, self.variants[policy.variant])
        return _merged(varied, policy.point.recipe) if policy.point else varied

    def cells(self) -> Iterator["Cell"]:
        """Every run and timing that the file asks for."""
        for suite in self.suites:
            cells = [
                cell for policy in self.policies_on(suite.title) for cell in self._cells_of(policy, suite)
            ]
            lenders = {self._work_of(cell): cell.policy for cell in cells if not cell.policy.point}
            for cell in cells:
                yield replace(cell, lender=lenders.get(self._work_of(cell))) if cell.policy.point else cell

    def _cells_of(self, policy: StudyPolicy, suite: StudySuite) -> Iterator["Cell"]:
        seeds = self.seeds_of(policy)
        yield from (Cell(policy, suite, seed) for seed in seeds)
        if policy.timed or any(self.tables.get(name, Ablation()).speed for name in policy.rows):
            yield Cell(policy, suite, seeds[0], timing=True)

    def _work_of(self, cell: "Cell") -> str:
        """Equal for cells of one suite that would make the same record."""
        recipe = self.recipe_of(cell.policy) if cell.policy.variant else None
        work = [cell.policy.model_dump(include=_BEHAVIOUR), recipe, cell.seed, cell.timing]
        return json.dumps(work, sort_keys=True, default=str)


@dataclass(frozen=True)
class Cell:
    policy: StudyPolicy
    suite: StudySuite
    seed: int
    timing: bool = False
    lender: StudyPolicy | None = None
    """Of a grid's point: the policy that makes this very run anyway, and whose record it uses."""

    @property
    def path(self) -> Path:
        """Where its record lies among the study's runs."""
        ending = "speed" if self.timing else f"seed{self.seed}"
        return Path((self.lender or self.policy).folder_name, f"{file_stem(self.suite.title)}-{ending}")

    def __str__(self) -> str:
        return f"{self.policy.label} on {self.suite.title}, {'speed' if self.timing else f'seed {self.seed}'}"


def read_study(path: Path) -> Study:
    """`tables` may name another file, beside this one, that holds the [tables]."""
    fields = read_fields(path, _REMEDY, max_bytes=TYPED_FILE_BYTES)
    for key, value in fields.items():
        if key.lower() == "tables" and isinstance(value, str):
            fields[key] = read_fields(path.parent / value, _REMEDY, max_bytes=TYPED_FILE_BYTES).get("tables")
    return validate(Study, fields, path, _REMEDY)


def _refuse_twins(what: str, values: Any) -> None:
    for value, count in Counter(values).items():
        if count > 1:
            raise ValueError(f"{what} {value!r} appears {count} times; keep one")


def _merged(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in changes.items():
        both_tables = isinstance(value, dict) and isinstance(base.get(key), dict)
        merged[key] = _merged(base[key], value) if both_tables else value
    return merged
