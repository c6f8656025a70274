"""A simulator worker: plays chunks of actions, and draws only what will be seen."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import psutil

from udvla_bench.policy import Needs, Observation
from udvla_bench.running.planning import Job
from udvla_bench.running.rollout import Rollout
from udvla_bench.suite import Actions, Image, Suite, View

if TYPE_CHECKING:
    from udvla_bench.running.video import Film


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

    def __init__(self, suite: Suite, needs: Needs, filming: bool, gpu: int | None) -> None:
        self._protocol = suite.protocol
        self._needs = needs
        cameras = tuple(self._protocol.cameras)
        self._policy_cameras = cameras if needs.cameras is None else needs.cameras
        drawn = {*self._policy_cameras, *cameras[:1]} if filming else set(self._policy_cameras)
        self._simulator = suite.make_simulator([camera for camera in cameras if camera in drawn], gpu)
        self._film: Film | None = None

    def start(self, job: Job) -> Observation:
        self._job = job
        self._rollout = Rollout(self._simulator, self._protocol, job.episode)
        if self._film:
            self._film.discard()
            self._film = None
        if job.filmed:
            from udvla_bench.running.video import Film

            self._film = Film(self._protocol.control_hz, self._protocol.chain_length)
        return self._observation(self._look(), [])

    def play(self, actions: Actions, predicted: Mapping[str, Image]) -> Observation | Outcome:
        """Apply a chunk. What is left of it when the subtask ends is dropped."""
        rollout = self._rollout
        watched = self._film is not None or self._needs.every_step
        views: list[View] = []
        for applied, action in enumerate(actions, start=1):
            asks_next = applied == len(actions) and rollout.steps_left > 1
            subtask_ended = rollout.step(action, watched or asks_next)
            if watched or (not rollout.finished and (subtask_ended or asks_next)):
                views.append(self._look())
            if subtask_ended:
                break
        if self._film and applied == len(actions):
            self._film.add_prediction(predicted, views[-1].images)
        if rollout.finished:
            return self._outcome()
        return self._observation(views[-1], views[:-1] if self._needs.every_step else [])

    def _look(self) -> View:
        view = self._simulator.observe()
        if self._film:
            self._film.add_frame(view.images, self._rollout.instruction, self._rollout.score)
        return view

    def _observation(self, view: View, history: list[View]) -> Observation:
        job, rollout = self._job, self._rollout
        return Observation(
            images=self._for_policy(view),
            instruction=rollout.instruction,
            state=view.state,
            step=rollout.steps,
            seed=job.policy_seed,
            task=job.episode.task.name,
            episode=job.episode.id,
            subtask=rollout.score,
            rollout=job.rollout,
            history=tuple(View(self._for_policy(past), past.state) for past in history),
            expert_action=self._simulator.expert_action() if self._needs.expert else None,
            wants_prediction=job.filmed,
        )

    def _for_policy(self, view: View) -> dict[str, Image]:
        return {camera: view.images[camera] for camera in self._policy_cameras}

    def _outcome(self) -> Outcome:
        rollout, film = self._rollout, self._film
        self._film = None
        return Outcome(
            score=rollout.score,
            steps=rollout.steps,
            subtasks=tuple(rollout.subtasks),
            subtask_steps=tuple(rollout.subtask_steps),
            metrics=rollout.metrics(),
            video=film.video() if film else None,
            predictions=film.predictions() if film else None,
            memory_gb=psutil.Process().memory_info().rss / 1e9,
        )
