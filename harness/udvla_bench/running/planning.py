"""Which episodes a run holds, and the seeds of each."""

from collections.abc import Sequence
from dataclasses import dataclass

from udvla_bench.errors import UsageError, unknown_name
from udvla_bench.hashing import derive_seed
from udvla_bench.records.schema import EpisodeKey, Plan
from udvla_bench.running.settings import Selection
from udvla_bench.suite import Episode, Task


@dataclass(frozen=True)
class Job:
    """One attempt at an episode."""

    episode: Episode
    repeat: int
    policy_seed: int
    rollout: int
    filmed: bool = False

    @property
    def key(self) -> EpisodeKey:
        return self.episode.task.name, self.episode.id, self.repeat


def make_episode(task: Task, episode_id: int, training: bool = False) -> Episode:
    return Episode(task, episode_id, derive_seed("environment", task.name, episode_id, training), training)


def policy_seed(run_seed: int, key: EpisodeKey) -> int:
    return derive_seed("policy", run_seed, *key)


def make_plan(tasks: Sequence[Task], selection: Selection) -> Plan:
    chosen = select_tasks(tasks, selection.tasks)
    return Plan(
        episodes={task.name: _episode_ids(task, selection) for task in chosen}, repeats=selection.repeats
    )


def select_tasks(tasks: Sequence[Task], wanted: Sequence[str] | None) -> list[Task]:
    """The tasks that have one of the wanted names, ids or groups, in the suite's order."""
    if wanted is None:
        return list(tasks)
    chosen: set[str] = set()
    for word in wanted:
        matches = [task.name for task in tasks if word.lower() in _aliases(task)]
        if not matches and word.isdigit():
            raise UsageError(
                f"There is no task {word}: ids run from 0 to {max(task.id for task in tasks)}. "
                "To choose episodes or chains, use --episode-ids."
            )
        if not matches:
            raise unknown_name("task", word, [task.name for task in tasks])
        chosen.update(matches)
    return [task for task in tasks if task.name in chosen]


def _aliases(task: Task) -> tuple[str, ...]:
    return task.name.lower(), str(task.id), task.group.lower()


def _episode_ids(task: Task, selection: Selection) -> tuple[int, ...]:
    ids = sorted(set(selection.episode_ids or ())) or range(selection.episodes or task.episodes)
    if ids[-1] >= task.episodes:
        raise UsageError(
            f"Task {task.name} has {task.episodes} episodes, with ids 0 to {task.episodes - 1}. Ask for "
            "fewer, or add --repeats N to run each under N policy seeds."
        )
    return tuple(ids)
