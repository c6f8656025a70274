"""Recording one episode of a suite's expert, with noise, in a worker's process."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from udvla_bench.core.acting import check_actions
from udvla_bench.core.rollout import Rollout
from udvla_bench.core.suite import Actions, Episode, View
from udvla_bench.data.demonstrations.dataset import Trajectory
from udvla_bench.data.demonstrations.stored import EpisodeFile, Recording, write_episode
from udvla_bench.running.worker import Worker


def demonstrate(worker: Worker, episode: Episode, recording: Recording, path: Path) -> EpisodeFile:
    """Store the subtasks that the expert solves. Its first failure ends the episode."""
    rng = np.random.default_rng([episode.seed, episode.id])
    protocol = worker.protocol.model_copy(update={"success_rule": "first_success"})
    rollout = Rollout(worker.simulator, protocol, episode, recording.overrun)
    solved: list[Trajectory] = []
    while not rollout.finished:
        subtask = _SubtaskRecorder(rollout, recording)
        for noise in _bursts(rollout, recording, rng):
            if subtask.step(noise):
                break
        if rollout.score > len(solved):
            solved.append(subtask.finish())
    return write_episode(path, solved)


def _bursts(rollout: Rollout, recording: Recording, rng: np.random.Generator) -> Iterator[np.ndarray | None]:
    """None for each step of the expert and, until the subtask is solved, random actions between some."""
    space = recording.protocol.action
    while True:
        yield None
        if not rollout.solved and rng.random() < recording.noise:
            noise = rng.uniform(space.low, space.high)
            for _ in range(int(rng.integers(recording.max_burst)) + 1):
                if not rollout.solved:
                    yield noise


class _SubtaskRecorder:
    def __init__(self, rollout: Rollout, recording: Recording) -> None:
        self._rollout, self._recording = rollout, recording
        self._name, self._instruction = rollout.subtasks[-1], rollout.instruction
        self._actions: list[Actions] = []
        self._labelled: list[bool] = []
        self._views: dict[int, View] = {}
        self._run_length = 0

    def step(self, noise: np.ndarray | None) -> bool:
        """Returns whether that ended the subtask."""
        is_label, stride = noise is None, self._recording.frame_stride
        if self._labelled and is_label != self._labelled[-1]:
            self._run_length = 0
        if stride == 1 or self._run_length == 0 or (is_label and self._run_length % stride == 0):
            self._observe()
        action = check_actions(self._rollout.simulator.expert_action(), len(self._recording.noise_mix))[0]
        if noise is not None:
            action += np.multiply(self._recording.noise_mix, noise - action)
        self._actions.append(action)
        self._labelled.append(is_label)
        self._run_length += 1
        # Any step may turn out to be the last, whose frame is always kept.
        return self._rollout.step(action.copy(), observed=True, counted=is_label)

    def finish(self) -> Trajectory:
        self._observe()
        views = self._views.values()
        return Trajectory(
            subtask=self._name,
            instruction=self._instruction,
            actions=np.array(self._actions),
            labelled=np.array(self._labelled),
            frame_steps=np.array(list(self._views), dtype=np.int64),
            images={
                camera: np.array([view.images[camera] for view in views])
                for camera in self._recording.cameras
            },
            states=np.array([view.state for view in views], dtype=np.float64),
        )

    def _observe(self) -> None:
        self._views[len(self._actions)] = self._rollout.observe()
