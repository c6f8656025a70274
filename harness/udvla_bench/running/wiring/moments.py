"""Moments of an expert's episodes: what the robot sensed, and what the expert did next."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from udvla_bench.core.errors import UsageError
from udvla_bench.core.suite import Actions, Protocol, View
from udvla_bench.data.demonstrations.dataset import Demonstrations, Trajectory
from udvla_bench.data.demonstrations.settings import Collection
from udvla_bench.running.collecting import record_with
from udvla_bench.running.simulators import Simulators

LOOKAHEAD = 4
"""The most actions of a chunk that are compared. Later ones hang on what has happened meanwhile."""
_MOST_TASKS, _MOST_TRAJECTORIES = 4, 64
_FRAMES_PER_STEP_LIMIT = 60
_MOMENTS_PER_SUBTASK = 3


@dataclass(frozen=True)
class Moment:
    instruction: str
    view: View
    actions: Actions
    """(1 to LOOKAHEAD, dim)."""


def record_expert(simulators: Simulators, count: int, folder: Path) -> Demonstrations:
    """Enough of the suite's expert for `count` moments, from a few of its tasks."""
    suite, protocol = simulators.suite, simulators.suite.protocol
    able = [task.name for task in suite.tasks if suite.has_expert(task)]
    if not able:
        raise UsageError(f"{simulators.choice.name} has no scripted expert. Give demonstrations with --data.")
    tasks = able[:: math.ceil(len(able) / _MOST_TASKS)]
    chains = count / _MOMENTS_PER_SUBTASK / protocol.chain_length
    settings = Collection(
        suite=simulators.choice.name,
        tasks=tuple(tasks),
        episodes=math.ceil((chains if protocol.chain_length > 1 else _MOST_TASKS) / len(tasks)),
        noise=0,
        frame_stride=max(1, min(protocol.step_limits.values()) // _FRAMES_PER_STEP_LIMIT),
    )
    return record_with(simulators, settings, folder)


def choose_moments(data: Demonstrations, protocol: Protocol, count: int) -> list[Moment]:
    """Spread evenly over the data."""
    if data.protocol.action.convention != protocol.action.convention:
        raise UsageError(
            f"The demonstrations have {data.protocol.action.convention} actions, and the suite takes "
            f"{protocol.action.convention}. Name their suite, with its options."
        )
    part = slice(0, None, math.ceil(len(data) / _MOST_TRAJECTORIES) or 1)
    share = math.ceil(2 * count / max(1, len(range(len(data))[part])))
    moments = [
        moment for trajectory in data.read(part=part) for moment in _spread(_all_of(trajectory), share)
    ]
    if not moments:
        raise UsageError("The demonstrations hold no labelled step. Name other --data.")
    return _spread(moments, count)


def _all_of(trajectory: Trajectory) -> list[Moment]:
    moments = []
    for frame, step in enumerate(trajectory.frame_steps):
        if length := int(trajectory.labelled[step : step + LOOKAHEAD].cumprod().sum()):
            images = {name: frames[frame].copy() for name, frames in trajectory.images.items()}
            view = View(images, trajectory.states[frame])
            moments.append(Moment(trajectory.instruction, view, trajectory.actions[step : step + length]))
    return moments


def _spread(moments: list[Moment], count: int) -> list[Moment]:
    places = np.linspace(0, len(moments) - 1, min(count, len(moments)))
    return [moments[round(place)] for place in places]
