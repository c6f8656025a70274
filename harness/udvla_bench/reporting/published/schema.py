"""The format of a file of published figures."""

from typing import Annotated, Any

from pydantic import ConfigDict, Field, HttpUrl, JsonValue, PositiveInt, field_validator

from udvla_bench.analysis.protocols import flatten
from udvla_bench.core.options import Frozen

FORMAT_VERSION = 1

Percent = Annotated[float, Field(ge=0, le=100, allow_inf_nan=False)]
Name = Annotated[str, Field(min_length=1)]


class _Typed(Frozen):
    model_config = ConfigDict(str_strip_whitespace=True)


class Source(_Typed):
    """The document that figures were read from."""

    title: Name
    url: HttpUrl | None = None
    paper: HttpUrl | None = None
    """What is linked and cited in its place, unless a result cites another."""
    revision: str | None = None
    note: str | None = None


class Paper(_Typed):
    title: Name
    author: str | None = None
    """The first."""


class _UnderProtocol(_Typed):
    protocol: dict[str, JsonValue] = {}
    """What a run's protocol must hold to stand beside these figures, by dotted field name."""

    @field_validator("protocol", mode="before")
    @classmethod
    def _dotted(cls, fields: Any) -> Any:
        return dict(flatten(fields)) if isinstance(fields, dict) else fields


class QuotedBenchmark(_UnderProtocol):
    chain_length: Annotated[int, Field(ge=1, le=100)] | None = None
    """Needed only for a chain benchmark that is not installed."""
    usual_splits: list[str] = []
    """Names for the training data that a result without a split is taken to have used."""
    episodes: PositiveInt | None = None
    """The full size. It decides ties for a result that states none, and is never shown as that result's."""


class Result(_UnderProtocol):
    model: Name
    benchmark: Name
    score: Percent
    """The average chain length on a chain benchmark, and otherwise the success rate."""
    in_percent: bool = False
    """Confirms that a success rate under 1 is no share."""
    parts: list[Percent] | dict[str, Percent] = []
    """The rates of 1, 2, ... tasks in a row, or the rate of each task group."""
    split: str | None = None
    episodes: PositiveInt | None = None
    """Chains, or episodes over all tasks. Left out where the source does not say."""
    repeats: PositiveInt | None = None
    source: Name
    location: str | None = None
    """Where in the source, or in the paper that it cites."""
    cites: HttpUrl | None = None
    second_hand: bool = False
    """Whether the source is repeating someone else's figure."""
    note: str | None = None


class PublishedFile(_Typed):
    format_version: int = FORMAT_VERSION
    sources: dict[str, Source] = {}
    papers: dict[str, Paper] = {}
    """By arXiv id, for the bibliography."""
    benchmarks: dict[str, QuotedBenchmark] = {}
    results: list[Result] = []
