"""One adapter over both backends."""

from collections.abc import Mapping

import numpy as np

from udvla_bench import Actions, Episode, Simulator, Subtask, View
from udvla_envs.simpler.backend import Backend
from udvla_envs.simpler.expert import Expert
from udvla_envs.simpler.tasks import TASKS, ObjectPoses, ms2_eggplant_layout, training_layout


class WidowXSimulator(Simulator):
    def __init__(self, backend: Backend, *, draws: bool, moves_eggplant: bool) -> None:
        """`moves_eggplant` puts ms2's eggplant layouts in place of the backend's own."""
        self.backend = backend
        self._draws = draws
        self._moves_eggplant = moves_eggplant

    def reset(self, episode: Episode) -> None:
        self._task = TASKS[episode.task.name]
        self._expert = Expert(self._task)
        self.backend.reset(self._task, self._start(episode))

    def _start(self, episode: Episode) -> int | ObjectPoses:
        if episode.training:
            return training_layout(self._task, episode.seed)
        if self._task.in_sink and self._moves_eggplant:
            return ms2_eggplant_layout(episode.id)
        return episode.id

    def begin_subtask(self, index: int) -> Subtask:
        return Subtask(self._task.name, self._task.instruction)

    def step(self, action: Actions, observed: bool) -> bool:
        return self.backend.step(action)

    def observe(self) -> View:
        scene = self.backend.scene()
        images = {"main": self.backend.draw()} if self._draws else {}
        return View(images, np.append(scene.gripper, scene.openness))

    def diverged(self) -> bool:
        return not np.isfinite(self.backend.scene().gripper).all()

    def expert_action(self) -> Actions:
        return self._expert.act(self.backend.scene())

    def metrics(self) -> Mapping[str, float]:
        return {"grasp": float(self.backend.has_grasped)}
