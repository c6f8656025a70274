"""Replays reference traces through the harness, and reports how far each strayed in its metrics."""

import json
import random

import numpy as np
from scipy.spatial.transform import Rotation

from udvla_bench import Episode, Simulator, Task
from udvla_envs.simpler.suite import SimplerWidowX

CHUNK = 59
"""A second frame is drawn late in the episode, between unobserved steps."""


def world_positions(task, scene):
    """By the traces' names. The robot's base faces the world's -x."""
    base = np.array([0.127, 0.060, 0.850] if task == "eggplant" else [0.147, 0.028, 0.870])
    poses = {"tcp_pose": scene.gripper, "source_pose": scene.source, "target_pose": scene.target}
    return {name: base + pose[:3] * [-1, -1, 1] for name, pose in poses.items()}


def describe(path):
    """A trace's entry in the index, or what its name and arrays tell where it has none."""
    index = json.loads((path.parents[1] / "index.json").read_text())
    listed = {entry["file"]: entry for entry in index["traces"]}
    task, episode, _ = path.stem.split("_", 2)
    return {"task": task, "episode_id": int(episode.removeprefix("ep"))} | listed.get(
        f"{path.parent.name}/{path.name}", {}
    )


def play_trace(folder, observation):
    actions = np.load(folder / f"{observation.task}.npz")["actions"]
    if folder.name == "ms3":
        actions[:, 3:6] = Rotation.from_euler("XYZ", actions[:, 3:6]).as_rotvec()
    return actions[observation.step : observation.step + CHUNK]


class ShuffledTraces(SimplerWidowX):
    """One task for each trace. Runs follow the order of tasks, so the scene changes at most episodes."""

    def __init__(self, options, paths, seed):
        super().__init__(options)
        self.paths = {path.stem: path for path in random.Random(seed).sample(paths, len(paths))}

    @property
    def tasks(self):
        return [
            Task(name=name, id=id, group=describe(path)["task"], episodes=1)
            for id, (name, path) in enumerate(self.paths.items())
        ]

    def make_simulator(self, cameras, gpu=None):
        real_tasks = {task.name: task for task in super().tasks}
        return _Comparison(super().make_simulator(cameras, gpu), real_tasks, self.paths)


class _Comparison(Simulator):
    def __init__(self, simulator, tasks, paths):
        self.simulator, self.tasks, self.paths = simulator, tasks, paths

    def reset(self, episode):
        path = self.paths[episode.task.name]
        self.entry, self.trace = describe(path), dict(np.load(path))
        self.simulator.reset(Episode(self.tasks[episode.task.group], self.entry["episode_id"], episode.seed))
        self.scenes, self.successes = [self.simulator.backend.scene()], []

    def begin_subtask(self, index):
        self.subtask = self.simulator.begin_subtask(index)
        return self.subtask

    def observe(self):
        view = self.simulator.observe()
        if not self.successes:
            self.first_frame = view.images["main"].copy()
        return view

    def step(self, action, observed):
        self.successes.append(self.simulator.step(action, observed))
        self.scenes.append(self.simulator.backend.scene())
        return self.successes[-1]

    def metrics(self):
        trace = self.trace
        frames = {"frame_first": self.first_frame, "frame_last": self.simulator.backend.draw()}
        frame_errors = [
            np.abs(frame[::4, ::4] - trace[name].astype(int)).mean()
            for name, frame in frames.items()
            if name in trace
        ]
        return {
            **self.simulator.metrics(),
            "position_error": self._position_error(),
            "frame_error": max(frame_errors, default=0),
            "success_mismatches": np.sum(self.successes != trace["success"]),
            "holding_mismatches": np.sum([scene.holding for scene in self.scenes[1:]] != trace["grasped"]),
            "same_instruction": self.subtask.instruction
            == self.entry.get("instruction", self.subtask.instruction),
        }

    def _position_error(self):
        task, held = self.entry["task"], np.flatnonzero(self.trace["grasped"])
        # A released eggplant rolls chaotically.
        rolls_after = held[-1] + 1 if task == "eggplant" and held.size else len(self.scenes)
        return max(
            np.linalg.norm(position - self.trace[name][step, :3])
            for step, scene in enumerate(self.scenes)
            for name, position in world_positions(task, scene).items()
            if name == "tcp_pose" or step <= rolls_after
        )
