"""Typed options: of suites (-S), policies (-P), commands and the files that users write."""

from collections.abc import Iterable, Mapping
from typing import Annotated, Any, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    model_validator,
)

from udvla_bench.core.errors import UsageError, one_line, unknown_name


class Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Options(Frozen):
    """Base of every option set. A docstring under a field is its help in `udvla-bench list`.

    Options are part of a run's identity and are recorded. Declare a secret, or a location that
    cannot change a score, with `Field(exclude=True)` to keep it out of both.
    """

    model_config = ConfigDict(use_attribute_docstrings=True, coerce_numbers_to_str=True)


class Section(Options):
    """A table of a TOML file. Its keys may be typed in any letter case, with - for _."""

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, fields: Any) -> Any:
        if not isinstance(fields, dict):
            return fields
        tidy = {key.lower().replace("-", "_"): value for key, value in fields.items()}
        if len(tidy) < len(fields):
            raise ValueError("a key is given twice, in different spellings")
        if unknown := tidy.keys() - cls.model_fields.keys():
            raise ValueError(str(unknown_name("key", min(unknown), cls.model_fields)).rstrip("."))
        return tidy


def _split_commas(value: object) -> object:
    if isinstance(value, str | int):
        return [part.strip() for part in str(value).split(",") if part.strip()]
    return value


def _printable_name(text: str) -> str:
    if one_line(text) != text:
        raise ValueError("it must be one line of printable UTF-8 text")
    return text


CommaSeparated = BeforeValidator(_split_commas)
T = TypeVar("T")
SomeOf = Annotated[tuple[T, ...], Field(min_length=1), CommaSeparated]
"""One or more values, as a list or as text with commas."""
Label = Annotated[str, AfterValidator(_printable_name)]


OptionsT = TypeVar("OptionsT", bound=BaseModel)


def parse_options(model: type[OptionsT], values: Mapping[str, Any], owner: str) -> OptionsT:
    """Validate `values`, typed or as text. `owner` names their source in errors, as in "policy random"."""
    for name in values:
        if name not in model.model_fields:
            raise unknown_name(f"{owner} option", name, model.model_fields)
    try:
        return model.model_validate(values)
    except ValidationError as error:
        raise UsageError(f"Bad option for {owner}: {describe_problems(error)}") from None


def parse_assignments(assignments: Iterable[str] | None) -> dict[str, str]:
    """Turn KEY=VALUE words, such as those of -P and -S, into a mapping."""
    values: dict[str, str] = {}
    for assignment in assignments or ():
        key, equals, value = assignment.partition("=")
        key = key.strip().replace("-", "_")
        if not (key and equals):
            raise UsageError("An option is one KEY=VALUE, without spaces, as in -P steps=36.")
        if values.setdefault(key, value.strip()) != value.strip():
            raise UsageError(f"The option {key} is given twice, with different values. Keep one.")
    return values


def describe_problems(error: ValidationError) -> str:
    """Pydantic's first findings on one line, without the values, which may be secrets."""
    problems = [
        (".".join(map(str, problem["loc"])), problem["msg"].removeprefix("Value error, "))
        for problem in error.errors()[:3]
    ]
    return "; ".join(f"{field}: {message}" if field else message for field, message in problems)
