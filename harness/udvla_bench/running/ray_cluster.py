"""Workers and policy replicas as Ray actors."""

import logging
import pickle
import signal
import threading
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import cloudpickle
import ray

from udvla_bench import machine
from udvla_bench.errors import UsageError, describe_exception
from udvla_bench.isolation.child import ChildError, Host
from udvla_bench.policy import Needs
from udvla_bench.running.cluster import ONE_THREAD, Cluster, workers_that_fit
from udvla_bench.running.worker import Worker
from udvla_bench.suite import Installation, Suite

_PREPARE_TIMEOUT_S = 3600
# Renderers share the GPUs that replicas reserve, so Ray must not hide them.
_WORKER_ENV = {**ONE_THREAD, "LP_NUM_THREADS": "1", "RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES": "1"}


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
        self._cpus_each = 1.0

    def count_gpus(self) -> int:
        return int(ray.cluster_resources().get("GPU", 0))

    def launch_replica(self, number: int) -> tuple[Host, int]:
        return Actor(num_cpus=0, num_gpus=1), 0

    def prepare(self, suite: Suite) -> Installation:
        actor = self.launch_worker(0)
        try:
            actor.build(lambda: suite, _PREPARE_TIMEOUT_S)
            self._installation: Installation = actor.call("prepare", timeout_s=_PREPARE_TIMEOUT_S)
        finally:
            actor.close()
        return self._installation

    def default_workers(self, suite: Suite) -> int:
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        fits = (workers_that_fit(node.get("CPU", 0), node.get("memory", 0) / 1e9, suite) for node in nodes)
        return max(1, sum(fits))

    def expect_workers(self, count: int, logs: Path) -> None:
        cpus = ray.cluster_resources().get("CPU", 0)
        self._cpus_each = 1.0 if count <= cpus else round(cpus / count / 2, 3)

    def launch_worker(self, seat: int) -> Host:
        return Actor(
            num_cpus=self._cpus_each, scheduling_strategy="SPREAD", runtime_env={"env_vars": _WORKER_ENV}
        )

    def worker_factory(self, seat: int, suite: Suite, needs: Needs, filming: bool) -> Callable[[], Worker]:
        return partial(_prepare_worker, seat, suite, needs, filming, self._installation)

    def close(self) -> None:
        if self._connected_here:
            ray.shutdown()


def _prepare_worker(seat: int, suite: Suite, needs: Needs, filming: bool, expected: Installation) -> Worker:
    found = suite.prepare()
    if (found.versions, found.caveats) != (expected.versions, expected.caveats):
        raise UsageError(f"One node has {found}, another {expected}. Install the same on every node.")
    gpus = len(machine.gpu_names())
    return Worker(suite, needs, filming, seat % gpus if gpus else None)


class _Holder:
    """Values cross as pickles: Ray's own zero-copy arrays are read-only, unlike those of a local run."""

    def build(self, factory: bytes) -> bytes:
        self._held = pickle.loads(factory)()
        return pickle.dumps(None)

    def call(self, method: str, args: bytes) -> bytes:
        return pickle.dumps(getattr(self._held, method)(*pickle.loads(args)), pickle.HIGHEST_PROTOCOL)


_RemoteHolder = ray.remote(_Holder)


class Actor:
    def __init__(self, **options: Any) -> None:
        self._actor = _RemoteHolder.options(**options).remote()

    def build(self, factory: Callable[[], object], timeout_s: float | None = None) -> None:
        self._ask(self._actor.build, cloudpickle.dumps(factory), timeout_s=timeout_s)

    def call(self, method: str, *args: object, timeout_s: float | None = None) -> Any:
        return self._ask(
            self._actor.call, method, pickle.dumps(args, pickle.HIGHEST_PROTOCOL), timeout_s=timeout_s
        )

    def close(self) -> None:
        if ray.is_initialized():
            ray.kill(self._actor)

    def _ask(self, method: Any, *args: object, timeout_s: float | None) -> Any:
        if not ray.is_initialized():  # Any call would otherwise start a new cluster on this machine.
            raise ChildError("the run stopped")
        try:
            return pickle.loads(ray.get(method.remote(*args), timeout=timeout_s))
        except ray.exceptions.GetTimeoutError:
            raise ChildError(f"no answer within {timeout_s:g} s") from None
        except ray.exceptions.RayTaskError as error:
            if isinstance(error.cause, UsageError):
                raise error.cause from None
            raise ChildError(describe_exception(error.cause), error.traceback_str) from None
        except ray.exceptions.RayError as error:
            raise ChildError("the Ray actor died", str(error)) from None
