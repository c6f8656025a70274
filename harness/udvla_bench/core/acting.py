"""Calling a policy safely: seeded, with its failures caught and its actions checked."""

import random
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from udvla_bench.core.policy import Chunk, Observation, Policy


class BadActions(ValueError):
    """Actions that must not reach a simulator."""


def call_policy(
    policy: Policy, observations: Sequence[Observation], action_size: int
) -> list[Chunk | Exception]:
    """For each observation a chunk of finite float32 actions, (T, action_size), or its error.

    No observation is shown twice, as the policy may have altered it or moved its own state on.
    """
    if policy.max_batch == 1:
        if len(observations) > 1:
            return [call_policy(policy, [observation], action_size)[0] for observation in observations]
        _seed_global_generators(observations[0])
    try:
        results = checked_chunks(policy.act(observations), len(observations), action_size)
    except Exception as error:
        return [error] * len(observations)
    except SystemExit as error:
        return [RuntimeError(f"the policy called sys.exit({error.code!r})")] * len(observations)
    return results


def checked_chunks(
    results: Sequence[object], count: int, action_size: int, dtype: DTypeLike = np.float32
) -> list[Chunk | Exception]:
    """What `Policy.act` returned for `count` observations, with each bad chunk turned into its error."""
    if len(results) != count:
        raise BadActions(f"the policy gave {len(results)} chunks for {count} observations")
    return [_checked(result, action_size, dtype) for result in results]


def check_actions(actions: object, action_size: int, dtype: DTypeLike = np.float32) -> NDArray[Any]:
    """A fresh (T, action_size) array. One bare action is a chunk of one."""
    try:
        with np.errstate(over="ignore"):
            chunk = np.array(_without_tensors(actions), dtype=dtype, ndmin=2)
    except (TypeError, ValueError, RuntimeError) as error:
        raise BadActions(f"the actions are not an array of numbers: {error}") from None
    if chunk.shape[1:] != (action_size,) or not len(chunk):
        raise BadActions(f"the actions have shape {chunk.shape}, not (T, {action_size}) with T of 1 or more")
    if not np.isfinite(chunk).all():
        raise BadActions("the actions hold NaN or infinity")
    return chunk


@contextmanager
def global_generators_kept() -> Iterator[None]:
    """Put the generators of random, numpy and torch back afterwards, as `call_policy` seeds them."""
    with ExitStack() as restore:
        restore.callback(random.setstate, random.getstate())
        restore.callback(np.random.set_state, np.random.get_state())
        if torch := sys.modules.get("torch"):
            gpus = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)
            restore.enter_context(torch.random.fork_rng(gpus))
        yield


def _checked(result: object, action_size: int, dtype: DTypeLike) -> Chunk | Exception:
    if isinstance(result, Exception):
        return result
    if not isinstance(result, Chunk):
        return BadActions(f"the policy gave a {type(result).__name__}; wrap its actions in udvla_bench.Chunk")
    try:
        stats = {str(name): float(value) for name, value in result.stats.items()}
        predicted = {
            name: np.asarray(_without_tensors(image), np.uint8) for name, image in result.predicted.items()
        }
        return Chunk(check_actions(result.actions, action_size, dtype), stats, predicted)
    except (TypeError, ValueError) as error:
        return error


def _without_tensors(values: Any) -> Any:
    """NumPy cannot read a tensor that is on a GPU, has gradients or is bfloat16."""
    if hasattr(values, "detach"):
        return values.detach().cpu().double().numpy()
    if isinstance(values, list | tuple) and "torch" in sys.modules:
        return [_without_tensors(value) for value in values]
    return values


def _seed_global_generators(observation: Observation) -> None:
    seed = (observation.seed + 0x9E3779B1 * observation.step) % 2**32
    random.seed(seed)
    np.random.seed(seed)
    if torch := sys.modules.get("torch"):
        # torch.manual_seed would queue a call, with a stack trace, for each kind of device not in use.
        torch.default_generator.manual_seed(seed)
        if torch.cuda.is_initialized():
            torch.cuda.manual_seed_all(seed)
