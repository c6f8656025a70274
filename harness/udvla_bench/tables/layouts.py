"""How papers name and order each benchmark's columns. Any other benchmark gets its own names."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Layout:
    title: str
    headings: Mapping[str, str] = field(default_factory=dict)
    """By task group: the groups whose mean is the benchmark's score."""
    chain_length: int = 1

    def heading(self, group: str) -> str:
        return self.headings.get(group, group)

    def ordered(self, groups: Iterable[str]) -> list[str]:
        present = dict.fromkeys(groups)
        return [g for g in self.headings if g in present] + [g for g in present if g not in self.headings]

    def table_of(self, groups: Iterable[str]) -> str:
        """Names the groups, such as libero_90, that are no part of the score and take their own table."""
        return ", ".join(group for group in groups if self.headings and group not in self.headings)

    def title_for(self, fields: Mapping[str, Any]) -> str:
        details = [
            fields.get("table"),
            fields.get("settings.backend") and f"{fields['settings.backend']} backend",
        ]
        return self.title + "".join(f" ({detail})" for detail in details if detail)


LAYOUTS = {
    "calvin": Layout("CALVIN", chain_length=5),
    "libero": Layout(
        "LIBERO",
        {"libero_spatial": "Spatial", "libero_object": "Object", "libero_goal": "Goal", "libero_10": "Long"},
    ),
    "simpler_widowx": Layout(
        "SimplerEnv-WidowX", {"spoon": "Spoon", "carrot": "Carrot", "stack": "Stack", "eggplant": "Eggplant"}
    ),
    "tabletop": Layout("Tabletop", chain_length=5),
}


def layout_of(benchmark: str) -> Layout:
    return LAYOUTS.get(benchmark) or Layout(benchmark)
