"""The subtasks: their names, their instructions, and when each counts as done."""

import math
from dataclasses import dataclass

from udvla_envs.tabletop.state import BLOCK_SIZE, DRAWER_END, SLIDER_END, Pose, TableState

LIFT_METRES = 0.04
PUSH_METRES = 0.05
ROTATE_RADIANS = math.radians(45)
RESTING_METRES = 0.005
PAD_HALF_WIDTH = 0.04
END_STOP_METRES = 0.015

# The name and two phrasings of each skill; where they differ by direction, for -1 and then for +1.
_WORDING = {
    "lift": [("lift_{thing}", "lift the {thing} block", "pick up the {thing} block")],
    "push": [("push_{thing}_{side}", "push the {thing} block {side}", "slide the {thing} block {side}")],
    "rotate": [("rotate_{thing}_{side}", "rotate the {thing} block {side}", "turn the {thing} block {side}")],
    "stack": [("stack_on_{onto}", "stack it on the {onto} block", "put it on the {onto} block")],
    "place": [("place_on_pad", "place it on the pad", "put it on the pad")],
    "slider": [("slider_{side}", "move the slider {side}", "push the slider {side}")],
    "drawer": [
        ("close_drawer", "close the drawer", "push the drawer shut"),
        ("open_drawer", "open the drawer", "pull the drawer open"),
    ],
    "light": [
        ("light_off", "turn off the light", "switch the light off"),
        ("light_on", "turn on the light", "switch the light on"),
    ],
}


@dataclass(frozen=True)
class Goal:
    skill: str
    thing: str
    """What the hand works on."""
    direction: int = 0
    """+1 is right, clockwise from above, open or on; -1 is the opposite."""
    onto: str = ""
    """Where a held block goes."""

    @property
    def name(self) -> str:
        return self._wording()[0]

    @property
    def instructions(self) -> list[str]:
        return self._wording()[1:]

    def is_met(self, start: TableState, now: TableState) -> bool:
        """Whether the change from `start`, the state when the subtask began, to `now` fulfils it."""
        before, after = start.things[self.thing], now.things[self.thing]
        level = abs(after.z - before.z) < BLOCK_SIZE / 2
        match self.skill:
            case "lift":
                return self.thing in now.gripped and after.z - before.z > LIFT_METRES
            case "push":
                moved = self.direction * (after.x - before.x)
                return level and self.thing not in now.gripped and moved > PUSH_METRES
            case "rotate":
                turned = math.remainder(before.yaw - after.yaw, math.tau)
                return level and self.direction * turned > ROTATE_RADIANS
            case "stack" | "place":
                return self.thing not in now.touched and self._rests_on(after, now.things[self.onto])
        return self._fixture_is_set(now) and not self._fixture_is_set(start)

    def resting_height(self, support: Pose) -> float:
        """The height of the block's centre once it stands on `onto`."""
        return support.z + (BLOCK_SIZE if self.skill == "stack" else BLOCK_SIZE / 2)

    def _rests_on(self, block: Pose, support: Pose) -> bool:
        half_width = BLOCK_SIZE / 2 if self.skill == "stack" else PAD_HALF_WIDTH
        return (
            block.distance_across(support) < half_width
            and abs(block.z - self.resting_height(support)) < RESTING_METRES
        )

    def _fixture_is_set(self, state: TableState) -> bool:
        if self.skill == "slider":
            return self.direction * state.slider > SLIDER_END - END_STOP_METRES
        if self.skill == "drawer":
            return self.direction * (state.drawer - DRAWER_END / 2) > DRAWER_END / 2 - END_STOP_METRES
        return state.light == (self.direction > 0)

    def _wording(self) -> list[str]:
        templates = _WORDING[self.skill][-1 if self.direction > 0 else 0]
        side = "right" if self.direction > 0 else "left"
        return [text.format(thing=self.thing, onto=self.onto, side=side) for text in templates]
