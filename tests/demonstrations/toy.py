"""A suite whose frames and states say exactly what happened: a point that walks to a goal."""

import os
from pathlib import Path

import numpy as np

from udvla_bench import ActionSpace, Options, Protocol, Simulator, Subtask, Suite, Task, View


class WalkOptions(Options):
    crash_flag: str | None = None
    """While this file exists, episode 2 kills its process."""
    limit: int = 40


class Walk(Suite):
    options_type = WalkOptions
    tasks = (
        Task(name="walk/left", id=0, group="walk", episodes=3),
        Task(name="unsolved", id=1, group="walk", episodes=3),
    )

    @property
    def protocol(self):
        return Protocol(
            benchmark="walk",
            version=1,
            chain_length=2,
            step_limits={"walk": self.options.limit},
            cameras={"main": (4, 6), "wrist": (2, 2)},
            state=("x", "steps", "training"),
            action=ActionSpace(convention="walk", low=(-1, -1), high=(1, 1)),
            control_hz=10,
        )

    def has_expert(self, task):
        return task.id == 0

    def make_simulator(self, cameras, gpu=None):
        return Walker({camera: self.protocol.cameras[camera] for camera in cameras}, self.options.crash_flag)


class Walker(Simulator):
    def __init__(self, cameras, crash_flag):
        self.cameras, self.crash_flag = cameras, crash_flag

    def reset(self, episode):
        if episode.id == 2 and self.crash_flag and Path(self.crash_flag).exists():
            os._exit(9)
        self.x, self.steps, self.training = np.random.default_rng(episode.seed).random(), 0, episode.training

    def begin_subtask(self, index):
        self.goal = self.x + 5
        return Subtask(f"leg{index}", f"walk «{index}»")

    def expert_action(self):
        return np.array([float(os.environ.get("WALK_SPEED", 0.5)), 1], dtype=np.float32)

    def step(self, action, observed):
        self.x += float(action[0])
        self.steps += 1
        action[:] = 99
        return self.x >= self.goal - 1e-9

    def observe(self):
        images = {name: np.full((*size, 3), self.steps, np.uint8) for name, size in self.cameras.items()}
        return View(images, np.array([self.x, self.steps, self.training]))
