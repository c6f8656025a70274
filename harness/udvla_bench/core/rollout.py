"""The rules of an episode, the same for every suite: a single task is a chain of length one."""

import numpy as np

from udvla_bench.core.hashing import derive_seed
from udvla_bench.core.suite import Actions, Episode, Protocol, Simulator, Task, View


class Diverged(Exception):
    """The physics broke down, so the episode has no score."""


def make_episode(task: Task, episode_id: int, training: bool = False) -> Episode:
    return Episode(task, episode_id, derive_seed("environment", task.name, episode_id, training), training)


class Rollout:
    """An episode under way, evaluated, replayed or collected. Building one resets the simulator."""

    def __init__(self, simulator: Simulator, protocol: Protocol, episode: Episode, overrun: int = 0) -> None:
        """A solved subtask goes on for `overrun` more steps, which only demonstrations ask for."""
        self.simulator = simulator
        self._protocol = protocol
        self._limit = protocol.step_limits[episode.task.group]
        self._overrun = overrun
        self._first_success_step: int | None = None
        self.steps = 0
        self.score = 0
        self.finished = False
        self.solved = False
        self.steps_left = self._limit
        """Both are of the present subtask."""
        self.subtasks: list[str] = []
        self.subtask_steps: list[int] = []
        simulator.reset(episode)
        self._knows_divergence = simulator.diverged() is not None
        self._begin_subtask()

    def observe(self) -> View:
        view = self.simulator.observe()
        if not np.isfinite(view.state).all():
            raise Diverged(f"the robot's state holds NaN or infinity at step {self.steps}")
        return view

    def step(self, action: Actions, observed: bool, counted: bool = True) -> bool:
        """Apply one action, and return whether that ended the subtask.

        Only `counted` steps use up its limit.
        """
        self.steps_left -= counted
        must_look = not (self.steps_left or self._knows_divergence)
        success = bool(self.simulator.step(action, observed or must_look))
        self.steps += 1
        self.subtask_steps[-1] += 1
        if success and self._first_success_step is None:
            self._first_success_step = self.steps
        if success and not self.solved and self._protocol.success_rule == "first_success":
            self.solved, self.steps_left = True, self._overrun
        if self.steps_left:
            return False
        self._end_subtask(self.solved or success)
        return True

    def metrics(self) -> dict[str, float]:
        metrics = {name: float(value) for name, value in self.simulator.metrics().items()}
        if self._protocol.success_rule == "last_step":
            metrics["any_success"] = float(self._first_success_step is not None)
            if self._first_success_step is not None:
                metrics["first_success_step"] = self._first_success_step
        return metrics

    def _begin_subtask(self) -> None:
        subtask = self.simulator.begin_subtask(self.score)
        self.instruction = subtask.instruction
        self.subtasks.append(subtask.name)
        self.subtask_steps.append(0)
        self.steps_left = self._limit
        self.solved = False

    def _end_subtask(self, success: bool) -> None:
        if self.simulator.diverged():
            raise Diverged(f"the physics broke down by step {self.steps}")
        if not (success or self._knows_divergence):
            self.observe()
        self.score += success
        if success and self.score < self._protocol.chain_length:
            self._begin_subtask()
        else:
            self.finished = True
