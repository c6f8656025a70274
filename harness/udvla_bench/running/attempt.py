"""One attempt at an episode: carries observations to the policy and chunks back, and makes the record."""

import math
import time
from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np

from udvla_bench.isolation.child import Host
from udvla_bench.policy import Observation
from udvla_bench.records.schema import EpisodeRecord
from udvla_bench.running.planning import Job
from udvla_bench.running.replica import Answer, Replica, wait_for
from udvla_bench.running.worker import Outcome

_STEPS_PER_TIMEOUT = 100


class Attempt:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._started = time.perf_counter()
        self._steps = 0
        self._chunks = 0
        self._policy_seconds = 0.0
        self._latency_seconds = 0.0
        self._decode: Counter[str] = Counter()

    def play(self, worker: Host, replica: Replica, timeout_s: float) -> Outcome:
        """Raises `PolicyError` for the policy's faults, and as `Host.call` does for the simulator's."""
        self._started = time.perf_counter()
        message = worker.call("start", self._job, timeout_s=timeout_s)
        try:
            while isinstance(message, Observation):
                self._steps = message.step
                answer: Answer = wait_for(replica.ask(message))
                self._chunks += 1
                self._policy_seconds += answer.seconds / answer.batch_size
                self._latency_seconds += answer.seconds
                self._decode.update(answer.chunk.stats)
                actions = np.asarray(answer.chunk.actions)
                predicted = answer.chunk.predicted if self._job.filmed else {}
                allowed_s = timeout_s * math.ceil(len(actions) / _STEPS_PER_TIMEOUT)
                message = worker.call("play", actions, predicted, timeout_s=allowed_s)
        finally:
            replica.call("end_rollout", self._job.rollout)
        return message

    def scored(self, outcome: Outcome) -> EpisodeRecord:
        return self._record(
            status="scored",
            score=outcome.score,
            steps=outcome.steps,
            subtasks=outcome.subtasks,
            subtask_steps=outcome.subtask_steps,
            metrics=_finite(outcome.metrics),
        )

    def failed(self, reason: str) -> EpisodeRecord:
        return self._record(status="error", steps=self._steps, error=reason)

    def _record(self, **fields: Any) -> EpisodeRecord:
        task, episode, repeat = self._job.key
        return EpisodeRecord(
            task=task,
            episode=episode,
            repeat=repeat,
            policy_seed=self._job.policy_seed,
            chunks=self._chunks,
            decode=_finite(self._decode),
            policy_seconds=round(self._policy_seconds, 6),
            latency_seconds=round(self._latency_seconds, 6),
            seconds=round(time.perf_counter() - self._started, 4),
            **fields,
        )


def _finite(figures: Mapping[str, float]) -> dict[str, float]:
    """JSON has no NaN, and a side figure must not cost the episode its score."""
    return {name: round(value, 6) for name, value in figures.items() if math.isfinite(value)}
