"""Observations to time a policy on, with no simulator."""

import itertools
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from udvla_bench.core.errors import UsageError
from udvla_bench.core.policy import Needs, Observation
from udvla_bench.core.suite import Protocol, View

_INSTRUCTIONS = ("take the red block and rotate it to the right", "open the drawer", "lift the blue block")
_MOST_TRAJECTORIES = 64

Scene = tuple[str, View]
"""An instruction and what the robot senses."""


def synthetic_scenes(protocol: Protocol) -> list[Scene]:
    rng = np.random.default_rng(0)

    def view() -> View:
        images = {
            name: rng.integers(256, size=(*size, 3), dtype=np.uint8)
            for name, size in protocol.cameras.items()
        }
        return View(images, rng.uniform(-1, 1, len(protocol.state)))

    return [(instruction, view()) for instruction in _INSTRUCTIONS]


def recorded_scenes(data: Path, protocol: Protocol) -> list[Scene]:
    """One frame from each of some trajectories, spread over the data."""
    from udvla_bench.data.demonstrations.opening import open_demonstrations

    demonstrations, rng = open_demonstrations(data), np.random.default_rng(0)
    if demonstrations.protocol.benchmark != protocol.benchmark:
        raise UsageError(
            f"{data} holds {demonstrations.protocol.benchmark} data. Name that suite, or other --data."
        )
    scenes = []
    for trajectory in demonstrations.read(part=slice(0, None, 1 + len(demonstrations) // _MOST_TRAJECTORIES)):
        frame = rng.integers(len(trajectory.states))
        images = {name: frames[frame].copy() for name, frames in trajectory.images.items()}
        scenes.append((trajectory.instruction, View(images, trajectory.states[frame])))
    if not scenes:
        raise UsageError(f"{data} holds no trajectory. Name other --data.")
    return scenes


def observations(scenes: list[Scene], protocol: Protocol, needs: Needs) -> Iterator[Observation]:
    """The scenes over and over, each time as the start of a new episode."""
    cameras = needs.cameras_of(protocol)
    if missing := [name for name in cameras if name not in scenes[0][1].images]:
        raise UsageError(
            f"The policy needs the camera {', '.join(missing)}, which --data lacks. Leave --data out."
        )
    expert_action = np.zeros(protocol.action.size, dtype=np.float32) if needs.expert else None
    for number, (instruction, view) in enumerate(itertools.cycle(scenes)):
        images = {name: view.images[name].copy() for name in cameras}
        yield Observation(
            images,
            instruction,
            view.state.copy(),
            seed=number,
            episode=number,
            rollout=number,
            expert_action=expert_action,
        )
