"""The tabletop behind the simulator protocol."""

from collections.abc import Mapping

import numpy as np

from udvla_bench import Actions, Episode, Simulator, Subtask, View
from udvla_envs.mujoco_health import has_diverged
from udvla_envs.tabletop.cameras import MainCamera, WristCamera
from udvla_envs.tabletop.chains import evaluated_chain, training_chain
from udvla_envs.tabletop.expert import expert_action
from udvla_envs.tabletop.world import World


class TabletopSimulator(Simulator):
    def __init__(self, cameras: Mapping[str, tuple[int, int]]) -> None:
        self._world = World()
        self._cameras: dict[str, MainCamera | WristCamera] = {
            name: (MainCamera if name == "main" else WristCamera)(self._world, size)
            for name, size in cameras.items()
        }

    def reset(self, episode: Episode) -> None:
        self._chain = training_chain(episode.seed) if episode.training else evaluated_chain(episode.id)
        self._world.reset(self._chain.layout)

    def begin_subtask(self, index: int) -> Subtask:
        self._goal = self._chain.goals[index]
        self._start = self._world.state
        return Subtask(self._goal.name, self._chain.instructions[index])

    def step(self, action: Actions, observed: bool) -> bool:
        return self._goal.is_met(self._start, self._world.step(action))

    def observe(self) -> View:
        images = {name: camera.draw() for name, camera in self._cameras.items()}
        state = self._world.state
        return View(images, np.array([*state.hand, state.opening]))

    def diverged(self) -> bool:
        return has_diverged(self._world.data)

    def expert_action(self) -> Actions:
        return expert_action(self._goal, self._world.state)
