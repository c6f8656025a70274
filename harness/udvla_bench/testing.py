"""The contract checks that every built-in plugin passes. Call them from your own plugin's tests."""

import dataclasses
from collections.abc import Mapping
from contextlib import closing
from typing import Any

import numpy as np

from udvla_bench.core.acting import call_policy, check_actions, global_generators_kept
from udvla_bench.core.plugins import PolicyLike, load_policy, load_suite
from udvla_bench.core.policy import Chunk, Observation, Policy
from udvla_bench.core.process import run_isolated
from udvla_bench.core.rollout import Rollout, make_episode
from udvla_bench.core.suite import Actions, Episode, Protocol, Simulator, Suite, View

_STEPS = 4


def check_suite(name: str, options: Mapping[str, Any] | None = None, *, tolerance: float = 0) -> None:
    """Raise `AssertionError` unless the suite's real simulator keeps the contract.

    Its views must match its protocol, and an episode must not depend on what ran before or on which
    steps are observed. Give a `tolerance` on the state only for a simulator that cannot be exact;
    frames then need only be close on average.
    """
    suite = load_suite(name, options)
    protocol, tasks = suite.protocol, suite.tasks
    _require(len({task.name for task in tasks}) == len(tasks) > 0, "there must be tasks, with unique names")
    _require(
        all(task.group in protocol.step_limits for task in tasks), "each task's group needs a step limit"
    )
    suite.prepare()
    first, again = run_isolated(_play_twice, suite, timeout_s=900)
    for view in (first, again):
        _check_view(view, protocol)
    why = "an episode depends on the one before, or on which steps are observed"
    _require(np.allclose(first.state, again.state, rtol=0, atol=tolerance), f"{why}: its states differ")
    for camera, image in first.images.items():
        gap = np.abs(image.astype(int) - again.images[camera]).mean()
        _require(gap <= (1 if tolerance else 0), f"{why}: its {camera} frames differ")


def check_policy(
    policy: PolicyLike,
    suite: str,
    *,
    checkpoint: str | None = None,
    options: Mapping[str, Any] | None = None,
    suite_options: Mapping[str, Any] | None = None,
    tolerance: float = 1e-5,
) -> None:
    """Raise `AssertionError` unless the policy keeps the contract. No simulator is needed.

    Its actions must be well formed, and must depend on the observation and its seed alone: not on
    earlier episodes, and not on the rest of the batch.
    """
    protocol = load_suite(suite, suite_options).protocol
    loaded = load_policy(policy, protocol, checkpoint=checkpoint, options=options)
    with global_generators_kept(), closing(loaded):
        observations = [_made_up_observation(loaded, protocol, number) for number in range(3)]
        alone = [_act(loaded, protocol, [observation])[0] for observation in observations]
        repeated = [dataclasses.replace(each, rollout=each.rollout + 3) for each in reversed(observations)]
        size = loaded.max_batch
        batches = [_act(loaded, protocol, repeated[start : start + size]) for start in range(0, 3, size)]
    for first, second in zip(
        reversed(alone), (actions for batch in batches for actions in batch), strict=True
    ):
        _require(
            first.shape == second.shape and np.allclose(first, second, rtol=0, atol=tolerance),
            "actions depend on the batch or on earlier episodes; draw from Observation.seed alone",
        )


def _require(condition: object, message: str) -> None:
    if not condition:
        raise AssertionError(message)


def _play_twice(suite: Suite) -> tuple[View, View]:
    """The last view of an episode's first steps: all observed, and then unobserved after another episode."""
    simulator = suite.make_simulator(list(suite.protocol.cameras))
    task = suite.tasks[0]
    episode, other = make_episode(task, 0), make_episode(task, task.episodes - 1)
    first = _play(simulator, suite.protocol, episode, watched=True)
    _play(simulator, suite.protocol, other, watched=False)
    again = _play(simulator, suite.protocol, episode, watched=False)
    if suite.has_expert(task):
        Rollout(simulator, suite.protocol, episode)
        check_actions(simulator.expert_action(), suite.protocol.action.size)
    return first, again


def _play(simulator: Simulator, protocol: Protocol, episode: Episode, watched: bool) -> View:
    space = protocol.action
    actions = np.random.default_rng(episode.id).uniform(space.low, space.high, (_STEPS, space.size))
    rollout = Rollout(simulator, protocol, episode)
    _require(rollout.instruction and isinstance(rollout.instruction, str), "a subtask needs an instruction")
    for number, action in enumerate(actions.astype(np.float32), start=1):
        rollout.step(action, observed=watched or number == _STEPS)
        if watched and number < _STEPS:
            simulator.observe()
    return simulator.observe()


def _check_view(view: View, protocol: Protocol) -> None:
    shapes = {camera: (image.shape, image.dtype) for camera, image in view.images.items()}
    stated = {camera: ((*size, 3), np.dtype(np.uint8)) for camera, size in protocol.cameras.items()}
    _require(shapes == stated, f"the images are {shapes}, but the protocol states {stated}")
    _require(view.state.shape == (len(protocol.state),), "the state's length is not the protocol's")
    _require(
        view.state.dtype == np.float64 and np.isfinite(view.state).all(), "the state must be finite float64"
    )


def _made_up_observation(policy: Policy, protocol: Protocol, number: int) -> Observation:
    rng = np.random.default_rng(number)
    cameras = policy.needs.cameras_of(protocol)
    space = protocol.action
    return Observation(
        images={
            name: rng.integers(256, size=(*protocol.cameras[name], 3), dtype=np.uint8) for name in cameras
        },
        instruction=("open the drawer", "lift the red block", "turn on the light")[number],
        state=rng.uniform(-1, 1, len(protocol.state)),
        seed=number,
        episode=number,
        rollout=number,
        expert_action=rng.uniform(space.low, space.high).astype(np.float32) if policy.needs.expert else None,
    )


def _act(policy: Policy, protocol: Protocol, observations: list[Observation]) -> list[Actions]:
    chunks: list[Chunk] = []
    results = call_policy(policy, observations, protocol.action.size)
    for observation, result in zip(observations, results, strict=True):
        policy.end_rollout(observation.rollout)
        if isinstance(result, Exception):
            raise AssertionError(f"the policy failed: {result!r}") from result
        chunks.append(result)
    return [np.asarray(chunk.actions) for chunk in chunks]
