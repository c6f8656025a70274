"""A place for one worker, which is replaced when it crashes, hangs or leaks."""

import threading
from collections.abc import Callable
from functools import partial

from udvla_bench.isolation.child import ChildError, Host
from udvla_bench.policy import Needs
from udvla_bench.running.cluster import Cluster
from udvla_bench.suite import Suite

_START_TIMEOUT_S = 600
_LEAK_FACTOR = 3


class Seat:
    def __init__(self, number: int, cluster: Cluster, suite: Suite, needs: Needs) -> None:
        self.number = number
        self._launch = partial(cluster.launch_worker, number)
        self._factory: Callable[[bool], Callable[[], object]] = partial(
            cluster.worker_factory, number, suite, needs
        )
        self._memory_limit_gb = _LEAK_FACTOR * suite.worker_memory_gb
        self._host: Host | None = None
        self._filming = False
        self._closed = False
        self._lock = threading.Lock()

    def worker(self, filming: bool) -> Host:
        """The live worker, started if need be. One that films draws another camera, so it is not reused."""
        if self._host and filming == self._filming:
            return self._host
        self.replace_worker()
        with self._lock:
            if self._closed:
                raise ChildError("the run stopped")
            host = self._host = self._launch()
        self._filming = filming
        host.build(self._factory(filming), _START_TIMEOUT_S)
        return host

    def note_memory(self, memory_gb: float) -> None:
        if memory_gb > self._memory_limit_gb:
            self.replace_worker()

    def replace_worker(self) -> None:
        with self._lock:
            if self._host:
                self._host.close()
            self._host = None

    def close(self) -> None:
        self._closed = True
        self.replace_worker()
