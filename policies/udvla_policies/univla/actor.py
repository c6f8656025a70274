"""UniVLA's prompts, which may hold the last call, and its rule for turning tokens into actions."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from udvla_bench import Observation
from udvla_policies.udvla.actions import to_suite_actions
from udvla_policies.udvla.actor import Actor
from udvla_policies.udvla.decoding.decoders import Jacobi
from udvla_policies.udvla.layout import Ids
from udvla_policies.udvla.metadata import RecipeName
from udvla_policies.udvla.tokenization.fast import FastTokenizer


class ActionDecoder(Jacobi):
    @property
    def _recipe_name(self) -> RecipeName:
        return "released"  # which allows the one id past FAST's


@dataclass(frozen=True)
class _Call:
    ids: list[int]
    """Its image blocks, BOA and all that was generated."""
    continued_at: tuple[int, str, int]
    """The subtask, instruction and step of an observation that comes one whole chunk later."""


class UnivlaActor(Actor):
    def __init__(self, *arguments: Any, history: bool, as_released: bool) -> None:
        super().__init__(*arguments)
        self._history, self._as_released = history, as_released
        self._last_calls: dict[int, _Call] = {}
        self._frames: dict[int, list[int]] = {}

    def forget(self, rollout: int) -> None:
        super().forget(rollout)
        self._last_calls.pop(rollout, None)
        self._frames.pop(rollout, None)

    def _assemble(
        self, observations: Sequence[Observation], texts: list[list[int]], codes: dict[str, Ids]
    ) -> Ids:
        """The last call is shown only if all of its chunk has run, as it always has in training."""
        with_history = []
        for observation, text, frame in zip(
            observations, texts, self._layout.image_blocks(codes), strict=True
        ):
            last = self._last_calls.get(observation.rollout)
            place = observation.subtask, observation.instruction, observation.step
            with_history.append(text + last.ids if last and last.continued_at == place else text)
            self._frames[observation.rollout] = frame.tolist()
        return super()._assemble(observations, with_history, codes)

    def _count_tokens(self, region: Ids) -> int:
        """Those that were generated, with EOA."""
        return min(len(self._layout.read_action_codes(region)) + 1, len(region) - 1)

    def _actions(self, region: Ids, observation: Observation) -> tuple[NDArray[np.float64], bool]:
        form, count = self._metadata.actions, self._count_tokens(region)
        if self._history:
            later = observation.subtask, observation.instruction, observation.step + form.horizon
            ids = self._frames[observation.rollout] + region[: 1 + count].tolist()
            self._last_calls[observation.rollout] = _Call(ids, later)
        # The last token is dropped even where the limit came before EOA.
        codes = self._layout.read_action_codes(region)[: count - 1]
        actions, malformed = self._from_codes(codes, observation)
        if (
            malformed
            and self._as_released
            and isinstance(fast := self._model.tokenizers.action, FastTokenizer)
        ):
            actions = to_suite_actions(
                fast.decode_anyhow(codes, form.horizon, len(form.low)), form, self._space
            )
        return actions, malformed
