"""The study file, and the runs that it asks for."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import tomli
from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveInt, ValidationError, model_validator

from udvla_bench.demonstrations.settings import Collection
from udvla_bench.errors import UsageError, unknown_name
from udvla_bench.options import Options, describe_problems
from udvla_bench.records.writer import file_stem
from udvla_bench.running.settings import Selection, SomeOf

MAX_FILE_BYTES = 1 << 20
MAX_RUNS = 10_000

Ablation = Literal["attention", "visual_target", "decoding"]


class Section(Options):
    """A table of the file. Its keys may be typed in any letter case."""

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, fields: Any) -> Any:
        if not isinstance(fields, dict):
            return fields
        tidy = {key.lower().replace("-", "_"): value for key, value in fields.items()}
        if len(tidy) < len(fields):
            raise ValueError("a key is given twice, in different spellings")
        for key in tidy.keys() - cls.model_fields.keys():
            raise ValueError(str(unknown_name("key", key, cls.model_fields)).rstrip("."))
        return tidy


class StudySuite(Section, Selection):
    name: str
    label: str | None = None
    """Tells two entries for one suite apart. By default the name."""
    options: dict[str, Any] = {}

    @property
    def title(self) -> str:
        return self.label or Path(self.name).name


class StudyPolicy(Section):
    label: str
    policy: str = "udvla"
    checkpoint: str | None = None
    variant: str | None = None
    """The study trains this policy's checkpoints, one for each seed."""
    needs: str | None = None
    """What its rows say while `checkpoint` is not a folder."""
    options: dict[str, Any] = {}
    suites: SomeOf[str] | None = None
    rows: dict[Ablation, str] = {}
    """The row that it fills in each ablation table."""
    timed: bool = False
    """Also time it with `speed`, as a decoding row always is."""

    @property
    def folder_name(self) -> str:
        return file_stem(self.label.replace(" ", "-"))

    @property
    def is_available(self) -> bool:
        return not self.needs or bool(self.checkpoint and Path(self.checkpoint).expanduser().is_dir())


def _name_as_table(entry: object) -> object:
    return {"name": entry} if isinstance(entry, str) else entry


class Study(Section):
    suites: tuple[Annotated[StudySuite, BeforeValidator(_name_as_table)], ...] = Field(min_length=1)
    policies: tuple[StudyPolicy, ...] = Field(min_length=1)
    seeds: SomeOf[NonNegativeInt] = (0,)
    workers: PositiveInt | None = None
    batch_size: PositiveInt | None = None
    data: Collection | str | None = None
    """What to collect, or the folder of demonstrations that exist."""
    trainer: str = "udvla"
    recipe: dict[str, Any] = {}
    variants: dict[str, dict[str, Any]] = {}
    """What each variant changes in `recipe`."""

    @model_validator(mode="after")
    def _consistent(self) -> "Study":
        titles = [suite.title for suite in self.suites]
        _refuse_twins("the seed", self.seeds)
        _refuse_twins("the suite label", titles)
        _refuse_twins("the policy label", [policy.folder_name.lower() for policy in self.policies])
        if len(self.seeds) * len(self.suites) * len(self.policies) > MAX_RUNS:
            raise ValueError(f"it asks for more than {MAX_RUNS} runs; split it")
        for policy in self.policies:
            for title in set(policy.suites or ()) - set(titles):
                raise ValueError(f"{policy.label} names the suite '{title}', which is not under [[suites]]")
            if policy.variant is None:
                continue
            if policy.variant not in self.variants:
                raise ValueError(f"{policy.label} names the variant '{policy.variant}', not under [variants]")
            if policy.checkpoint or self.data is None:
                raise ValueError(f"{policy.label} has a variant, so it needs [data] and takes no checkpoint")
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

    def recipe_of(self, variant: str) -> dict[str, Any]:
        return _merged(self.recipe, self.variants[variant])

    def cells(self) -> Iterator["Cell"]:
        """Every run and timing that the file asks for."""
        for suite in self.suites:
            for policy in self.policies_on(suite.title):
                yield from (Cell(policy, suite, seed) for seed in self.seeds)
                if policy.timed or "decoding" in policy.rows:
                    yield Cell(policy, suite, self.seeds[0], timing=True)


@dataclass(frozen=True)
class Cell:
    policy: StudyPolicy
    suite: StudySuite
    seed: int
    timing: bool = False

    @property
    def path(self) -> Path:
        """Where its record lies among the study's runs."""
        ending = "speed" if self.timing else f"seed{self.seed}"
        return Path(self.policy.folder_name, f"{file_stem(self.suite.title)}-{ending}")

    def __str__(self) -> str:
        return f"{self.policy.label} on {self.suite.title}, {'speed' if self.timing else f'seed {self.seed}'}"


def read_study(path: Path) -> Study:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise UsageError(f"{path} is over {MAX_FILE_BYTES} bytes, too large for a study file.")
        return Study.model_validate(tomli.loads(path.read_text(encoding="utf-8-sig")))
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}. Name a study's TOML file.") from None
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except (tomli.TOMLDecodeError, RecursionError) as error:
        raise UsageError(
            f"{path} is not valid TOML: {error}. Put text in straight quotes, and write paths with /."
        ) from None
    except ValidationError as error:
        raise UsageError(f"{path}: {describe_problems(error)}.") from None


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
