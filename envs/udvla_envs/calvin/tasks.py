"""CALVIN's 34 tasks: their sentences, and the symbolic rules by which they are chained.

The names and sentences are those of CALVIN's validation set (Mees et al., 2022; MIT licence).
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

COLOURS = ("red", "blue", "pink")
SHELF_PLACES = ("slider_right", "slider_left")


class Condition(NamedTuple):
    """The scene in symbols. The order of the fields decides the start state's seed."""

    led: int
    lightbulb: int
    slider: str
    drawer: str
    red: str
    blue: str
    pink: str
    grasped: int = 0

    def blocks_at(self, *places: str) -> list[str]:
        return [colour for colour in COLOURS if getattr(self, colour) in places]

    def changed(self, **values: Any) -> "Condition":
        return self._replace(**values)


@dataclass(frozen=True)
class TaskRule:
    instruction: str
    category: str
    """A chain holds at most one task of each category."""
    outcome: Callable[[Condition], Condition | None]
    """The condition after the task, or None where the task is impossible or ambiguous."""


def _change(field: str, before: object, after: object, now: Condition) -> Condition | None:
    return now.changed(**{field: after}) if getattr(now, field) == before and not now.grasped else None


def _lift(colour: str, surface: str, now: Condition) -> Condition | None:
    reachable = {
        "table": "table",
        "slider": "slider_left" if now.slider == "right" else "slider_right",
        "drawer": "drawer" if now.drawer == "open" else None,
    }
    lifted = _change(colour, reachable[surface], "grasped", now)
    return lifted and lifted.changed(grasped=1)


def _put_down(place: str, now: Condition) -> Condition | None:
    return now.changed(grasped=0, **dict.fromkeys(now.blocks_at("grasped"), place)) if now.grasped else None


def _place_in_slider(now: Condition) -> Condition | None:
    # CALVIN books the block on the side that the door covers, though it can only go to the other.
    return _put_down(f"slider_{now.slider}", now)


def _place_in_drawer(now: Condition) -> Condition | None:
    return _put_down("drawer", now) if now.drawer == "open" else None


def _stack(now: Condition) -> Condition | None:
    bases = now.blocks_at("table")
    return _put_down("top", now.changed(**{bases[0]: "bottom"})) if len(bases) == 1 else None


def _unstack(now: Condition) -> Condition | None:
    pile = now.blocks_at("top", "bottom")
    return now.changed(**dict.fromkeys(pile, "table")) if pile and not now.grasped else None


def _push_into_drawer(now: Condition) -> Condition | None:
    loose = now.blocks_at("table")
    if loose and len(now.blocks_at(*SHELF_PLACES)) == 2 and now.drawer == "open":
        return now.changed(**{loose[0]: "drawer"})
    return None


_SHIFT_SENTENCES = {"rotate": "take the {} block and rotate it to the {}", "push": "go push the {} block {}"}
_LIFT_SENTENCES = {
    "table": "grasp and lift the {} block",
    "slider": "lift the {} block from the sliding cabinet",
    "drawer": "Take the {} block from the drawer",
}
_LIGHT_SENTENCES = {
    "lightbulb": "use the switch to turn {} the light bulb",
    "led": "press the button to turn {} the led light",
}

# Chains are drawn by position in this mapping, so its order is part of the benchmark.
TASKS: dict[str, TaskRule] = {
    **{
        f"{verb}_{colour}_block_{side}": TaskRule(
            sentence.format(colour, side), "shift", partial(_change, colour, "table", "table")
        )
        for verb, sentence in _SHIFT_SENTENCES.items()
        for colour in COLOURS
        for side in ("right", "left")
    },
    **{
        f"move_slider_{side}": TaskRule(
            f"push the sliding door to the {side} side", "slider", partial(_change, "slider", other, side)
        )
        for side, other in (("left", "right"), ("right", "left"))
    },
    **{
        f"{verb}_drawer": TaskRule(
            f"{motion} the handle to {verb} the drawer", "drawer", partial(_change, "drawer", before, after)
        )
        for verb, motion, before, after in (
            ("open", "pull", "closed", "open"),
            ("close", "push", "open", "closed"),
        )
    },
    **{
        f"lift_{colour}_block_{surface}": TaskRule(
            sentence.format(colour), f"lift_{surface}", partial(_lift, colour, surface)
        )
        for colour in COLOURS
        for surface, sentence in _LIFT_SENTENCES.items()
    },
    "place_in_slider": TaskRule("store the grasped block in the sliding cabinet", "place", _place_in_slider),
    "place_in_drawer": TaskRule("store the grasped block in the drawer", "place", _place_in_drawer),
    "stack_block": TaskRule("stack the grasped block", "stack", _stack),
    "unstack_block": TaskRule("remove the stacked block", "unstack", _unstack),
    **{
        f"turn_{word}_{light}": TaskRule(
            sentence.format(word), "light", partial(_change, light, 1 - lit, lit)
        )
        for light, sentence in _LIGHT_SENTENCES.items()
        for word, lit in (("on", 1), ("off", 0))
    },
    "push_into_drawer": TaskRule("slide the block that it falls into the drawer", "sweep", _push_into_drawer),
}
