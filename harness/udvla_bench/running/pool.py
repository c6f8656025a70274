"""The one pool of worker processes. It outlives the jobs that run on it."""

import threading
import time
from collections.abc import Callable, Hashable, Iterable
from concurrent.futures import Executor, Future
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any, Protocol

from udvla_bench.core.process import Process, ProcessError

_START_TIMEOUT_S = 600
_SLOW_START_S = 20
_TICK_S = 0.25


class Slot:
    """A place for one worker process, which is replaced when it fails or a job needs another kind."""

    def __init__(self, number: int) -> None:
        self.number = number
        self.closed = False
        self.task: str | None = None
        """The task whose scene the worker has loaded."""
        self.on_output: Callable[[bytes], None] = lambda _: None
        self._starting_since: float | None = None
        self._process: Process | None = None
        self._kind: Hashable = None
        self._lock = threading.Lock()

    def worker(self, kind: Hashable, launch: Callable[[], Process], factory: Callable[[], object]) -> Process:
        """The live process if it is of this `kind`, or else a new one that holds what `factory` makes."""
        if self._process and kind == self._kind:
            return self._process
        self.release()
        with self._lock:
            if self.closed:
                raise ProcessError("the pool stopped")
            process = self._process = launch()
        self._kind, self._starting_since = None, time.monotonic()
        try:
            process.build(factory, _START_TIMEOUT_S)
        finally:
            self._starting_since = None
        self._kind = kind
        return process

    @property
    def is_slow_to_start(self) -> bool:
        since = self._starting_since
        return since is not None and time.monotonic() - since > _SLOW_START_S

    def pass_on_output(self) -> None:
        if process := self._process:
            with suppress(OSError):  # A full disk is reported where a result is written.
                self.on_output(process.new_output())

    def release(self) -> None:
        self.pass_on_output()
        with self._lock:
            if self._process:
                self._process.close()
            self._process = self.task = None

    def close(self) -> None:
        self.closed = True
        self.release()


Job = Callable[[Slot], None]
"""Work for one slot, done on that slot's thread. If it raises, the pool stops and raises that."""


class JobSource(Protocol):
    def take(self, slot: Slot) -> Job | None:
        """The slot's next job, or None to let it rest. Slots call this from their own threads."""


class JobList:
    def __init__(self, jobs: Iterable[Job]) -> None:
        self._jobs, self._lock = iter(jobs), threading.Lock()

    def take(self, slot: Slot) -> Job | None:
        with self._lock:
            return next(self._jobs, None)


class CallingThread(Executor):
    """Does its work on the thread that is waiting in `Pool.run`."""

    def __init__(self) -> None:
        self._tasks: SimpleQueue[tuple[Future[Any], Callable[[], Any]]] = SimpleQueue()

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        future: Future[Any] = Future()
        self._tasks.put((future, lambda: fn(*args, **kwargs)))
        return future

    def work(self, timeout_s: float) -> bool:
        """Do the next task, if one comes in time."""
        try:
            future, task = self._tasks.get(timeout=timeout_s)
        except Empty:
            return False
        try:
            future.set_result(task())
        except Exception as error:
            future.set_exception(error)
        return True


class Pool:
    def __init__(self) -> None:
        self.calling_thread = CallingThread()
        self._slots: list[Slot] = []

    def run(
        self,
        source: JobSource,
        size: int,
        tick: Callable[[], None] = lambda: None,
        on_output: Callable[[int, bytes], None] = lambda *_: None,
    ) -> None:
        """Do the source's jobs on `size` slots, calling `tick` a few times a second, until none is left.

        Workers stay alive for the next call, unless this one ends in an exception.
        """
        self._resize(size)
        failures: list[BaseException] = []
        resting: list[Slot] = []

        def occupy(slot: Slot) -> None:
            slot.on_output = lambda output: on_output(slot.number, output)
            try:
                while not (slot.closed or failures) and (job := source.take(slot)):
                    job(slot)
                    slot.pass_on_output()
            except BaseException as error:
                failures.append(error)
            resting.append(slot)
            self.calling_thread.submit(int)  # wakes it

        try:
            for slot in self._slots:
                threading.Thread(target=occupy, args=(slot,), daemon=True).start()
            next_tick = time.monotonic() + _TICK_S
            while len(resting) < size and not failures:
                self.calling_thread.work(_TICK_S)
                if time.monotonic() >= next_tick:
                    tick()
                    self._make_room(resting)
                    next_tick = time.monotonic() + _TICK_S
            if failures:
                raise failures[0]
        except BaseException:
            self.close()
            raise
        while self.calling_thread.work(0):
            pass

    def close(self) -> None:
        self._resize(0)

    def _make_room(self, resting: list[Slot]) -> None:
        """A cluster that has lost a node starts a new worker only once an idle one has ended."""
        if any(slot.is_slow_to_start for slot in self._slots):
            for slot in list(resting):
                slot.release()

    def _resize(self, size: int) -> None:
        for slot in self._slots[size:]:
            slot.close()
        self._slots = self._slots[:size] + [Slot(number) for number in range(len(self._slots), size)]
