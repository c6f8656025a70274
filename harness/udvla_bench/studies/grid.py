"""A policy's grid: the values that a study tries for its options, weights, recipe or wrappers."""

import math
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

from udvla_bench.analysis.protocols import flatten
from udvla_bench.core.errors import UsageError
from udvla_bench.core.files import matching_paths

_CHECKPOINT, _RECIPE = "checkpoint", "recipe."
_WRAPPERS = {"wrapper": "wrappers", "suite_wrapper": "suite_wrappers"}
NO_WRAPPER = "none"


@dataclass(frozen=True)
class GridPoint:
    sweep: str
    """The label of the policy that has the grid."""
    values: dict[str, Any]

    @property
    def shown(self) -> dict[str, Any]:
        """The values as tables name them."""
        return {
            key.removeprefix(_RECIPE): Path(value).name if key == _CHECKPOINT else value
            for key, value in self.values.items()
        }

    @property
    def recipe(self) -> dict[str, Any]:
        """Its changes to the recipe, as nested tables."""
        nested: dict[str, Any] = {}
        for key, value in self.values.items():
            if key.startswith(_RECIPE):
                *tables, name = key.removeprefix(_RECIPE).split(".")
                table = nested
                for part in tables:
                    table = table.setdefault(part, {})
                table[name] = value
        return nested

    def changes_to(self, policy: dict[str, Any]) -> dict[str, Any]:
        """The fields of a study's policy that differ here."""
        named = ", ".join(f"{key}={value}" for key, value in self.shown.items())
        changes: dict[str, Any] = {
            "label": f"{self.sweep}, {named}",
            "options": dict(policy["options"]),
            "grid": {},
        }
        for key, value in self.values.items():
            if key == _CHECKPOINT:
                changes[key] = value
            elif key in _WRAPPERS:
                changes[_WRAPPERS[key]] = (*policy[_WRAPPERS[key]], *([] if value == NO_WRAPPER else [value]))
            elif not key.startswith(_RECIPE):
                changes["options"][key] = value
        return changes


def grid_points(label: str, grid: dict[str, Any], most: int) -> list[GridPoint]:
    """The first key changes fastest. Raises `ValueError`, for the file's validation."""
    axes = {key: _axis(label, key, values) for key, values in flatten(grid)}
    if math.prod(map(len, axes.values())) > most:
        raise ValueError(f"the grid of {label} has too many combinations; split it")
    combinations = product(*reversed(axes.values()))
    return [GridPoint(label, dict(zip(axes, reversed(values), strict=True))) for values in combinations]


def _axis(label: str, key: str, values: Any) -> list[Any]:
    listed = values if isinstance(values, list) else [values]
    if not listed or (key in (_CHECKPOINT, *_WRAPPERS) and not all(isinstance(each, str) for each in listed)):
        raise ValueError(f"in the grid of {label}, {key} must list one or more values, with names in quotes")
    if key != _CHECKPOINT:
        return listed
    try:
        return [path for pattern in listed for path in matching_paths(pattern)]
    except UsageError as error:
        raise ValueError(str(error).rstrip(".")) from None
