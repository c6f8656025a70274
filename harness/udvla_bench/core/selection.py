"""Which of a suite's tasks and episodes are asked for."""

from collections.abc import Sequence

from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from udvla_bench.core.errors import UsageError, unknown_name
from udvla_bench.core.options import Options, SomeOf
from udvla_bench.core.suite import Task

MAX_REPEATS = 1000


class Selection(Options):
    tasks: SomeOf[str] | None = None
    """Task names or ids. All by default."""
    episodes: PositiveInt | None = None
    """The first N of each task. All by default."""
    episode_ids: SomeOf[NonNegativeInt] | None = None
    repeats: int = Field(1, ge=1, le=MAX_REPEATS)
    """Policy seeds for each episode."""

    @model_validator(mode="after")
    def _one_way_to_choose(self) -> "Selection":
        if self.episodes is not None and self.episode_ids is not None:
            raise ValueError("give --episodes or --episode-ids, not both")
        return self

    def ids_of(self, task: Task) -> tuple[int, ...]:
        ids = sorted(set(self.episode_ids or ())) or range(self.episodes or task.episodes)
        if ids[-1] >= task.episodes:
            raise UsageError(
                f"Task {task.name} has {task.episodes} episodes, with ids 0 to {task.episodes - 1}. Ask for "
                "fewer, or add --repeats N to run each under N policy seeds."
            )
        return tuple(ids)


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
