"""A suite's simulators, kept alive between runs."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any, TypeVar

from udvla_bench.core.errors import UsageError
from udvla_bench.core.options import parse_options
from udvla_bench.core.plugins import WrapperLike, choose_suite
from udvla_bench.core.process import Process, ProcessError
from udvla_bench.core.suite import Episode, Installation, Suite
from udvla_bench.records.describing import describe_suite
from udvla_bench.records.schema import SuiteRecord
from udvla_bench.records.writer import append_log
from udvla_bench.running.cluster import worker_memory_gb
from udvla_bench.running.pool import JobSource, Slot
from udvla_bench.running.resources import Resources
from udvla_bench.running.settings import Placement

_LEAK_FACTOR = 3
_WHOLE_EPISODE_TIMEOUT_S = 1800
T = TypeVar("T")


class Simulators:
    """Pass this to `evaluate` in place of a suite, and its workers stay warm until it is closed.

    The arguments are those of `evaluate`. `resources` lets several suites take turns on one pool.
    """

    def __init__(
        self,
        suite: str | Suite[Any],
        *,
        suite_options: Mapping[str, Any] | None = None,
        suite_wrappers: Sequence[WrapperLike] = (),
        workers: int | None = None,
        gpus: int | None = None,
        ray_address: str | None = None,
        resources: Resources | None = None,
    ) -> None:
        placement = parse_options(
            Placement, {"workers": workers, "gpus": gpus, "ray_address": ray_address}, "run"
        )
        self.choice = choose_suite(suite, suite_options, suite_wrappers)
        self.suite = self.choice.suite
        self.resources = resources or Resources(placement)
        self._size = 1

    @cached_property
    def installation(self) -> Installation:
        try:
            return self.resources.cluster.prepare(self.suite)
        except ProcessError as error:
            raise UsageError(f"Could not check the suite: {error}") from None

    @cached_property
    def record(self) -> SuiteRecord:
        return describe_suite(self.choice, self.installation)

    @cached_property
    def default_workers(self) -> int:
        """Found once: later, our own workers would count as memory in use."""
        return self.resources.placement.workers or self.resources.cluster.default_workers(self.suite)

    def run(
        self,
        source: JobSource,
        workers: int,
        logs_in: Path | None = None,
        tick: Callable[[], None] = lambda: None,
    ) -> None:
        """Do the jobs on `workers` slots.

        What the simulators print goes to the logs of the folder `logs_in`.
        """

        def log(slot: int, output: bytes) -> None:
            if logs_in:
                append_log(logs_in, f"worker-{slot}", output)

        self._size = workers
        _ = self.installation  # prepared here, and not by each slot's thread
        self.resources.pool.run(source, workers, tick, log)

    def worker(self, slot: Slot, cameras: Sequence[str]) -> Process:
        """The slot's simulator of this suite, which draws just `cameras`."""
        drawn = tuple(camera for camera in self.suite.protocol.cameras if camera in cameras)
        cluster = self.resources.cluster
        factory = cluster.worker_factory(slot.number, self.suite, self.installation, drawn)
        return slot.worker((self, drawn), partial(cluster.launch_worker, self._size), factory)

    def call_for_episode(
        self, slot: Slot, cameras: Sequence[str], function: Callable[..., T], episode: Episode, *args: object
    ) -> T:
        """`function(worker, episode, *args)` in the slot's process, and again in a new one if that fails."""
        for _ in range(2):
            try:
                return self.worker(slot, cameras).call(
                    function, episode, *args, timeout_s=_WHOLE_EPISODE_TIMEOUT_S
                )
            except ProcessError as error:
                slot.release()
                failure = ProcessError(
                    f"{episode.task.name} episode {episode.id}: {error.reason}", error.output
                )
        raise failure

    def replace_if_leaking(self, slot: Slot, memory_gb: float) -> None:
        if memory_gb > _LEAK_FACTOR * worker_memory_gb(self.suite):
            slot.release()

    def close(self) -> None:
        self.resources.close()

    def __enter__(self) -> "Simulators":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
