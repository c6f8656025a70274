"""Whether two protocols are the same, and where they are not."""

from collections.abc import Iterator
from typing import Any

from udvla_bench.suite import Protocol


def protocol_fields(protocol: Protocol) -> dict[str, Any]:
    """Each field by its dotted name, as in "settings.backend"."""
    return dict(_flatten(protocol.model_dump(mode="json"), ""))


def differing_fields(first: dict[str, Any], second: dict[str, Any]) -> list[str]:
    """The names of the `protocol_fields` that differ.

    A step limit that only one side has is no difference: it belongs to tasks that the other lacks.
    """
    return [
        name
        for name in first | second
        if first.get(name) != second.get(name)
        and (not name.startswith("step_limits.") or (name in first and name in second))
    ]


def _flatten(fields: dict[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for name, value in fields.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value
