"""Workers and policy replicas as Ray actors."""

import logging
import pickle
import signal
import threading
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial
from typing import Any, TypeVar

import cloudpickle
import ray

from udvla_bench.core import machine
from udvla_bench.core.errors import UsageError, describe_exception
from udvla_bench.core.process import Process, ProcessError
from udvla_bench.core.suite import Installation, Suite
from udvla_bench.running.cluster import Cluster, worker_environment, workers_that_fit
from udvla_bench.running.worker import Worker

T = TypeVar("T")

_PREPARE_TIMEOUT_S = 3600
# Renderers share the GPUs that replicas reserve, so Ray must not hide them.
_WORKER_ENV = {**worker_environment(cores=1), "RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES": "1"}


class RayCluster(Cluster):
    def __init__(self, address: str, gpus: int | None) -> None:
        super().__init__(gpus)
        self._connected_here = not ray.is_initialized()
        if self._connected_here:
            on_terminate = signal.getsignal(signal.SIGTERM)
            try:
                ray.init(address=address, log_to_driver=False, logging_level=logging.ERROR)
            except (ConnectionError, ValueError, RuntimeError) as error:
                raise UsageError(
                    f"No Ray cluster answers at {address} ({describe_exception(error)}). "
                    "Start one with `ray start --head`, and give its address."
                ) from None
            if threading.current_thread() is threading.main_thread():
                signal.signal(signal.SIGTERM, on_terminate)  # Ray's own handler would skip our resume notice.

    def count_gpus(self) -> int:
        return int(ray.cluster_resources().get("GPU", 0))

    def launch_replica(self, number: int) -> tuple[Process, int]:
        return Actor(num_cpus=0, num_gpus=1), 0

    def prepare(self, suite: Suite) -> Installation:
        with closing(self.launch_worker(1)) as actor:
            actor.build(lambda: suite, _PREPARE_TIMEOUT_S)
            return actor.call(_prepare, timeout_s=_PREPARE_TIMEOUT_S)

    def default_workers(self, suite: Suite) -> int:
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        fits = (workers_that_fit(node.get("CPU", 0), node.get("memory", 0) / 1e9, suite) for node in nodes)
        return max(1, sum(fits))

    def launch_worker(self, workers: int) -> Process:
        cpus = ray.cluster_resources().get("CPU", 0)
        each = 1.0 if workers <= cpus else round(cpus / workers / 2, 3)
        return Actor(num_cpus=each, scheduling_strategy="SPREAD", runtime_env={"env_vars": _WORKER_ENV})

    def worker_factory(
        self, slot: int, suite: Suite, installation: Installation, cameras: Sequence[str]
    ) -> Callable[[], Worker]:
        return partial(_prepare_worker, slot, suite, installation, cameras)

    def close(self) -> None:
        if self._connected_here:
            ray.shutdown()


def _prepare(suite: Suite) -> Installation:
    return suite.prepare()


def _prepare_worker(slot: int, suite: Suite, expected: Installation, cameras: Sequence[str]) -> Worker:
    found = suite.prepare()
    ours, theirs = (
        (each.versions, each.caveats, cameras and each.draws_in_software) for each in (found, expected)
    )
    if ours != theirs:
        raise UsageError(f"One node has {found}, another {expected}. Install the same on every node.")
    gpus = len(machine.gpu_names())
    return Worker(suite, cameras, slot % gpus if gpus else None)


class _Holder:
    """Values cross as pickles: Ray's own zero-copy arrays are read-only, unlike those of a local run."""

    def build(self, factory: bytes) -> bytes:
        self._held = pickle.loads(factory)()
        return pickle.dumps(None)

    def call(self, request: bytes) -> bytes:
        method, args = pickle.loads(request)
        return pickle.dumps(method(self._held, *args), pickle.HIGHEST_PROTOCOL)


_RemoteHolder = ray.remote(_Holder)


class Actor:
    def __init__(self, **options: Any) -> None:
        self._actor = _RemoteHolder.options(**options).remote()

    def build(self, factory: Callable[[], object], timeout_s: float | None = None) -> None:
        self._ask(self._actor.build, cloudpickle.dumps(factory), timeout_s=timeout_s)

    def call(
        self, method: Callable[..., T], *args: object, timeout_s: float | None = None, downloads: bool = False
    ) -> T:
        request = pickle.dumps((method, args), pickle.HIGHEST_PROTOCOL)
        return self._ask(self._actor.call, request, timeout_s=timeout_s)

    def new_output(self) -> bytes:
        """Ray keeps its own logs."""
        return b""

    def close(self) -> None:
        if ray.is_initialized():
            ray.kill(self._actor)

    def _ask(self, method: Any, *args: object, timeout_s: float | None) -> Any:
        if not ray.is_initialized():  # Any call would otherwise start a new cluster on this machine.
            raise ProcessError("the run stopped")
        try:
            return pickle.loads(ray.get(method.remote(*args), timeout=timeout_s))
        except ray.exceptions.GetTimeoutError:
            raise ProcessError(f"no answer within {timeout_s:g} s") from None
        except ray.exceptions.RayTaskError as error:
            if isinstance(error.cause, UsageError):
                raise error.cause from None
            raise ProcessError(describe_exception(error.cause), error.traceback_str) from None
        except ray.exceptions.RayError as error:
            raise ProcessError("the Ray actor died", str(error)) from None
