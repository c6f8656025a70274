"""Reading published figures, ours and the user's, and checking that they fit their benchmark."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from udvla_bench.analysis.run_sets import split_name
from udvla_bench.analysis.scale import Scale
from udvla_bench.core.benchmark import benchmark_named, installed_benchmarks
from udvla_bench.core.errors import UsageError, unknown_name
from udvla_bench.core.files import TYPED_FILE_BYTES, read_fields, unreadable
from udvla_bench.core.options import describe_problems
from udvla_bench.reporting.published.quotes import Quote
from udvla_bench.reporting.published.schema import (
    FORMAT_VERSION,
    Paper,
    PublishedFile,
    QuotedBenchmark,
    Result,
    Source,
)

_REMEDY = "docs/tables.md gives the format."


def read_published(path: Path) -> PublishedFile:
    """Read a TOML file, or JSON of the same shape. Raises `UsageError`, naming the place, if it is bad."""
    fields = read_fields(path, _REMEDY, newest=FORMAT_VERSION, max_bytes=TYPED_FILE_BYTES)
    try:
        return PublishedFile.model_validate(fields)
    except ValidationError as error:
        raise unreadable(path, _first_problems(error, fields), _REMEDY) from None


def load_quotes(paths: Iterable[Path] = (), *, packaged: bool = True) -> list[Quote]:
    """The results in `paths`, after those that benchmarks bring.

    A file may use the sources of those before it.
    """
    known = _Known()
    brought = dict.fromkeys(each.published for each in installed_benchmarks().values() if each.published)
    quotes = [quote for path in brought for quote in known.quotes(path)]
    return (quotes if packaged else []) + [
        quote for path in dict.fromkeys(paths) for quote in known.quotes(path)
    ]


@dataclass
class _Known:
    """What the files read so far have declared."""

    sources: dict[str, Source] = field(default_factory=dict)
    papers: dict[str, Paper] = field(default_factory=dict)
    benchmarks: dict[str, QuotedBenchmark] = field(default_factory=dict)
    splits: dict[str, str] = field(default_factory=dict)
    """The first spelling of each, by its lower case."""

    def quotes(self, path: Path) -> list[Quote]:
        file = read_published(path)
        if not file.results:
            raise UsageError(f"{path} has no [[results]]. docs/tables.md gives the format.")
        self.sources |= file.sources
        self.papers |= file.papers
        self.benchmarks |= file.benchmarks
        quotes = []
        for number, result in enumerate(file.results, start=1):
            try:
                quotes.append(self._quote(result))
            except UsageError as error:
                raise UsageError(f"{path}, result {number} ({result.model}): {error}") from None
        return quotes

    def _quote(self, result: Result) -> Quote:
        if result.source not in self.sources:
            raise unknown_name("source", result.source, self.sources)
        if result.benchmark not in (known := installed_benchmarks() | self.benchmarks):
            problem = unknown_name("benchmark", result.benchmark, known)
            raise UsageError(f"{problem} A table [benchmarks.NAME] declares another.")
        benchmark = self.benchmarks.get(result.benchmark, QuotedBenchmark())
        length = benchmark.chain_length or benchmark_named(result.benchmark).chain_length
        _check_figures(result, length)
        protocol = (
            benchmark.protocol | result.protocol | {"benchmark": result.benchmark, "chain_length": length}
        )
        return Quote(
            result,
            self.sources[result.source],
            protocol,
            self._split(result, benchmark),
            benchmark.episodes,
            benchmark.usual_splits,
            self.papers,
        )

    def _split(self, result: Result, benchmark: QuotedBenchmark) -> str | None:
        """None for the benchmark's usual data, which most results leave unnamed."""
        name = split_name(result.split)
        if not name or name.casefold() in map(str.casefold, benchmark.usual_splits):
            return None
        return self.splits.setdefault(name.casefold(), name)


def _check_figures(result: Result, chain_length: int) -> None:
    parts = result.parts
    if Scale(chain_length).chained:
        if result.score > chain_length:
            raise UsageError(f"score is the average chain length, from 0 to {chain_length}.")
        if parts and (isinstance(parts, dict) or len(parts) != chain_length or parts != sorted(parts)[::-1]):
            raise UsageError(f"parts must list {chain_length} percentages, none above the one before it.")
    elif 0 < result.score < 1 and not result.in_percent:
        raise UsageError(
            f"score is in percent, and {result.score} looks like a share. Write {100 * result.score:g}, "
            "or add in_percent = true."
        )
    elif isinstance(parts, list):
        if parts:
            raise UsageError("parts must name each task group, as in { some_group = 91.2 }.")
    elif (headings := benchmark_named(result.benchmark).headings) and (
        unknown := parts.keys() - headings.keys()
    ):
        raise unknown_name("task group", min(unknown), headings)


def _first_problems(error: ValidationError, fields: Any) -> str:
    """Names a result by its number and model, where pydantic would give its index."""
    place = error.errors()[0]["loc"]
    problems = describe_problems(error)
    if place[:1] == ("results",) and len(place) > 2:
        index = int(place[1])
        name = fields["results"][index].get("model", "no model")
        return (
            f"result {index + 1} ({name}): "
            + problems.replace(f"results.{index}.", "").split("; results.")[0]
        )
    return problems
