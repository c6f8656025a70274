"""Typed options of suites (-S) and policies (-P)."""

from collections.abc import Mapping
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from udvla_bench.errors import UsageError, unknown_name


class Options(BaseModel):
    """Base of every option set. A docstring under a field is its help in `udvla-bench list`.

    Options are part of a run's identity and are recorded. Declare a secret, or a location that
    cannot change a score, with `Field(exclude=True)` to keep it out of both.
    """

    model_config = ConfigDict(
        frozen=True, extra="forbid", use_attribute_docstrings=True, coerce_numbers_to_str=True
    )


OptionsT = TypeVar("OptionsT", bound=BaseModel)


def parse_options(model: type[OptionsT], values: Mapping[str, Any], owner: str) -> OptionsT:
    """Validate `values`, typed or as text. `owner` names their source in errors, as in "suite calvin"."""
    for name in values:
        if name not in model.model_fields:
            raise unknown_name(f"{owner} option", name, model.model_fields)
    try:
        return model.model_validate(values)
    except ValidationError as error:
        raise UsageError(f"Bad option for {owner}: {describe_problems(error)}") from None


def describe_problems(error: ValidationError) -> str:
    """Pydantic's first findings on one line, without the values, which may be secrets."""
    problems = [
        (".".join(map(str, problem["loc"])), problem["msg"].removeprefix("Value error, "))
        for problem in error.errors()[:3]
    ]
    return "; ".join(f"{field}: {message}" if field else message for field, message in problems)
