"""One attempt at an episode: carries observations to the policy and chunks back, and makes the record."""

import itertools
import math
import time
from collections import Counter
from collections.abc import Generator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from udvla_bench.core.conventions import with_columns
from udvla_bench.core.hashing import derive_seed
from udvla_bench.core.policy import Observation
from udvla_bench.core.rollout import make_episode
from udvla_bench.core.suite import Actions, ActionSpace
from udvla_bench.records.rollouts import RolloutRecord
from udvla_bench.records.schema import EpisodeKey, EpisodeRecord
from udvla_bench.running.pool import Slot
from udvla_bench.running.replica import Replica
from udvla_bench.running.resources import Replicas
from udvla_bench.running.simulators import Simulators
from udvla_bench.running.worker import Outcome, Watching, Worker

_STEPS_PER_TIMEOUT = 100
_ROUNDING = 1e-5
"""The share of an action's usual range by which batched arithmetic may move it."""
_rollout_numbers = itertools.count()


class Attempt:
    """With `earlier`, the actions of that attempt are applied again, whatever the policy answers now.

    So a retry cannot draw a new outcome, and a replay is not led astray by rounding.
    """

    def __init__(
        self,
        simulators: Simulators,
        replicas: Replicas,
        key: EpisodeKey,
        run_seed: int,
        *,
        filmed: bool = False,
        earlier: RolloutRecord | None = None,
    ) -> None:
        self.key = key
        self.steps = 0
        self.outcome: Outcome | None = None
        self.departure: str | None = None
        """The first way in which this attempt has differed from `earlier`."""
        self._simulators, self._earlier = simulators, earlier
        self._protocol = simulators.record.protocol
        task = next(task for task in simulators.record.tasks if task.name == key[0])
        self._episode = make_episode(task, key[1])
        seed = derive_seed("policy", run_seed, *key)
        self._watching = Watching(replicas.policy.needs, filmed, seed, next(_rollout_numbers))
        self._started = time.perf_counter()
        self._call_steps: list[int] = []
        self._states: list[np.ndarray] = []
        self._chunks: list[Actions] = []
        self._policy_seconds = self._latency_seconds = 0.0
        self._decode: Counter[str] = Counter()

    def play(
        self, slot: Slot, replica: Replica, timeout_s: float, *, alone: bool = False
    ) -> Generator[None, None, None]:
        """Yields after each chunk.

        Raises `PolicyError` for the policy's faults, and else as `Process.call`.
        """
        watching = self._watching
        worker = self._simulators.worker(slot, watching.cameras(self._protocol))
        slot.task, self._started = self.key[0], time.perf_counter()
        message: Observation | Outcome = worker.call(
            Worker.start, self._episode, watching, timeout_s=timeout_s
        )
        try:
            while isinstance(message, Observation):
                subtask = message.subtask
                state = message.state.astype(np.float32)  # a copy, as the policy may alter what it is shown
                answer = replica.ask(message, alone=alone)
                self._policy_seconds += answer.seconds / answer.batch_size
                self._latency_seconds += answer.seconds
                self._decode.update(answer.chunk.stats)
                actions = self._following_earlier(np.asarray(answer.chunk.actions), state)
                self._call_steps.append(self.steps)
                self._states.append(state)
                self._chunks.append(actions)
                predicted = answer.chunk.predicted if watching.filmed else {}
                allowed_s = timeout_s * math.ceil(len(actions) / _STEPS_PER_TIMEOUT)
                message = worker.call(Worker.play, actions, predicted, timeout_s=allowed_s)
                steps = message.step if isinstance(message, Observation) else message.steps
                self._chunks[-1], self.steps = actions[: steps - self.steps], steps
                self.outcome = message if isinstance(message, Outcome) else None
                if isinstance(message, Observation) and message.subtask != subtask:
                    self._drop_rest_of_failed_chunk()
                yield
        finally:
            replica.end_rollout(watching.rollout)

    def rollout(self) -> RolloutRecord | None:
        """All that is known to have been applied, in this attempt or a longer earlier one."""
        if not self._chunks or (
            self._earlier and not self.outcome and self.steps < len(self._earlier.actions)
        ):
            return self._earlier
        return RolloutRecord(
            np.concatenate(self._chunks), np.array(self._call_steps, np.int32), np.array(self._states)
        )

    def scored(self) -> EpisodeRecord:
        assert self.outcome
        oddities = _oddities(np.concatenate(self._chunks), self._protocol.action)
        return self._record(status="scored", **outcome_fields(self.outcome), **oddities)

    def failed(self, reason: str) -> EpisodeRecord:
        return self._record(status="error", steps=self.steps, error=reason)

    def _following_earlier(self, actions: Actions, state: np.ndarray) -> Actions:
        earlier, call, step = self._earlier, len(self._chunks), self.steps
        if earlier is None or step >= len(earlier.actions):
            return actions
        if call >= len(earlier.call_steps) or earlier.call_steps[call] != step:
            self.departure = self.departure or f"a chunk or subtask ends elsewhere before step {step}"
        elif not np.allclose(state, earlier.states[call], rtol=0, atol=1e-6):
            self.departure = self.departure or f"the robot's state differs at step {step}"
        # Only as far as the earlier chunk went: the rest of it was dropped when its subtask ended.
        later_calls = earlier.call_steps[earlier.call_steps > step]
        applied = earlier.actions[step : later_calls[0] if len(later_calls) else None][: len(actions)]
        space = self._protocol.action
        if (np.abs(actions[: len(applied)] - applied) > _ROUNDING * np.subtract(space.high, space.low)).any():
            self.departure = self.departure or f"the policy gives other actions at step {step}"
        following = earlier.actions[step : step + len(actions)]
        return np.concatenate([following, actions[len(following) :]])

    def _drop_rest_of_failed_chunk(self) -> None:
        """An attempt that failed inside a chunk kept all of it, not knowing that its subtask ends here."""
        if (earlier := self._earlier) and self.steps > earlier.call_steps[-1]:
            self._earlier = replace(earlier, actions=earlier.actions[: self.steps])

    def _record(self, **fields: Any) -> EpisodeRecord:
        task, episode, repeat = self.key
        return EpisodeRecord(
            task=task,
            episode=episode,
            repeat=repeat,
            policy_seed=self._watching.policy_seed,
            chunks=len(self._chunks),
            decode=_finite(self._decode),
            policy_seconds=round(self._policy_seconds, 6),
            latency_seconds=round(self._latency_seconds, 6),
            seconds=round(time.perf_counter() - self._started, 4),
            **fields,
        )


def outcome_fields(outcome: Outcome) -> dict[str, Any]:
    """The fields of an `EpisodeRecord` that the simulator decides."""
    return {
        "score": outcome.score,
        "steps": outcome.steps,
        "subtasks": outcome.subtasks,
        "subtask_steps": outcome.subtask_steps,
        "metrics": _finite(outcome.metrics),
    }


def outcome_departure(outcome: Outcome, record: EpisodeRecord) -> str | None:
    """How an episode that was played again ended otherwise than its record says."""
    for name, value in outcome_fields(outcome).items():
        stored = getattr(record, name)
        if name == "metrics":  # Only those that tables show: others may depend on what was observed.
            value, stored = value.get("grasp"), stored.get("grasp")
        if value != stored:
            return f"{name} comes out as {value}, and the record has {stored}"
    return None


def _oddities(actions: Actions, space: ActionSpace) -> dict[str, Any]:
    """Signs of a wiring mistake. Far is more than the usual range's own width beyond it."""
    low, high = np.array([space.low, space.high])
    is_far = (actions < 2 * low - high) | (actions > 2 * high - low)
    sides = [
        np.sign(actions[:, columns] - (part.open + part.closed) / 2)
        for part, columns in with_columns(space.parts)
        if part.open is not None and part.closed is not None
    ]
    is_still = bool(sides) and not any(np.ptp(side) for side in sides)
    return {"far_steps": int(is_far.any(1).sum()) or None, "still_gripper": is_still or None}


def _finite(figures: Mapping[str, float]) -> dict[str, float]:
    """JSON has no NaN, and a side figure must not cost the episode its score."""
    return {name: round(value, 6) for name, value in figures.items() if math.isfinite(value)}
