"""Chooses the motions for each task, and tries again until the oracle is satisfied."""

from collections.abc import Callable
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from udvla_bench import Actions
from udvla_envs.calvin.expert import blocks, fixtures, grasping
from udvla_envs.calvin.expert.arm import STEP_M, STEP_RAD, Arm, Command, Motion, wrap
from udvla_envs.calvin.expert.scene import Block, Scene

Attempt = Callable[[], Motion]


class Expert:
    """Plays one episode."""

    def __init__(self, env: Any) -> None:
        self._arm = Arm(env.robot)
        self._scene = Scene(env)
        self._motion: Motion = iter(())

    def begin(self, task: str, upcoming: str | None) -> None:
        """The oracle fires early, as with a drawer half open, so the motion under way is finished first."""
        self._attempt = self._plan(task, upcoming)

    def rest(self) -> None:
        """The task is done. Another attempt would undo it, as a second press of the button does."""
        self._attempt = self._arm.hold

    def relative_action(self) -> Actions:
        command = self._next_command()
        change = (command.target - self._arm.target) / np.repeat([STEP_M, STEP_RAD], 3)
        return _action(change, command.is_open)

    def absolute_action(self) -> Actions:
        target, is_open = self._next_command()
        return _action([*target[:3], *wrap(target[3:])], is_open)

    def _next_command(self) -> Command:
        while (command := next(self._motion, None)) is None:
            self._motion = chain(self._attempt(), self._arm.withdraw())
        return command

    def _plan(self, task: str, upcoming: str | None) -> Attempt:
        arm, scene = self._arm, self._scene
        match task.split("_"):
            case [verb, "drawer"]:
                return partial(fixtures.move_drawer, arm, scene, to_open=verb == "open")
            case ["move", "slider", side]:
                return partial(fixtures.move_slider, arm, scene, to_left=side == "left")
            case ["turn", state, "lightbulb"]:
                return partial(fixtures.flip_switch, arm, scene, to_on=state == "on")
            case ["turn", _, "led"]:
                return partial(fixtures.press_button, arm, scene)
            case ["lift", colour, "block", _]:
                return partial(blocks.lift, arm, scene, scene.blocks[colour])
            case ["rotate", colour, "block", side]:
                block, sign = scene.blocks[colour], 1 if side == "left" else -1
                return partial(blocks.rotate, arm, scene, block, block.position, block.axes, sign)
            case ["push", colour, "block", side]:
                # push_into_drawer does not count a block that the robot touches as it begins.
                shift = blocks.carry_sideways if upcoming == "push_into_drawer" else blocks.push_sideways
                block = scene.blocks[colour]
                return partial(shift, arm, scene, block, block.position, 1 if side == "right" else -1)
            case ["push", "into", "drawer"]:
                frontmost = min(scene.blocks.values(), key=lambda block: block.position[1])
                return partial(blocks.push_into_drawer, arm, scene, frontmost)
            case ["unstack", "block"]:
                highest = max(scene.blocks.values(), key=lambda block: block.position[2])
                return partial(blocks.move_to_table, arm, scene, highest)
        deliver = {
            "place_in_slider": grasping.put_in_cabinet,
            "place_in_drawer": grasping.put_in_drawer,
            "stack_block": blocks.stack,
        }[task]
        nearest = min(scene.blocks.values(), key=lambda block: np.linalg.norm(block.position - arm.position))
        return partial(self._deliver, deliver, nearest)

    def _deliver(self, deliver: Callable[[Arm, Scene, Block], Motion], block: Block) -> Motion:
        if not block.held:
            yield from blocks.lift(self._arm, self._scene, block)
            yield from self._arm.withdraw()
        yield from deliver(self._arm, self._scene, block)


def _action(pose: Any, is_open: bool) -> Actions:
    return np.array([*pose, 1 if is_open else -1], dtype=np.float32)
