"""The episodes that a run still owes, dealt to workers."""

import itertools
import threading
from collections import Counter, deque
from collections.abc import Iterator, Mapping

from udvla_bench.records.schema import EpisodeKey, RunHeader
from udvla_bench.running.planning import Job, make_episode, policy_seed
from udvla_bench.running.settings import RunSettings


class Backlog:
    """Keeps each worker on one task while it lasts, as changing task rebuilds a scene.

    Episodes that have failed come last, so that they never keep the others from running.
    """

    def __init__(self, header: RunHeader, settings: RunSettings, scored: Mapping[EpisodeKey, bool]) -> None:
        """`scored` tells, for each episode attempted earlier, whether it has a score."""
        self._header = header
        self._settings = settings
        self._tasks = {task.name: task for task in header.suite.tasks}
        self._fresh = {task: self._untried(task, scored) for task in header.plan.episodes}
        self._failed = deque(key for key, has_score in scored.items() if not has_score)
        self._failures: Counter[EpisodeKey] = Counter()
        self._crew: Counter[str] = Counter()
        self._rollouts = itertools.count()
        self._lock = threading.Lock()

    def take(self, last_task: str | None) -> Job | None:
        """The next job: from `last_task`, else from the task with the fewest workers."""
        with self._lock:
            while self._fresh:
                task = last_task if last_task in self._fresh else min(self._fresh, key=self._crew.__getitem__)
                if key := next(self._fresh[task], None):
                    return self._job(key)
                del self._fresh[task]
            return self._job(self._failed.popleft()) if self._failed else None

    def settle(self, job: Job, scored: bool) -> None:
        """Note how a job ended, and queue a failed one again while it has retries left."""
        task = job.episode.task.name
        with self._lock:
            self._crew[task] -= 1
            if scored:
                return
            if task in self._fresh:
                self._fresh[task] = self._fresh.pop(task)  # Other tasks go first.
            self._failures[job.key] += 1
            if self._failures[job.key] <= self._settings.retries:
                self._failed.append(job.key)

    def is_retry(self, job: Job) -> bool:
        return job.key in self._failures

    def _untried(self, task: str, attempted: Mapping[EpisodeKey, bool]) -> Iterator[EpisodeKey]:
        plan = self._header.plan
        keys = ((task, episode, repeat) for repeat in range(plan.repeats) for episode in plan.episodes[task])
        return (key for key in keys if key not in attempted)

    def _job(self, key: EpisodeKey) -> Job:
        task, episode, repeat = key
        self._crew[task] += 1
        limit = self._settings.video_limit
        if limit is None:
            filmed = self._settings.video
        else:
            filmed = repeat == 0 and episode in self._header.plan.episodes[task][:limit]
        seed = policy_seed(self._header.seed, key)
        return Job(make_episode(self._tasks[task], episode), repeat, seed, next(self._rollouts), filmed)
