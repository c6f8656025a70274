"""Where workers and policy replicas run. This module has the interface and the single machine."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from pathlib import Path

from udvla_bench import machine
from udvla_bench.errors import UsageError
from udvla_bench.isolation.child import Child, Host
from udvla_bench.policy import Needs
from udvla_bench.running.replica import ThisProcess
from udvla_bench.running.worker import Worker
from udvla_bench.suite import Installation, Suite

MAX_DEFAULT_WORKERS = 32

ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}
"""Defaults for a worker's environment: the workers together already fill the cores."""


class Cluster(ABC):
    def __init__(self, gpus: int | None) -> None:
        self.gpus = gpus

    def replica_hosts(self) -> list[tuple[Host, int | None]]:
        """Where each replica lives, and its GPU as seen from there."""
        if self.gpus is None:
            return [(ThisProcess(), None)]
        if self.gpus > (found := self.count_gpus()):
            raise UsageError(
                f"--gpus {self.gpus} asks for more GPUs than the {found} visible. Ask for fewer."
            )
        return [self.launch_replica(number) for number in range(self.gpus)]

    @abstractmethod
    def count_gpus(self) -> int: ...

    @abstractmethod
    def launch_replica(self, number: int) -> tuple[Host, int]: ...

    @abstractmethod
    def prepare(self, suite: Suite) -> Installation:
        """Check the simulator where the workers will run."""

    @abstractmethod
    def default_workers(self, suite: Suite) -> int: ...

    @abstractmethod
    def expect_workers(self, count: int, logs: Path) -> None: ...

    @abstractmethod
    def launch_worker(self, seat: int) -> Host: ...

    @abstractmethod
    def worker_factory(
        self, seat: int, suite: Suite, needs: Needs, filming: bool
    ) -> Callable[[], Worker]: ...

    def close(self) -> None:  # noqa: B027
        pass


def workers_that_fit(cores: float, memory_gb: float, suite: Suite) -> int:
    return int(min(cores, memory_gb / suite.worker_memory_gb, MAX_DEFAULT_WORKERS))


class ThisMachine(Cluster):
    def count_gpus(self) -> int:
        return len(machine.gpu_names())

    def launch_replica(self, number: int) -> tuple[Host, int]:
        return Child(), number

    def prepare(self, suite: Suite) -> Installation:
        return suite.prepare()

    def default_workers(self, suite: Suite) -> int:
        return max(1, workers_that_fit(machine.core_count(), machine.free_memory_gb(), suite))

    def expect_workers(self, count: int, logs: Path) -> None:
        self._logs = logs
        self._env = {**ONE_THREAD, "LP_NUM_THREADS": str(max(1, machine.core_count() // count))}

    def launch_worker(self, seat: int) -> Host:
        return Child(self._env, self._logs / f"worker-{seat}.log")

    def worker_factory(self, seat: int, suite: Suite, needs: Needs, filming: bool) -> Callable[[], Worker]:
        # Seat k asks replica k modulo their number, so its renderer goes on that replica's GPU.
        return partial(Worker, suite, needs, filming, seat % self.gpus if self.gpus else None)
