"""Keeps every worker busy until the backlog is empty, whatever fails on the way."""

import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from udvla_bench.errors import UsageError
from udvla_bench.isolation.child import ChildError
from udvla_bench.records.schema import EpisodeRecord
from udvla_bench.records.writer import RunWriter
from udvla_bench.running.attempt import Attempt
from udvla_bench.running.backlog import Backlog
from udvla_bench.running.planning import Job
from udvla_bench.running.replica import PolicyError, Replica
from udvla_bench.running.seat import Seat
from udvla_bench.running.settings import RunSettings

FAILURES_IN_A_ROW = 8
"""A seat gives up after failing this many different episodes in a row. The run ends with its last seat."""
_TICK_S = 0.25


@dataclass
class Scheduler:
    """Each seat has a thread that takes episodes one after another. The calling thread only watches."""

    backlog: Backlog
    seats: Sequence[Seat]
    replicas: Sequence[Replica]
    writer: RunWriter
    settings: RunSettings
    on_record: Callable[[EpisodeRecord], None]

    def __post_init__(self) -> None:
        self._over = threading.Event()
        self._lock = threading.Lock()
        self._seats_left = len(self.seats)
        self._stop_reason: str | None = None
        self._last_error: str | None = None
        self._crash: BaseException | None = None

    def run(self) -> str | None:
        """Returns why the run stopped early, or else the last error, if there was any."""
        try:
            for seat in self.seats:
                threading.Thread(target=self._occupy, args=(seat,), name="seat", daemon=True).start()
            while not self._over.wait(_TICK_S):
                self._watch()
        finally:
            with self._lock:
                self._over.set()
            for seat in self.seats:
                seat.close()
        if self._crash:
            raise self._crash
        return self._stop_reason or (self._last_error and f"The last error: {self._last_error}")

    def _watch(self) -> None:
        limit_s = self.settings.policy_timeout_s
        starts = [replica.busy_since for replica in self.replicas]
        if any(start is not None and time.monotonic() - start > limit_s for start in starts):
            self._stop(
                f"The policy gave no answer within {limit_s:g} s. If it is just slow, raise --policy-timeout."
            )
        try:
            self.writer.sync()
        except OSError as error:
            self._stop_for_disk(error)

    def _occupy(self, seat: Seat) -> None:
        try:
            self._work_through(seat)
        except BaseException as error:
            self._crash = error
            self._over.set()
        finally:
            seat.close()
            with self._lock:
                self._seats_left -= 1
                if not self._seats_left:
                    self._over.set()

    def _work_through(self, seat: Seat) -> None:
        failures, task = 0, None
        while failures < FAILURES_IN_A_ROW and not self._over.is_set() and (job := self.backlog.take(task)):
            if self._attempt(seat, job):
                failures, task = 0, job.episode.task.name
                self.backlog.settle(job, scored=True)
            else:
                failures, task = failures + (not self.backlog.is_retry(job)), None
                self.backlog.settle(job, scored=False)

    def _attempt(self, seat: Seat, job: Job) -> bool:
        live = [replica for replica in self.replicas if not replica.lost]
        if not live:
            self._stop(f"The policy is gone: {self.replicas[0].lost}")
            return False
        attempt = Attempt(job)
        try:
            worker = seat.worker(job.filmed)
            outcome = attempt.play(worker, live[seat.number % len(live)], self.settings.simulator_timeout_s)
        except PolicyError as error:
            self._store(attempt.failed(f"policy: {error.reason}"), details=error.output)
            return False
        except (ChildError, UsageError) as error:
            seat.replace_worker()
            reason, details = error.args if isinstance(error, ChildError) else (str(error), "")
            self._store(attempt.failed(f"simulator: {reason}"), details=details)
            return False
        self._store(attempt.scored(outcome), outcome.video, outcome.predictions)
        seat.note_memory(outcome.memory_gb)
        return True

    def _store(
        self,
        record: EpisodeRecord,
        video: bytes | None = None,
        predictions: bytes | None = None,
        details: str = "",
    ) -> None:
        try:
            with self._lock:
                if self._over.is_set():
                    return
                self.writer.append(record, video, predictions)
                self.on_record(record)
                if record.error:
                    self._last_error = record.error
                    self.writer.log_error(record, details)
        except OSError as error:
            self._stop_for_disk(error)

    def _stop_for_disk(self, error: OSError) -> None:
        self._stop(f"Cannot write to {self.writer.folder}: {error.strerror}. Free some space there.")

    def _stop(self, reason: str) -> None:
        self._stop_reason = self._stop_reason or reason
        self._over.set()
