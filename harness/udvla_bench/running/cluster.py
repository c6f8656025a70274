"""Where workers and policy replicas run. This module has the interface and the single machine."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from udvla_bench.core import machine
from udvla_bench.core.process import ChildProcess, Process
from udvla_bench.core.suite import Installation, Suite
from udvla_bench.core.wrappers import unwrapped
from udvla_bench.running.worker import Worker

MAX_DEFAULT_WORKERS = 32
_STDERR = 2


def worker_environment(cores: int) -> dict[str, str]:
    """Defaults for a worker with this share of the cores, which the workers together already fill."""
    one_thread = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}
    # With 0, Mesa draws in the calling thread. Handing the work to a single other one only costs time.
    return {**one_thread, "LP_NUM_THREADS": str(cores if cores > 1 else 0)}


class Cluster(ABC):
    def __init__(self, gpus: int | None) -> None:
        self.gpus = gpus

    @abstractmethod
    def count_gpus(self) -> int: ...

    @abstractmethod
    def launch_replica(self, number: int) -> tuple[Process, int]:
        """A process for the policy on one of the GPUs, and that GPU's number as seen from there."""

    @abstractmethod
    def prepare(self, suite: Suite[Any]) -> Installation:
        """Check the simulator where the workers will run."""

    @abstractmethod
    def default_workers(self, suite: Suite[Any]) -> int: ...

    @abstractmethod
    def launch_worker(self, workers: int) -> Process:
        """One process of `workers` that will run side by side."""

    @abstractmethod
    def worker_factory(
        self, slot: int, suite: Suite[Any], installation: Installation, cameras: Sequence[str]
    ) -> Callable[[], Worker]: ...

    def close(self) -> None:  # noqa: B027
        pass


def workers_that_fit(cores: float, memory_gb: float, suite: Suite[Any]) -> int:
    return int(min(cores, memory_gb / worker_memory_gb(suite), MAX_DEFAULT_WORKERS))


def worker_memory_gb(suite: Suite[Any]) -> float:
    return unwrapped(suite).worker_memory_gb


def launch_policy_process() -> Process:
    """What a policy prints goes to our stderr, as stdout is for tables."""
    return ChildProcess(output=_STDERR)


class ThisMachine(Cluster):
    def count_gpus(self) -> int:
        return len(machine.gpu_names())

    def launch_replica(self, number: int) -> tuple[Process, int]:
        return launch_policy_process(), number

    def prepare(self, suite: Suite[Any]) -> Installation:
        return suite.prepare()

    def default_workers(self, suite: Suite[Any]) -> int:
        return max(1, workers_that_fit(machine.core_count(), machine.free_memory_gb(), suite))

    def launch_worker(self, workers: int) -> Process:
        return ChildProcess(worker_environment(machine.core_count() // workers))

    def worker_factory(
        self, slot: int, suite: Suite[Any], installation: Installation, cameras: Sequence[str]
    ) -> Callable[[], Worker]:
        # Slot k asks replica k modulo their number, so its renderer goes on that replica's GPU.
        return partial(Worker, suite, cameras, slot % self.gpus if self.gpus else None)
