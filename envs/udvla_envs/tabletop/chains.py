"""Chains of five subtasks with their start layouts: the evaluated 1000, and others to train on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from random import Random
from typing import TypeVar

from udvla_envs.tabletop.state import BLOCK_SIZE, BLOCKS, Pose
from udvla_envs.tabletop.tasks import Goal

CHAIN_COUNT = 1000
CHAIN_LENGTH = 5

# Each block has a row to itself, so that no push is ever blocked.
_ROWS_Y = (-0.09, -0.01, 0.07)
_COLUMN_METRES = 0.055
_FIXTURE_THINGS = {"slider": "slider", "drawer": "drawer", "light": "button"}

T = TypeVar("T")


@dataclass(frozen=True)
class Arrangement:
    hand: Pose
    blocks: Mapping[str, Pose]
    fixtures: Mapping[str, int]
    """The direction, -1 or +1, in which the slider, the drawer and the light start."""


@dataclass(frozen=True)
class Chain:
    layout: Arrangement
    goals: tuple[Goal, ...]
    instructions: tuple[str, ...]


def evaluated_chain(index: int) -> Chain:
    return _draw_chain(Random(f"evaluated {index}"))


def training_chain(seed: int) -> Chain:
    """A chain with a layout of its own, whose sequence of subtasks is none of the evaluated ones."""
    random = Random(f"training {seed}")
    while True:
        chain = _draw_chain(random)
        if _names(chain) not in _evaluated_sequences():
            return chain


@dataclass
class _Plan:
    """The table in symbols, as it will be once the goals so far are met."""

    columns: dict[str, int]
    """-1, 0 or +1, for the blocks that still stand in their rows."""
    fixtures: dict[str, int]
    supports: dict[str, str] = field(default_factory=dict)
    """What each block that was put down stands on."""
    held: str | None = None

    def possible_goals(self) -> list[Goal]:
        uncovered = [name for name in (*BLOCKS, "pad") if name not in (self.held, *self.supports.values())]
        if self.held:
            return [
                Goal("place" if name == "pad" else "stack", self.held, onto=name)
                for name in uncovered
                if self.supports.get(name) not in BLOCKS
            ]
        goals = [Goal(skill, thing, -self.fixtures[skill]) for skill, thing in _FIXTURE_THINGS.items()]
        goals += [Goal("lift", name) for name in uncovered if name != "pad"]
        for name in (name for name in uncovered if name in self.columns):
            goals += [Goal("rotate", name, side) for side in (-1, 1)]
            goals += [Goal("push", name, side) for side in (-1, 1) if side != self.columns[name]]
        return goals

    def apply(self, goal: Goal) -> None:
        if goal.skill == "lift":
            self.held = goal.thing
            self.columns.pop(goal.thing, None)
            self.supports.pop(goal.thing, None)
        elif goal.onto:
            self.held = None
            self.supports[goal.thing] = goal.onto
        elif goal.skill == "push":
            self.columns[goal.thing] += goal.direction
        elif goal.skill in self.fixtures:
            self.fixtures[goal.skill] = goal.direction


def _draw_chain(random: Random) -> Chain:
    columns = {name: _pick(random, (-1, 0, 1)) for name in BLOCKS}
    layout = _draw_layout(random, columns)
    plan = _Plan(columns, dict(layout.fixtures))
    goals: list[Goal] = []
    while len(goals) < CHAIN_LENGTH:
        done = {(goal.skill, goal.thing) for goal in goals}
        options = [goal for goal in plan.possible_goals() if (goal.skill, goal.thing) not in done]
        # Drawing the skill first keeps those with many variants from crowding out the rest.
        skills = {goal.skill: 2 if goal.thing in BLOCKS else 1 for goal in options}
        skill = _pick(random, [name for name, shares in skills.items() for _ in range(shares)])
        goals.append(_pick(random, [goal for goal in options if goal.skill == skill]))
        plan.apply(goals[-1])
    return Chain(layout, tuple(goals), tuple(_pick(random, goal.instructions) for goal in goals))


def _draw_layout(random: Random, columns: Mapping[str, int]) -> Arrangement:
    def within(limit: float) -> float:
        return limit * (2 * random.random() - 1)

    blocks = {
        name: Pose(
            columns[name] * _COLUMN_METRES + within(0.025), row + within(0.006), BLOCK_SIZE / 2, within(0.2)
        )
        for name, row in zip(BLOCKS, _ROWS_Y, strict=True)
    }
    hand = Pose(within(0.14), 0.03 + within(0.12), 0.1)
    return Arrangement(hand, blocks, {skill: _pick(random, (-1, 1)) for skill in _FIXTURE_THINGS})


def _pick(random: Random, options: Sequence[T]) -> T:
    # `random()` is the one method whose stream Python promises to keep across versions.
    return options[int(random.random() * len(options))]


def _names(chain: Chain) -> tuple[str, ...]:
    return tuple(goal.name for goal in chain.goals)


@cache
def _evaluated_sequences() -> frozenset[tuple[str, ...]]:
    return frozenset(_names(evaluated_chain(index)) for index in range(CHAIN_COUNT))
