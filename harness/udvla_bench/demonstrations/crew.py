"""The worker processes of a collection."""

import threading
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor, as_completed
from functools import partial
from pathlib import Path
from typing import Any

from udvla_bench.demonstrations.recorder import Recorder
from udvla_bench.demonstrations.stored import EpisodeFile, Recipe
from udvla_bench.isolation.child import ChildError, Host
from udvla_bench.running.cluster import ThisMachine
from udvla_bench.suite import Episode, Suite

_TIMEOUT_S = 1800


class Crew:
    """A thread for each worker, which starts its process when it gets its first episode."""

    def __init__(self, suite: Suite[Any], recipe: Recipe, workers: int | None, logs: Path) -> None:
        self._machine = ThisMachine(gpus=None)
        count = workers or self._machine.default_workers(suite)
        logs.mkdir(exist_ok=True)
        self._machine.expect_workers(count, logs)
        self._factory = partial(Recorder, suite, recipe)
        self._threads = ThreadPoolExecutor(count)
        self._own = threading.local()
        self._launched: list[Host] = []
        self._lock = threading.Lock()
        self._is_closed = False

    def record(self, episodes: Mapping[Path, Episode]) -> Iterator[EpisodeFile]:
        """The files as they are finished. Raises `ChildError` once an episode has failed twice."""
        futures = [self._threads.submit(self._record, episode, path) for path, episode in episodes.items()]
        return (future.result() for future in as_completed(futures))

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
        self._threads.shutdown(wait=False, cancel_futures=True)
        for worker in self._launched:
            worker.close()
        self._threads.shutdown()

    def _record(self, episode: Episode, path: Path, retries: int = 1) -> EpisodeFile:
        try:
            if not hasattr(self._own, "worker"):
                self._launch()
            return self._own.worker.call("record", episode, path, timeout_s=_TIMEOUT_S)
        except ChildError as error:
            if self._is_closed:
                raise
            vars(self._own).pop("worker").close()
            if retries:
                return self._record(episode, path, retries - 1)
            raise ChildError(
                f"{episode.task.name} episode {episode.id}: {error.reason}", error.output
            ) from None

    def _launch(self) -> None:
        with self._lock:
            if self._is_closed:
                raise ChildError("the collection stopped")
            self._own.worker = self._machine.launch_worker(len(self._launched))
            self._launched.append(self._own.worker)
        self._own.worker.build(self._factory, _TIMEOUT_S)
