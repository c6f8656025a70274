"""Calling a policy safely: seeded, one bad observation apart from the rest, and its actions checked."""

import random
import sys
from collections.abc import Sequence

import numpy as np

from udvla_bench.policy import Chunk, Observation, Policy
from udvla_bench.suite import Actions


class BadActions(ValueError):
    """Actions that must not reach a simulator."""


def call_policy(
    policy: Policy, observations: Sequence[Observation], action_size: int
) -> list[Chunk | Exception]:
    """For each observation a chunk of finite float32 actions, (T, action_size), or its error."""
    if policy.max_batch == 1:
        if len(observations) > 1:
            return _one_by_one(policy, observations, action_size)
        _seed_global_generators(observations[0])
    try:
        results = policy.act(observations)
        if len(results) != len(observations):
            raise BadActions(f"the policy gave {len(results)} chunks for {len(observations)} observations")
    except Exception as error:
        if len(observations) == 1:
            return [error]
    else:
        return [_checked(result, action_size) for result in results]
    # Outside the handler, whose traceback would keep the failed batch's GPU memory alive.
    return _one_by_one(policy, observations, action_size)


def check_actions(actions: object, action_size: int) -> Actions:
    """A fresh (T, action_size) float32 array. One bare action is a chunk of one."""
    try:
        with np.errstate(over="ignore"):
            chunk = np.array(actions, dtype=np.float32, ndmin=2)
    except (TypeError, ValueError, RuntimeError) as error:
        raise BadActions(f"the actions are not an array of numbers: {error}") from None
    if chunk.shape[1:] != (action_size,) or not len(chunk):
        raise BadActions(f"the actions have shape {chunk.shape}, not (T, {action_size}) with T of 1 or more")
    if not np.isfinite(chunk).all():
        raise BadActions("the actions hold NaN or infinity")
    return chunk


def _one_by_one(
    policy: Policy, observations: Sequence[Observation], action_size: int
) -> list[Chunk | Exception]:
    return [call_policy(policy, [observation], action_size)[0] for observation in observations]


def _checked(result: object, action_size: int) -> Chunk | Exception:
    if isinstance(result, Exception):
        return result
    if not isinstance(result, Chunk):
        return BadActions(f"the policy gave a {type(result).__name__}; wrap its actions in udvla_bench.Chunk")
    try:
        stats = {str(name): float(value) for name, value in result.stats.items()}
        return Chunk(check_actions(result.actions, action_size), stats, result.predicted)
    except (TypeError, ValueError) as error:
        return error


def _seed_global_generators(observation: Observation) -> None:
    seed = (observation.seed + 0x9E3779B1 * observation.step) % 2**32
    random.seed(seed)
    np.random.seed(seed)
    if torch := sys.modules.get("torch"):
        # torch.manual_seed would queue a call, with a stack trace, for each kind of device not in use.
        torch.default_generator.manual_seed(seed)
        if torch.cuda.is_initialized():
            torch.cuda.manual_seed_all(seed)
