"""The live LIBERO simulator, which holds one task's scene at a time."""

import gc
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from udvla_bench import Actions, Episode, Simulator, Subtask, Task, View
from udvla_envs.libero.arm import Arm
from udvla_envs.libero.cameras import Cameras
from udvla_envs.libero.expert import Expert
from udvla_envs.libero.options import LiberoOptions
from udvla_envs.libero.scene import Scene
from udvla_envs.libero.task_files import TaskFiles
from udvla_envs.mujoco_health import has_diverged

_GRIPPER_COMMANDS = {"open": -1.0, "hold": 0.0}


class LiberoSimulator(Simulator):
    scene: Scene
    _arm: Arm

    def __init__(
        self,
        options: LiberoOptions,
        files: TaskFiles,
        instruction: Callable[[Task], str],
        camera_names: Sequence[str],
        gl_context: Any,
    ) -> None:
        self._files, self._instruction = files, instruction
        self._options, self._camera_names, self._gl_context = options, camera_names, gl_context
        self._task: Task | None = None
        self._cameras: Cameras | None = None
        self._expert: Expert | None = None

    def reset(self, episode: Episode) -> None:
        self._expert = None
        if episode.task != self._task:
            self._unload()
            self._load(episode.task)
        self.scene.reset(episode)
        self._sense()
        idle = np.array([0.0] * 6 + [_GRIPPER_COMMANDS[self._options.settle_gripper]])
        for _ in range(self._options.settle_steps):
            self._arm.step(idle, self._sense)
            self.scene.update_appearance()

    def begin_subtask(self, index: int) -> Subtask:
        return Subtask(self.scene.task.name, self._instruction(self.scene.task))

    def step(self, action: Actions, observed: bool) -> bool:
        self._arm.step(action.astype(np.float64), self._sense if observed else None)
        self.scene.update_appearance()
        return self.scene.goal_holds()

    def observe(self) -> View:
        return View(self._cameras.develop() if self._cameras else {}, self._sensed_state.copy())

    def diverged(self) -> bool:
        return has_diverged(self.scene.data)

    def expert_action(self) -> Actions:
        self._expert = self._expert or Expert(self.scene, self._arm)
        return self._expert.act()

    def _sense(self) -> None:
        self._sensed_state = self._arm.state()
        if self._cameras:
            self._cameras.expose()

    def _load(self, task: Task) -> None:
        self.scene = Scene(task, self._files, self._options.env_seed, textured=bool(self._camera_names))
        self._arm = Arm(self.scene)
        if self._camera_names:
            self._cameras = Cameras(
                self.scene, self._camera_names, self._options.image_size, self._gl_context
            )
        self._task = task

    def _unload(self) -> None:
        """A scene takes most of a gigabyte and is full of cycles, so it goes before the next is built."""
        if self._task is None:
            return
        if self._cameras:
            self._cameras.close()
        self._task = self._cameras = None
        del self.scene, self._arm
        gc.collect()
