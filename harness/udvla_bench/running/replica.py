"""One copy of the policy, and the batching of the workers' requests to it."""

import signal
import threading
import time
from collections import deque
from concurrent.futures import Executor, Future, TimeoutError
from contextlib import suppress
from typing import Any, NamedTuple

from udvla_bench.core.policy import Observation
from udvla_bench.core.process import Process
from udvla_bench.running.policy_host import Answer, PolicyError, PolicyHost, ThisProcess

_WATCH_S = 0.5


class _Request(NamedTuple):
    observation: Observation
    alone: bool
    answer: Future[Answer]


class Replica:
    """`executor` has one thread, on which every call of the policy is made."""

    def __init__(self, process: Process, gpu: int | None, executor: Executor, timeout_s: float) -> None:
        self.process, self.gpu, self.executor = process, gpu, executor
        self.batch_size = 1
        self.lost: PolicyError | None = None
        self._timeout_s = timeout_s
        self._waiting: deque[_Request] = deque()
        self._busy_since: float | None = None
        self._thread = threading.get_ident()
        self._interrupting = threading.Lock()

    def ask(self, observation: Observation, *, alone: bool = False) -> Answer:
        """Wait for the policy's answer, or raise `PolicyError`. With `alone` it shares no batch."""
        request = _Request(observation, alone, Future())
        self._waiting.append(request)
        self._submit(self._act_on_waiting)
        while True:
            with suppress(TimeoutError):
                return request.answer.result(_WATCH_S)
            self._interrupt_if_hung()
            if self.lost:
                raise PolicyError(*self.lost.args)

    def end_rollout(self, rollout: int) -> None:
        self._submit(self._call, PolicyHost.end_rollout, rollout)

    def stop(self) -> None:
        self.lost = self.lost or PolicyError("the run stopped")

    def _submit(self, *call: Any) -> None:
        if not self.lost:
            with suppress(RuntimeError):  # The executor was shut down meanwhile.
                self.executor.submit(*call)

    def _act_on_waiting(self) -> None:
        """A batch never waits to fill: those who come late form the next one meanwhile."""
        batch: list[_Request] = []
        while self._waiting and len(batch) < self.batch_size:
            if batch and (batch[0].alone or self._waiting[0].alone):
                break
            batch.append(self._waiting.popleft())
        if not batch:
            return
        results = self._call(PolicyHost.act, [request.observation for request in batch])
        for index, request in enumerate(batch):
            if isinstance(
                result := results if isinstance(results, BaseException) else results[index], Answer
            ):
                request.answer.set_result(result)
            else:
                request.answer.set_exception(type(result)(*result.args))

    def _call(self, method: Any, argument: object) -> Any:
        """The result, or the exception that ends this replica."""
        if self.lost:
            return self.lost
        self._busy_since = time.monotonic()
        try:
            return self.process.call(method, argument, timeout_s=self._timeout_s)
        except KeyboardInterrupt as interruption:
            if isinstance(self.process, ThisProcess) and not self.lost:
                raise
            return self.lost or interruption
        except Exception as error:
            self.lost = PolicyError.of(error)
            return self.lost
        finally:
            self._busy_since = None

    def _interrupt_if_hung(self) -> None:
        """Another process is timed by its connection. Here only Ctrl-C can stop a call."""
        since = self._busy_since
        if isinstance(self.process, ThisProcess) and since and time.monotonic() - since > self._timeout_s:
            with self._interrupting:
                if not self.lost:
                    self.lost = PolicyError(f"no answer within {self._timeout_s:g} s")
                    if self._thread == threading.main_thread().ident:
                        signal.pthread_kill(self._thread, signal.SIGINT)
