from collections.abc import Sequence

import numpy as np

from udvla_bench import (
    Actions,
    ActionSpace,
    Episode,
    Options,
    Protocol,
    Simulator,
    Subtask,
    Suite,
    Task,
    View,
)

SIDE = 32


class ReachOptions(Options):
    radius: float = 0.05
    """How near the dot counts as there."""


class Reach(Suite[ReachOptions]):
    """Move a point onto the dot that the camera shows."""

    options_type = ReachOptions

    @property
    def protocol(self) -> Protocol:
        return Protocol(
            benchmark="reach",
            version=1,
            step_limits={"reach": 20},
            cameras={"main": (SIDE, SIDE)},
            state=("row", "column"),
            action=ActionSpace(convention="reach_delta", low=(-0.1, -0.1, -1), high=(0.1, 0.1, 1)),
            control_hz=10,
            settings={"radius": self.options.radius},
        )

    @property
    def tasks(self) -> Sequence[Task]:
        return [Task(name="reach", id=0, group="reach", episodes=100)]

    def make_simulator(self, cameras: Sequence[str], gpu: int | None = None) -> Simulator:
        return ReachSimulator(cameras, self.options.radius)


class ReachSimulator(Simulator):
    def __init__(self, cameras: Sequence[str], radius: float) -> None:
        self.cameras, self.radius = cameras, radius

    def reset(self, episode: Episode) -> None:
        self.point, self.dot = np.random.default_rng(episode.seed).random((2, 2))

    def begin_subtask(self, index: int) -> Subtask:
        return Subtask("reach", "go to the dot")

    def step(self, action: Actions, observed: bool) -> bool:
        self.point = self.point + np.clip(action[:2], -0.1, 0.1)
        return bool(np.linalg.norm(self.point - self.dot) < self.radius)

    def observe(self) -> View:
        image = np.zeros((SIDE, SIDE, 3), np.uint8)
        image[tuple((self.dot * SIDE).astype(int))] = 255
        return View(dict.fromkeys(self.cameras, image), self.point)
