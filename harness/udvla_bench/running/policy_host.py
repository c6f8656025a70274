"""The policy's own side of a replica, in whichever process that lives."""

import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from udvla_bench.core.acting import call_policy
from udvla_bench.core.errors import UsageError, describe_exception
from udvla_bench.core.plugins import PolicyRequest
from udvla_bench.core.policy import Chunk, Needs, Observation
from udvla_bench.core.process import ProcessError
from udvla_bench.core.suite import Protocol
from udvla_bench.records.describing import describe_policy
from udvla_bench.records.schema import PolicyRecord

T = TypeVar("T")


class PolicyError(ProcessError):
    """The policy failed on one observation, or its replica is gone."""

    @classmethod
    def of(cls, error: BaseException) -> "PolicyError":
        if isinstance(error, ProcessError):
            return cls(*error.args)
        return cls(describe_exception(error), "".join(traceback.format_exception(error)))


@dataclass(frozen=True)
class LoadedPolicy:
    record: PolicyRecord
    needs: Needs
    max_batch: int
    default_batch: int
    interleaves: bool
    useful_workers: int | None


@dataclass(frozen=True)
class Answer:
    chunk: Chunk
    seconds: float
    batch_size: int


class PolicyHost:
    def __init__(self, request: PolicyRequest) -> None:
        self._request = request
        # Found now, as the policy may change the working folder.
        self._checkpoint = Path(request.checkpoint).expanduser().absolute() if request.checkpoint else None

    def check(self, protocol: Protocol, gpu: int | None) -> Sequence[str]:
        """Import the policy, and let it check this machine."""
        self._choice = self._request.choose()
        with self._naming_failure():
            return self._choice.check(protocol, gpu)

    def load(self, protocol: Protocol, gpu: int | None) -> LoadedPolicy:
        with self._naming_failure():
            policy = self.policy = self._choice.load(protocol, gpu)
        self._action_size = protocol.action.size
        record = describe_policy(self._choice, policy, self._checkpoint)
        return LoadedPolicy(
            record,
            policy.needs,
            policy.max_batch,
            policy.default_batch or policy.max_batch,
            policy.can_interleave,
            policy.useful_workers,
        )

    def act(self, observations: Sequence[Observation]) -> list[Answer | PolicyError]:
        started = time.perf_counter()
        results = call_policy(self.policy, observations, self._action_size)
        seconds = time.perf_counter() - started
        return [
            Answer(result, seconds, len(results)) if isinstance(result, Chunk) else PolicyError.of(result)
            for result in results
        ]

    def end_rollout(self, rollout: int) -> None:
        self.policy.end_rollout(rollout)

    def close(self) -> None:
        if hasattr(self, "policy"):
            self.policy.close()

    @contextmanager
    def _naming_failure(self) -> Iterator[None]:
        try:
            yield
        except UsageError:
            raise
        except (Exception, SystemExit) as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            raise UsageError(
                f"Policy {self._choice.name} failed to load: {describe_exception(error)} "
                f"({place.filename}, line {place.lineno})"
            ) from error


class ThisProcess:
    """Holds a policy in the caller's process, so that it can be a model that is already in memory."""

    def build(self, factory: Callable[[], object], timeout_s: float | None = None) -> None:
        self._held = factory()

    def call(
        self, method: Callable[..., T], *args: object, timeout_s: float | None = None, downloads: bool = False
    ) -> T:
        return method(self._held, *args)

    def new_output(self) -> bytes:
        return b""

    def close(self) -> None:
        pass
