from collections.abc import Sequence

from pydantic import Field

from udvla_bench import Chunk, Needs, Observation, Options, Policy


class RandomOptions(Options):
    chunk: int = Field(10, ge=1, le=10_000)
    """Actions in each chunk."""


class RandomPolicy(Policy[RandomOptions]):
    """Uniform actions over the suite's usual range."""

    options_type = RandomOptions
    needs = Needs(cameras=())
    max_batch = 1024
    own_process = False
    is_reference = True

    def act(self, observations: Sequence[Observation]) -> list[Chunk]:
        space = self.setup.protocol.action
        shape = (self.options.chunk, space.size)
        return [
            Chunk(observation.rng().uniform(space.low, space.high, shape)) for observation in observations
        ]
