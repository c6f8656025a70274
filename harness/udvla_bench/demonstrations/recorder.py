"""Running a suite's expert, with noise, in a worker process."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from udvla_bench.demonstrations.dataset import Trajectory
from udvla_bench.demonstrations.stored import EpisodeFile, Recipe, write_episode
from udvla_bench.running.acting import check_actions
from udvla_bench.suite import Actions, Episode, Simulator, Subtask, Suite, View


class Recorder:
    def __init__(self, suite: Suite[Any], recipe: Recipe) -> None:
        self.recipe = recipe
        self.simulator = suite.make_simulator(recipe.cameras)

    def record(self, episode: Episode, path: Path) -> EpisodeFile:
        """Store the subtasks that the expert solves. Its first failure ends the episode."""
        protocol = self.recipe.protocol
        rng = np.random.default_rng([episode.seed, episode.id])
        self.simulator.reset(episode)
        solved = []
        for index in range(protocol.chain_length):
            subtask = self.simulator.begin_subtask(index)
            take = _Take(self.simulator, self.recipe)
            if not take.solve(self._steps(protocol.step_limits[episode.task.group], rng)):
                break
            for _ in range(self.recipe.overrun):
                take.step(None)
            solved.append(take.finish(subtask))
        return write_episode(path, solved)

    def _steps(self, limit: int, rng: np.random.Generator) -> Iterator[np.ndarray | None]:
        """None for each of the expert's `limit` steps, and between them the random actions of bursts."""
        space = self.recipe.protocol.action
        for _ in range(limit):
            yield None
            if rng.random() < self.recipe.noise:
                yield from [rng.uniform(space.low, space.high)] * int(rng.integers(self.recipe.max_burst) + 1)


class _Take:
    """The recording of one subtask."""

    def __init__(self, simulator: Simulator, recipe: Recipe) -> None:
        self.simulator = simulator
        self.recipe = recipe
        self.actions: list[Actions] = []
        self.labelled: list[bool] = []
        self.views: dict[int, View] = {}
        self.run_length = 0

    def solve(self, steps: Iterator[np.ndarray | None]) -> bool:
        return any(map(self.step, steps))

    def step(self, noise: np.ndarray | None) -> bool:
        is_label, stride = noise is None, self.recipe.frame_stride
        if self.labelled and is_label != self.labelled[-1]:
            self.run_length = 0
        if stride == 1 or self.run_length == 0 or (is_label and self.run_length % stride == 0):
            self._observe()
        action = check_actions(self.simulator.expert_action(), len(self.recipe.noise_mix))[0]
        if noise is not None:
            action += np.multiply(self.recipe.noise_mix, noise - action)
        self.actions.append(action)
        self.labelled.append(is_label)
        self.run_length += 1
        # Any step may turn out to be the last, whose frame is always kept.
        return self.simulator.step(action.copy(), observed=True)

    def finish(self, subtask: Subtask) -> Trajectory:
        self._observe()
        views = self.views.values()
        return Trajectory(
            subtask=subtask.name,
            instruction=subtask.instruction,
            actions=np.array(self.actions),
            labelled=np.array(self.labelled),
            frame_steps=np.array(list(self.views), dtype=np.int64),
            images={
                camera: np.array([view.images[camera] for view in views]) for camera in self.recipe.cameras
            },
            states=np.array([view.state for view in views], dtype=np.float64),
        )

    def _observe(self) -> None:
        self.views[len(self.actions)] = self.simulator.observe()
