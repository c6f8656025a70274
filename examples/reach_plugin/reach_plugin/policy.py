from collections.abc import Sequence

import numpy as np

from udvla_bench import Chunk, Needs, Observation, Options, Policy


class FollowOptions(Options):
    tremor: float = 0.01
    """The spread of the noise on each move."""


class FollowTheDot(Policy[FollowOptions]):
    """Heads for the brightest pixel."""

    options_type = FollowOptions
    needs = Needs(cameras=("main",), action_convention="reach_delta")
    max_batch = 64

    def act(self, observations: Sequence[Observation]) -> list[Chunk]:
        return [Chunk([[*self.move(observation), 1]]) for observation in observations]

    def move(self, observation: Observation) -> np.ndarray:
        brightness = observation.images["main"][..., 0]
        dot = (np.add(np.unravel_index(brightness.argmax(), brightness.shape), 0.5)) / brightness.shape
        return dot - observation.state + observation.rng().normal(0, self.options.tremor, 2)
