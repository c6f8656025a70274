"""Wrappers that change how much of a policy's chunks is applied."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from pydantic import Field, PositiveInt

from udvla_bench import Chunk, Observation, Options, Policy, PolicyWrapper
from udvla_bench.toolkit import PolicySetup, with_columns


class ExecuteOptions(Options):
    first: PositiveInt
    """How many actions are applied before the policy is asked again."""


class Execute(PolicyWrapper[ExecuteOptions]):
    """Applies only the first actions of each chunk."""

    options_type = ExecuteOptions

    def chunk(self, chunk: Chunk, observation: Observation) -> Chunk:
        actions = np.asarray(chunk.actions)
        # A predicted frame is of the whole chunk's end.
        predicted = chunk.predicted if len(actions) <= self.options.first else {}
        return replace(chunk, actions=actions[: self.options.first], predicted=predicted)


class EnsembleOptions(Options):
    decay: float = Field(0.01, ge=-10, le=10)
    """The i-th oldest prediction has the weight exp(-decay * i). Below 0, newer ones count more."""
    every: PositiveInt = 1
    """Steps between calls of the policy."""


@dataclass
class _Predictions:
    subtask: int
    chunks: list[tuple[int, np.ndarray]] = field(default_factory=list)
    """The step at which each starts, and its actions; oldest first."""


class Ensemble(PolicyWrapper[EnsembleOptions]):
    """Temporal ensembling: averages what a subtask's chunks predicted for each step (Zhao et al., 2023)."""

    options_type = EnsembleOptions

    def __init__(self, options: EnsembleOptions, setup: PolicySetup, policy: Policy[Any]) -> None:
        super().__init__(options, setup, policy)
        self._predictions: dict[int, _Predictions] = {}
        # Angles near 180 degrees, and quaternions of either sign, have no arithmetic mean.
        self._orientations = [
            (part, columns)
            for part, columns in with_columns(setup.protocol.action.parts)
            if part.format and not (part.relative and part.size <= 3)
        ]

    def chunk(self, chunk: Chunk, observation: Observation) -> Chunk:
        now, actions = observation.step, np.asarray(chunk.actions)
        known = self._predictions.get(observation.rollout)
        if known is None or known.subtask != observation.subtask:
            known = self._predictions[observation.rollout] = _Predictions(observation.subtask)
        known.chunks = [
            *((start, old) for start, old in known.chunks if start + len(old) > now),
            (now, actions),
        ]
        steps = range(now, now + min(self.options.every, len(actions)))
        means = [
            self._mean([old[step - start] for start, old in known.chunks if step < start + len(old)])
            for step in steps
        ]
        return replace(chunk, actions=means, predicted={})

    def end_rollout(self, rollout: int) -> None:
        self._predictions.pop(rollout, None)
        super().end_rollout(rollout)

    def _mean(self, predictions: list[np.ndarray]) -> np.ndarray:
        stacked, exponents = np.array(predictions), -self.options.decay * np.arange(len(predictions))
        weights = np.exp(exponents - exponents.max())
        mean = np.average(stacked, axis=0, weights=weights)
        for part, columns in self._orientations:
            rotation = part.to_rotation(stacked[:, columns]).mean(weights)
            mean[columns] = part.from_rotation(type(rotation).concatenate([rotation]))[0]
        return mean
