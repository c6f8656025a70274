"""One copy of the policy, and the thread that batches the workers' requests to it."""

import threading
import time
import traceback
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any

from udvla_bench.errors import UsageError, describe_exception
from udvla_bench.isolation.child import ChildError, Host
from udvla_bench.plugins import PolicyLike, choose_policy
from udvla_bench.policy import Chunk, Needs, Observation
from udvla_bench.records.identity import describe_policy
from udvla_bench.records.schema import PolicyRecord
from udvla_bench.running.acting import call_policy
from udvla_bench.suite import Protocol


class PolicyError(ChildError):
    """The policy failed on one observation, or its replica is gone."""


@dataclass(frozen=True)
class LoadedPolicy:
    record: PolicyRecord
    needs: Needs
    max_batch: int


@dataclass(frozen=True)
class Answer:
    chunk: Chunk
    seconds: float
    batch_size: int


class PolicyHolder:
    """The policy's own side of a replica, in whichever process that lives."""

    def __init__(self, policy: PolicyLike, checkpoint: str | None, options: Mapping[str, Any]) -> None:
        self._choice = choose_policy(policy, checkpoint, options)

    def load(self, protocol: Protocol, gpu: int | None) -> LoadedPolicy:
        try:
            self._policy = self._choice.load(protocol, gpu)
        except UsageError:
            raise
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            raise UsageError(
                f"Policy {self._choice.name} failed to load: {describe_exception(error)} "
                f"({place.filename}, line {place.lineno})"
            ) from error
        self._action_size = len(protocol.action.low)
        record = describe_policy(self._choice, self._policy)
        return LoadedPolicy(record, self._policy.needs, self._policy.max_batch)

    def act(self, observations: Sequence[Observation]) -> list[Answer | PolicyError]:
        started = time.perf_counter()
        results = call_policy(self._policy, observations, self._action_size)
        seconds = time.perf_counter() - started
        return [
            Answer(result, seconds, len(results)) if isinstance(result, Chunk) else _policy_error(result)
            for result in results
        ]

    def end_rollout(self, rollout: int) -> None:
        self._policy.end_rollout(rollout)

    def close(self) -> None:
        if hasattr(self, "_policy"):
            self._policy.close()


class ThisProcess:
    """The host of a lone replica, so that the Python API can evaluate a model that is already in memory."""

    def build(self, factory: Callable[[], object], timeout_s: float | None = None) -> None:
        self._held = factory()

    def call(self, method: str, *args: object, timeout_s: float | None = None) -> Any:
        return getattr(self._held, method)(*args)

    def close(self) -> None:
        pass


Reply = SimpleQueue[Any]
"""Receives one value or exception."""


class Replica:
    """Everything that the policy does, its import included, happens on this one thread.

    So state that torch keeps by thread holds throughout, and a hang leaves the main thread free.
    """

    def __init__(self, host: Host) -> None:
        self.batch_size = 1
        self.lost: PolicyError | None = None
        self.busy_since: float | None = None
        self._host = host
        self._requests: SimpleQueue[tuple[Observation | Callable[[], Any], Reply] | None] = SimpleQueue()
        self._thread = threading.Thread(target=self._serve, name="policy", daemon=True)
        self._thread.start()

    def build(self, factory: Callable[[], PolicyHolder]) -> Reply:
        return self._submit(partial(self._host.build, factory))

    def call(self, method: str, *args: object) -> Reply:
        return self._submit(partial(self._host.call, method, *args))

    def ask(self, observation: Observation) -> Reply:
        """Its reply is an `Answer` or a `PolicyError`."""
        return self._submit(observation)

    def close(self) -> None:
        """Fail the waiting requests and close the policy, without waiting long for one that is busy."""
        self.lost = self.lost or PolicyError("the run stopped")
        self.call("close")
        self._requests.put(None)
        self._thread.join(timeout=2)
        self._host.close()

    def _submit(self, work: Observation | Callable[[], Any]) -> Reply:
        reply: Reply = SimpleQueue()
        self._requests.put((work, reply))
        return reply

    def _serve(self) -> None:
        batch: list[tuple[Observation, Reply]] = []
        while True:
            try:
                # Never wait to fill a batch: those who come late form the next one meanwhile.
                request = self._requests.get(block=not batch)
            except Empty:
                self._act(batch)
                continue
            if request is None:
                return self._act(batch)
            work, reply = request
            if not isinstance(work, Observation):
                reply.put(self._timed(work))
                continue
            batch.append((work, reply))
            if len(batch) >= self.batch_size:
                self._act(batch)

    def _act(self, batch: list[tuple[Observation, Reply]]) -> None:
        observations = [observation for observation, _ in batch]
        results = self.lost or self._timed(partial(self._host.call, "act", observations))
        if isinstance(results, BaseException):
            self.lost = self.lost or _policy_error(results)
            results = [PolicyError(*self.lost.args) for _ in batch]
        for (_, reply), result in zip(batch, results, strict=True):
            reply.put(result)
        batch.clear()

    def _timed(self, work: Callable[[], Any]) -> Any:
        self.busy_since = time.monotonic()
        try:
            return work()
        except BaseException as error:
            return error
        finally:
            self.busy_since = None


def wait_for(reply: Reply) -> Any:
    result = reply.get()
    if isinstance(result, BaseException):
        raise result
    return result


def _policy_error(error: BaseException) -> PolicyError:
    if isinstance(error, ChildError):
        return PolicyError(*error.args)
    return PolicyError(describe_exception(error), "".join(traceback.format_exception(error)))
