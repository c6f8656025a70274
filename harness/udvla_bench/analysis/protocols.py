"""Whether two protocols are the same, and where they are not."""

from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import Any

from udvla_bench.core.errors import UsageError
from udvla_bench.core.suite import Protocol
from udvla_bench.records.run import RunRecord
from udvla_bench.records.timing import Timing


def protocol_fields(protocol: Protocol) -> dict[str, Any]:
    """Each field by its dotted name, as in "settings.backend"."""
    return dict(flatten(protocol.rules()))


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


def require_one_protocol(runs: Sequence[RunRecord | Timing]) -> None:
    """Raises `UsageError`, naming the fields, unless the runs' protocols agree."""
    for first, second in combinations(runs, 2):
        ours, theirs = (protocol_fields(run.header.suite.protocol) for run in (first, second))
        if names := differing_fields(ours, theirs):
            found = [
                f"{name} ({ours.get(name, 'unset')} and {theirs.get(name, 'unset')})"
                for name in (["benchmark"] if "benchmark" in names else names)
            ]
            raise UsageError(
                f"{first.folder} and {second.folder} cannot be compared, as their protocols differ in "
                f"{', '.join(found)}. Run both with the same suite and -S options."
            )


def flatten(fields: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in fields.items():
        if isinstance(value, dict):
            yield from flatten(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value
