"""Reading published figures, ours and the user's, and checking that they fit their benchmark."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import tomli
from pydantic import ValidationError

from udvla_bench.errors import UsageError, refuse_newer_format, unknown_name
from udvla_bench.options import describe_problems
from udvla_bench.published.quotes import Quote
from udvla_bench.published.schema import FORMAT_VERSION, Benchmark, PublishedFile, Result, Source
from udvla_bench.tables.entries import split_name
from udvla_bench.tables.layouts import LAYOUTS, layout_of

PACKAGED = Path(__file__).with_name("figures.toml")
MAX_BYTES = 4 << 20


def read_published(path: Path = PACKAGED) -> PublishedFile:
    """Read a TOML file, or JSON of the same shape. Raises `UsageError`, naming the place, if it is bad."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise UsageError(f"{path} is over {MAX_BYTES >> 20} MB. Is it a file of published figures?")
        text = path.read_text(encoding="utf-8-sig")
        fields = json.loads(text) if path.suffix.lower() == ".json" else tomli.loads(text)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path}: {error}. Correct that place.") from None
    refuse_newer_format(path, fields, FORMAT_VERSION)
    try:
        return PublishedFile.model_validate(fields)
    except ValidationError as error:
        raise UsageError(
            f"{path}: {_first_problems(error, fields)}. docs/tables.md gives the format."
        ) from None


def load_quotes(paths: Iterable[Path] = (), *, packaged: bool = True) -> list[Quote]:
    """The results in `paths`, after the packaged ones. A file may use the sources of those before it."""
    context = _Context()
    quotes = context.quotes(PACKAGED)
    quotes = quotes if packaged else []
    for path in dict.fromkeys(paths):
        quotes += context.quotes(path)
    return quotes


@dataclass
class _Context:
    sources: dict[str, Source] = field(default_factory=dict)
    benchmarks: dict[str, Benchmark] = field(default_factory=dict)

    def quotes(self, path: Path) -> list[Quote]:
        file = read_published(path)
        if not file.results:
            raise UsageError(f"{path} has no [[results]]. docs/tables.md gives the format.")
        self.sources |= file.sources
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
        if result.benchmark not in (known := LAYOUTS | self.benchmarks):
            problem = unknown_name("benchmark", result.benchmark, known)
            raise UsageError(f"{problem} A table [benchmarks.NAME] declares another.")
        benchmark = self.benchmarks.get(result.benchmark, Benchmark())
        length = benchmark.chain_length or layout_of(result.benchmark).chain_length
        _check_figures(result, length)
        protocol = (
            benchmark.protocol | result.protocol | {"benchmark": result.benchmark, "chain_length": length}
        )
        return Quote(
            result,
            self.sources[result.source],
            protocol,
            split_name(result.split),
            benchmark.episodes,
            benchmark.usual_splits,
        )


def _check_figures(result: Result, chain_length: int) -> None:
    parts = result.parts
    if chain_length > 1:
        if result.score > chain_length:
            raise UsageError(f"score is the average chain length, from 0 to {chain_length}.")
        if parts and (isinstance(parts, dict) or len(parts) != chain_length or parts != sorted(parts)[::-1]):
            raise UsageError(f"parts must list {chain_length} percentages, none above the one before it.")
    elif isinstance(parts, list):
        if parts:
            raise UsageError("parts must name each task group, as in { libero_goal = 91.2 }.")
    elif headings := layout_of(result.benchmark).headings:
        for group in parts.keys() - headings.keys():
            raise unknown_name("task group", group, headings)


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
