"""One CALVIN chain at a time, judged by upstream's oracle."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from udvla_bench import Actions, Episode, Simulator, Subtask, View
from udvla_envs.calvin.chains import load_chains, training_chain
from udvla_envs.calvin.expert.expert import Expert
from udvla_envs.calvin.options import CalvinOptions
from udvla_envs.calvin.starts import evaluation_start, training_start
from udvla_envs.calvin.tasks import TASKS
from udvla_envs.calvin.upstream import make_oracle
from udvla_envs.calvin.world import World


class CalvinSimulator(Simulator):
    def __init__(self, root: Path, options: CalvinOptions, cameras: Sequence[str]) -> None:
        self.world = World(root, cameras, egl=options.renderer == "egl")
        self._oracle = make_oracle(root)
        self._chains = load_chains(options.chains)
        self._training_scenes = list(options.training_scenes)
        self._relative = options.actions == "relative"

    def reset(self, episode: Episode) -> None:
        if episode.training:
            rng = np.random.default_rng(episode.seed)
            self._chain = training_chain(rng)
            scene = str(rng.choice(self._training_scenes))
            self.world.reset(training_start(self._chain.condition, scene, rng))
        else:
            self._chain = self._chains[episode.id]
            self.world.reset(evaluation_start(self._chain.condition))
        self._expert = Expert(self.world.env)

    def begin_subtask(self, index: int) -> Subtask:
        task, *later = self._chain.tasks[index:]
        self._task = task
        self._start_info = self.world.env.get_info()
        self._expert.begin(task, upcoming=later[0] if later else None)
        return Subtask(task, TASKS[task].instruction)

    def step(self, action: Actions, observed: bool) -> bool:
        gripper = 1 if action[6] > 0 else -1
        if self._relative:
            action[6] = gripper
            self.world.step(action)
        else:
            robot = self.world.env.robot
            # Upstream keeps its target only under relative actions, and the expert steers from it.
            robot.target_pos[:], robot.target_orn[:] = action[:3], action[3:6]
            self.world.step((action[:3], action[3:6], gripper))
        solved = self._oracle.get_task_info_for_set(self._start_info, self.world.live_info(), {self._task})
        if solved:
            self._expert.rest()
        return bool(solved)

    def observe(self) -> View:
        return View(self.world.images(), self.world.env.robot.get_observation()[0])

    def diverged(self) -> bool:
        env = self.world.env
        return not np.isfinite([*env.robot.get_observation()[0], *env.scene.get_obs()]).all()

    def expert_action(self) -> Actions:
        return self._expert.relative_action() if self._relative else self._expert.absolute_action()
