"""The entry-point groups through which installed packages add plugins."""

from functools import cache
from importlib.metadata import EntryPoint, EntryPoints, entry_points
from typing import Any

from udvla_bench.core.errors import UsageError, describe_exception, unknown_name

_GROUPS = {
    "suite": "udvla_bench.suites",
    "policy": "udvla_bench.policies",
    "benchmark": "udvla_bench.benchmarks",
    "policy wrapper": "udvla_bench.policy_wrappers",
    "suite wrapper": "udvla_bench.suite_wrappers",
    "data format": "udvla_bench.data_formats",
    "trainer": "udvla_bench.trainers",
    "command": "udvla_bench.commands",
}


@cache
def installed(kind: str) -> dict[str, EntryPoint]:
    """The plugins of a kind, such as "suite" or "policy", by name. None is imported."""
    found: EntryPoints = entry_points(group=_GROUPS[kind])
    return {entry.name: entry for entry in found}


def built_in(kind: str) -> list[str]:
    """The names of those that udvla-bench itself installs, in alphabetical order."""
    return sorted(
        name for name, entry in installed(kind).items() if entry.dist and entry.dist.name == "udvla-bench"
    )


def load_entry_point(kind: str, name: str) -> Any:
    plugins = installed(kind)
    if name not in plugins:
        raise unknown_name(kind, name, plugins)
    try:
        return plugins[name].load()
    except Exception as error:
        raise UsageError(
            f"The {kind} {name} ({plugins[name].value}) failed to import: {describe_exception(error)}. "
            "Reinstall the package that provides it."
        ) from error
