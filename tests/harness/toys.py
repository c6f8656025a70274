"""Suites that cost nothing to run: a point that walks to a dot, and two arms that each walk to one."""

import os
from pathlib import Path

import numpy as np

from udvla_bench import ActionSpace, Options, Part, Protocol, Simulator, Subtask, Suite, Task, View

HERE = str(Path(__file__).resolve())
DOT = f"{HERE}:Dot"


class DotOptions(Options):
    tasks: int = 1
    nan_at: int | None = None
    """The step after which the state is NaN."""


class Dot(Suite):
    """The state is the way left to the dot. The frame's first pixel counts the steps."""

    options_type = DotOptions
    worker_memory_gb = 0.1

    @property
    def protocol(self):
        return Protocol(
            benchmark="dot",
            version=1,
            step_limits={"dot": 12},
            cameras={"main": (8, 12)},
            state=("dx", "dy"),
            action=ActionSpace(convention="dot", low=(-0.1, -0.1), high=(0.1, 0.1)),
            control_hz=10,
        )

    @property
    def tasks(self):
        return [Task(name=f"t{n}", id=n, group="dot", episodes=1000) for n in range(self.options.tasks)]

    def has_expert(self, task):
        return True

    def make_simulator(self, cameras, gpu=None):
        return Walker(cameras, self.options.nan_at)


class Walker(Simulator):
    def __init__(self, cameras, nan_at):
        self.cameras, self.nan_at = cameras, nan_at

    def reset(self, episode):
        self.way, self.steps = np.random.default_rng(episode.seed).uniform(-1, 1, 2), 0

    def begin_subtask(self, index):
        return Subtask("go", "go to the dot")

    def step(self, action, observed):
        self.steps += 1
        self.way = self.way - np.clip(action, -0.1, 0.1) * float(os.environ.get("DOT_GRIP", 1))
        if self.steps == self.nan_at:
            self.way = self.way * np.nan
        return bool(np.abs(self.way).max() < 0.05)

    def observe(self):
        images = {name: np.full((8, 12, 3), self.steps, np.uint8) for name in self.cameras}
        return View(images, self.way.copy())

    def expert_action(self):
        return np.clip(self.way, -0.1, 0.1).astype(np.float32)


def arm_parts(arm, unit):
    return Part.position(relative=True, unit=unit, arm=arm), Part.gripper(closed=1, open=0, arm=arm)


class TwoArms(Suite):
    """Each arm must reach its own dot with its gripper closed. The arms count in different units."""

    tasks = (Task(name="both", id=0, group="both", episodes=10),)
    protocol = Protocol(
        benchmark="two_arms",
        version=1,
        step_limits={"both": 3},
        cameras={},
        state=tuple("abcdef"),
        state_parts=(Part.position(arm="left"), Part.position(unit=0.001, arm="right")),
        action=ActionSpace(
            convention="two_arms",
            low=(-1,) * 8,
            high=(1,) * 8,
            parts=(*arm_parts("left", 0.5), *arm_parts("right", 2)),
        ),
        control_hz=10,
    )

    def make_simulator(self, cameras, gpu=None):
        return Arms()


class Arms(Simulator):
    def reset(self, episode):
        self.left, self.right = np.random.default_rng(episode.seed).uniform(-0.4, 0.4, (2, 3))

    def begin_subtask(self, index):
        return Subtask("both", "grasp both")

    def step(self, action, observed):
        self.left, self.right = self.left - 0.5 * action[:3], self.right - 2 * action[4:7]
        return bool(np.abs([self.left, self.right]).max() < 1e-5 and action[3] == action[7] == 1)

    def observe(self):
        return View({}, np.concatenate([self.left, 1000 * self.right]))
