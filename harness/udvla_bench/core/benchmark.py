"""What a benchmark tells the harness about itself, beyond the protocol of its suites."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from udvla_bench.core.entry_points import installed, load_entry_point


@dataclass(frozen=True)
class Benchmark:
    """An entry point of the group `udvla_bench.benchmarks`, under the name of `Protocol.benchmark`."""

    title: str
    headings: Mapping[str, str] = field(default_factory=dict)
    """A column heading for each task group whose mean is the benchmark's score, in the papers' order."""
    summary: str = ""
    """A sentence on what it measures."""
    chain_length: int = 1
    title_fields: Mapping[str, str] = field(default_factory=dict)
    """Protocol fields that every title shows, each with its wording: {"settings.backend": "{} backend"}."""
    needs_split: bool = False
    """Whether a score means nothing without its training split, so that titles always state it."""
    published: Path | None = None
    """A file of figures quoted from papers."""
    dataset_reader: str | None = None
    """The "module:function" that opens a path as `Demonstrations`, or returns None for other data."""
    episode_name: str | None = None
    """A regular expression for task names of other harnesses whose one group is the episode's id."""

    def heading(self, group: str) -> str:
        return self.headings.get(group, group)

    def ordered(self, groups: Iterable[str]) -> list[str]:
        present = dict.fromkeys(groups)
        return [g for g in self.headings if g in present] + [g for g in present if g not in self.headings]

    def table_of(self, groups: Iterable[str]) -> str:
        """Names the groups that are no part of the score, and so take a table of their own."""
        return ", ".join(group for group in groups if self.headings and group not in self.headings)

    def title_for(self, fields: Mapping[str, Any]) -> str:
        shown = [
            wording.format(fields[name]) for name, wording in self.title_fields.items() if fields.get(name)
        ]
        return self.title + "".join(f" ({detail})" for detail in (fields.get("table"), *shown) if detail)


@cache
def benchmark_named(name: str) -> Benchmark:
    """The installed description or, without one, a plain one that uses the suite's own names."""
    return load_entry_point("benchmark", name) if name in installed("benchmark") else Benchmark(name)


def installed_benchmarks() -> dict[str, Benchmark]:
    return {name: benchmark_named(name) for name in sorted(installed("benchmark"))}
