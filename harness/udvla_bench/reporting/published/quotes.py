"""What can be worked out from a published result."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from udvla_bench.analysis.intervals import Interval, interval_from_moments
from udvla_bench.analysis.scale import Scale
from udvla_bench.core.benchmark import benchmark_named
from udvla_bench.core.hashing import fingerprint
from udvla_bench.reporting.published.schema import Paper, Result, Source
from udvla_bench.reporting.table import Cell, Citation, Figure, Link
from udvla_bench.reporting.tables.scores import ScoreColumns

# One unit of the printed total's last digit, as papers truncate too, and the parts' own rounding.
LENGTH_SLACK = 0.0125
PERCENT_SLACK = 0.15


@dataclass(frozen=True)
class Quote:
    result: Result
    source: Source
    protocol: dict[str, Any]
    """What a run's protocol must hold, by dotted field name."""
    split: str | None
    full_size: int | None
    usual_splits: list[str]
    papers: Mapping[str, Paper]

    def link(self, text: str | None = None) -> Link | str:
        """To the paper that has the figure or, where none is known, to the source.

        By default under its name.
        """
        result, source = self.result, self.source
        url = str(result.cites or source.paper or source.url or "")
        if not url:
            return text or source.title
        fields = {"title": source.title, "url": url}
        name, key = source.title, re.sub(r"[^A-Za-z0-9]+", "-", result.source).strip("-") or "source"
        if arxiv := re.search(r"arxiv\.org/abs/(\d\d)(\d\d\.\d+)", url):
            number = arxiv[1] + arxiv[2]
            name, key, paper = f"arXiv:{number}", f"arxiv-{number}", self.papers.get(number)
            fields = {
                "title": paper.title if paper else name,
                "howpublished": name,
                "year": f"20{arxiv[1]}",
                "url": url,
            }
            fields |= {"author": f"{paper.author} and others"} if paper and paper.author else {"key": name}
        elif result.cites:
            fields["title"], key = url, f"{key}-{fingerprint(url)[:6]}"
        where = ", ".join(filter(None, [f"Read in: {source.title}", result.location]))
        return Link(text or name, url, where, Citation(key, tuple(fields.items())))

    def parts_in(self, shape: ScoreColumns) -> list[Cell]:
        given = self.result.parts
        if not (given and shape.parts):
            return [None] * len(shape.parts)
        if isinstance(given, list):
            return [Figure(rate) for rate in given]
        return [Figure(given[group]) if group in given else None for group in shape.groups]

    def remarks(self, shape: ScoreColumns) -> list[str]:
        remarks = [self.result.note] if self.result.note else []
        if self.mismatch is not None:
            remarks.insert(0, f"Does not add up: its parts give {shape.headline.number(self.mismatch)}.")
        return remarks

    @property
    def scale(self) -> Scale:
        return Scale(self.protocol["chain_length"])

    @property
    def rates(self) -> list[float]:
        """The parts as shares, or none unless all of them are given."""
        parts = self.result.parts
        if isinstance(parts, list):
            return [part / 100 for part in parts]
        whole = len(parts) >= len(benchmark_named(self.result.benchmark).headings)
        return [part / 100 for part in parts.values()] if whole else []

    @property
    def mismatch(self) -> float | None:
        """What the parts add up to, if that is not the printed score."""
        if not self.rates:
            return None
        total, slack = (
            (sum(self.rates), LENGTH_SLACK)
            if self.scale.chained
            else (100 * fmean(self.rates), PERCENT_SLACK)
        )
        return total if abs(total - self.result.score) > slack else None

    def interval(self, episodes: int) -> Interval:
        """The interval that these figures would have on so many episodes, as shares of the full score."""
        mean = self.result.score / self.scale.full
        if not self.rates:
            variance = mean * (1 - mean)
        elif self.scale.chained:
            mean_square = sum((2 * index + 1) * rate for index, rate in enumerate(self.rates))
            variance = max(mean_square - sum(self.rates) ** 2, 0) / self.scale.full**2
        else:
            variance = fmean(rate * (1 - rate) for rate in self.rates)
        return interval_from_moments(mean, variance * episodes, episodes)

    def trained_like(self, split: str | None) -> bool:
        usual = [name.casefold() for name in self.usual_splits]
        given = (split or "").casefold()
        return given == (self.split or "").casefold() or (self.split is None and given in usual)

    def fits(self, fields: dict[str, Any]) -> bool:
        """Whether a run with these `protocol_fields` may stand beside this result."""
        titled = benchmark_named(self.result.benchmark).title_fields
        return all(
            fields.get(name) == value or (name.startswith("step_limits.") and name not in fields)
            for name, value in (dict.fromkeys(titled) | self.protocol).items()
        )
