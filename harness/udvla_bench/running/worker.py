"""A simulator worker: plays chunks of actions, and draws only what will be seen."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import psutil

from udvla_bench.core.policy import Needs, Observation
from udvla_bench.core.rollout import Rollout
from udvla_bench.core.suite import Actions, Episode, Image, Protocol, Suite, View

if TYPE_CHECKING:
    from udvla_bench.running.video import VideoWriter


@dataclass(frozen=True)
class Watching:
    """Who sees an episode: the policy, with its needs and seed, and perhaps a video."""

    needs: Needs
    filmed: bool
    policy_seed: int = 0
    rollout: int = 0

    def cameras(self, protocol: Protocol) -> tuple[str, ...]:
        """Those that must be drawn. A video always shows the first of the suite's."""
        return (*self.needs.cameras_of(protocol), *list(protocol.cameras)[: self.filmed])


@dataclass(frozen=True)
class Outcome:
    score: int
    steps: int
    subtasks: tuple[str, ...]
    subtask_steps: tuple[int, ...]
    metrics: dict[str, float]
    video: bytes | None
    predictions: bytes | None
    memory_gb: float


class Worker:
    """Lives in a process of its own. `start` and `play` give the next observation, or the outcome."""

    def __init__(self, suite: Suite[Any], cameras: Sequence[str], gpu: int | None) -> None:
        self.protocol = suite.protocol
        self.simulator = suite.make_simulator(list(cameras), gpu)
        self._video: VideoWriter | None = None

    def start(self, episode: Episode, watching: Watching) -> Observation:
        self._episode, self._watching, self._needs = episode, watching, watching.needs
        self._policy_cameras = watching.needs.cameras_of(self.protocol)
        self._rollout = Rollout(self.simulator, self.protocol, episode)
        if self._video:
            self._video.discard()
            self._video = None
        if watching.filmed:
            from udvla_bench.running.video import VideoWriter

            self._video = VideoWriter(self.protocol.control_hz, self.protocol.chain_length)
        return self._observation(self._look(), [])

    def play(self, actions: Actions, predicted: Mapping[str, Image]) -> Observation | Outcome:
        """Apply a chunk. What is left of it when the subtask ends is dropped."""
        rollout = self._rollout
        watched = self._video is not None or self._needs.every_step
        views: list[View] = []
        for applied, action in enumerate(actions, start=1):
            asks_next = applied == len(actions) and rollout.steps_left > 1
            subtask_ended = rollout.step(action, watched or asks_next)
            if watched or (not rollout.finished and (subtask_ended or asks_next)):
                views.append(self._look())
            if subtask_ended:
                break
        if self._video and applied == len(actions):
            self._video.add_prediction(predicted, views[-1].images)
        if rollout.finished:
            return self._outcome()
        return self._observation(views[-1], views[:-1] if self._needs.every_step else [])

    def _look(self) -> View:
        view = self._rollout.observe()
        if self._video:
            self._video.add_frame(view.images, self._rollout.instruction, self._rollout.score)
        return view

    def _observation(self, view: View, history: list[View]) -> Observation:
        watching, rollout = self._watching, self._rollout
        return Observation(
            images=self._for_policy(view),
            instruction=rollout.instruction,
            state=view.state,
            step=rollout.steps,
            seed=watching.policy_seed,
            task=self._episode.task.name,
            episode=self._episode.id,
            subtask=rollout.score,
            rollout=watching.rollout,
            history=tuple(View(self._for_policy(past), past.state) for past in history),
            expert_action=self.simulator.expert_action() if self._needs.expert else None,
            wants_prediction=watching.filmed,
        )

    def _for_policy(self, view: View) -> dict[str, Image]:
        return {camera: view.images[camera] for camera in self._policy_cameras}

    def _outcome(self) -> Outcome:
        rollout, video = self._rollout, self._video
        self._video = None
        return Outcome(
            score=rollout.score,
            steps=rollout.steps,
            subtasks=tuple(rollout.subtasks),
            subtask_steps=tuple(rollout.subtask_steps),
            metrics=rollout.metrics(),
            video=video.finish() if video else None,
            predictions=video.predictions() if video else None,
            memory_gb=psutil.Process().memory_info().rss / 1e9,
        )
