"""The bases of wrappers, each of which changes one thing about a policy or a suite."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from udvla_bench.core.acting import checked_chunks
from udvla_bench.core.conventions import Convention, convert, match_parts, size_of
from udvla_bench.core.errors import UsageError
from udvla_bench.core.options import Options, OptionsT
from udvla_bench.core.policy import Chunk, Observation, Policy, PolicySetup
from udvla_bench.core.suite import (
    Actions,
    Episode,
    Installation,
    Protocol,
    Simulator,
    Subtask,
    Suite,
    Task,
    View,
)


class PolicyWrapper(Policy[OptionsT]):
    """A policy around another.

    Override `observation`, `chunk` or both. Its docstring's first line is its help.
    Keep any state by `Observation.rollout`, and drop it in `end_rollout`.
    """

    def __init__(self, options: OptionsT, setup: PolicySetup, policy: Policy[Any]) -> None:
        super().__init__(options, setup)
        self.policy = policy
        self.needs, self.info, self.max_batch = policy.needs, policy.info, policy.max_batch
        self.interleaves, self.useful_workers = policy.interleaves, policy.useful_workers
        self.default_batch = policy.default_batch

    @classmethod
    def inner_protocol(cls, options: OptionsT, protocol: Protocol) -> Protocol:
        """The protocol that the wrapped policy is loaded for, such as one with other image sizes."""
        return protocol

    def observation(self, observation: Observation) -> Observation:
        """What the wrapped policy is shown."""
        return observation

    def chunk(self, chunk: Chunk, observation: Observation) -> Chunk:
        """What becomes of its answer to `observation`. The actions are a checked (T, dim) array."""
        return chunk

    def act(self, observations: Sequence[Observation]) -> list[Chunk | Exception]:
        results = self.policy.act([self.observation(observation) for observation in observations])
        chunks = checked_chunks(results, len(observations), self._inner_action_size, np.float64)
        return [
            self.chunk(chunk, observation) if isinstance(chunk, Chunk) else chunk
            for chunk, observation in zip(chunks, observations, strict=True)
        ]

    def end_rollout(self, rollout: int) -> None:
        self.policy.end_rollout(rollout)

    def close(self) -> None:
        self.policy.close()

    @property
    def _inner_action_size(self) -> int:
        own = self.policy.needs.action
        return size_of(own) if own else self.policy.setup.protocol.action.size


class Converted(PolicyWrapper[Options]):
    """Stands between a suite and a policy that declares its own conventions."""

    def __init__(self, name: str, policy: Policy[Any]) -> None:
        super().__init__(Options(), policy.setup, policy)
        self._own, self._suite = policy.needs, policy.setup.protocol
        self.needs = replace(policy.needs, action=None, state=None)
        try:
            if self._own.action:
                self._check_actions(self._own.action)
            match_parts(self._suite.state_parts, self._own.state or ())
        except UsageError as error:
            raise UsageError(
                f"Policy {name} cannot be converted to {self._suite.action.convention}: {error}. Change its "
                "Needs, or see the suite's parts and options with `udvla-bench list SUITE`."
            ) from None

    def observation(self, observation: Observation) -> Observation:
        changes: dict[str, Any] = {}
        if parts := self._own.state:
            described = self._suite.state_parts
            changes["state"] = convert(observation.state, described, parts)
            changes["history"] = tuple(
                View(view.images, convert(view.state, described, parts)) for view in observation.history
            )
        if self._own.action and observation.expert_action is not None:
            changes["expert_action"] = convert(
                observation.expert_action, self._suite.action.parts, self._own.action
            )
        return replace(observation, **changes)

    def chunk(self, chunk: Chunk, observation: Observation) -> Chunk:
        if not self._own.action:
            return chunk
        return replace(chunk, actions=convert(chunk.actions, self._own.action, self._suite.action.parts))

    def _check_actions(self, own: Convention) -> None:
        """Both sides must have every part, so that no command is dropped."""
        taken = self._suite.action.parts
        if unused := {part.title for part in own} - {part.title for part in taken}:
            raise UsageError(f"the suite's actions have no part described as {min(unused)}")
        match_parts(own, taken)


class SuiteWrapper(Suite[OptionsT]):
    """A suite around another.

    Override `instruction`, `view` or `action`. Its docstring's first line is its help.
    Each must depend on its arguments alone: draw random numbers from the episode's seed and the step.
    """

    def __init__(self, options: OptionsT, suite: Suite[Any]) -> None:
        super().__init__(options)
        self.suite = suite

    def instruction(self, subtask: Subtask, episode: Episode) -> str:
        return subtask.instruction

    def view(self, view: View, episode: Episode, step: int) -> View:
        return view

    def action(self, action: Actions, episode: Episode, step: int) -> Actions:
        return action

    @property
    def protocol(self) -> Protocol:
        return self.suite.protocol

    @property
    def tasks(self) -> Sequence[Task]:
        return self.suite.tasks

    def prepare(self) -> Installation:
        return self.suite.prepare()

    def has_expert(self, task: Task) -> bool:
        return self.suite.has_expert(task)

    def make_simulator(self, cameras: Sequence[str], gpu: int | None = None) -> Simulator:
        return _WrappedSimulator(self, self.suite.make_simulator(cameras, gpu))


def unwrapped(suite: Suite[Any]) -> Suite[Any]:
    return unwrapped(suite.suite) if isinstance(suite, SuiteWrapper) else suite


class _WrappedSimulator(Simulator):
    def __init__(self, wrapper: SuiteWrapper[Any], simulator: Simulator) -> None:
        self._wrapper, self._simulator = wrapper, simulator

    def reset(self, episode: Episode) -> None:
        self._episode, self._steps = episode, 0
        self._simulator.reset(episode)

    def begin_subtask(self, index: int) -> Subtask:
        subtask = self._simulator.begin_subtask(index)
        return Subtask(subtask.name, self._wrapper.instruction(subtask, self._episode))

    def step(self, action: Actions, observed: bool) -> bool:
        changed = np.asarray(self._wrapper.action(action, self._episode, self._steps), np.float32)
        self._steps += 1
        return self._simulator.step(changed, observed)

    def observe(self) -> View:
        return self._wrapper.view(self._simulator.observe(), self._episode, self._steps)

    def expert_action(self) -> Actions:
        return self._simulator.expert_action()

    def diverged(self) -> bool | None:
        return self._simulator.diverged()

    def metrics(self) -> Mapping[str, float]:
        return self._simulator.metrics()
