"""A run's stored actions as trajectories, with every frame drawn again."""

from collections.abc import Iterator
from itertools import accumulate, pairwise
from pathlib import Path

import numpy as np

from udvla_bench.core.errors import UsageError
from udvla_bench.core.rollout import Rollout, make_episode
from udvla_bench.core.suite import Actions, Episode
from udvla_bench.data.demonstrations.dataset import Trajectory
from udvla_bench.records.schema import EpisodeKey, EpisodeRecord
from udvla_bench.running.backlog import Backlog
from udvla_bench.running.pool import Slot
from udvla_bench.running.replaying import open_with_rollouts, simulators_of
from udvla_bench.running.worker import Worker


def replayed_trajectories(
    folder: Path, *, failures: bool = False, workers: int | None = None
) -> Iterator[Trajectory]:
    """Each solved subtask of a run, in the order of its plan. `failures` adds those that were not solved."""
    run = open_with_rollouts(folder)
    tasks = {task.name: task for task in run.header.suite.tasks}
    places = {name: place for place, name in enumerate(tasks)}
    records = {record.key: record for record in run.scored if record.score or failures}
    keys = sorted(records, key=lambda key: (places[key[0]], key))
    cameras = list(run.header.suite.protocol.cameras)
    replayed: dict[EpisodeKey, list[Trajectory] | None] = {}

    def replay(slot: Slot, key: EpisodeKey) -> bool:
        record = records[key]
        if stored := run.rollout(record):
            episode = make_episode(tasks[record.task], record.episode)
            replayed[key] = simulators.call_for_episode(slot, cameras, _draw, episode, record, stored.actions)
        return True

    with simulators_of(run, None, None, None, workers) as simulators:
        # An episode's frames can take a gigabyte, so only one for each worker is held at a time.
        for first in range(0, len(keys), simulators.default_workers):
            batch = keys[first : first + simulators.default_workers]
            simulators.run(Backlog.of(batch, replay), len(batch))
            for key in batch:
                if (trajectories := replayed.pop(key, None)) is None:
                    raise UsageError(
                        f"{key[0]} episode {key[1]} of {folder} does not replay as it was recorded. "
                        "`udvla-bench verify` says why."
                    )
                yield from trajectories if failures else trajectories[: records[key].score]


def _draw(
    worker: Worker, episode: Episode, record: EpisodeRecord, actions: Actions
) -> list[Trajectory] | None:
    """In the worker's process. None if the episode leaves its record."""
    rollout, trajectories = Rollout(worker.simulator, worker.protocol, episode), []
    for first, end in pairwise(accumulate(record.subtask_steps, initial=0)):
        if rollout.finished:
            return None
        subtask, instruction, views = rollout.subtasks[-1], rollout.instruction, [rollout.observe()]
        for step in range(first, end):
            if rollout.step(actions[step].copy(), observed=True) != (step == end - 1):
                return None
            views.append(rollout.observe())
        images = {camera: np.array([view.images[camera] for view in views]) for camera in views[0].images}
        states, labelled = np.array([view.state for view in views]), np.ones(end - first, bool)
        trajectories.append(
            Trajectory(
                subtask, instruction, actions[first:end], labelled, np.arange(len(views)), images, states
            )
        )
    return trajectories if rollout.score == record.score else None
