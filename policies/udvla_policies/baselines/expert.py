from collections.abc import Sequence

from udvla_bench import Chunk, Needs, Observation, Options, Policy


class ExpertPolicy(Policy[Options]):
    """The suite's scripted expert, which reads the simulator's true state."""

    needs = Needs(cameras=(), expert=True)
    max_batch = 1024
    own_process = False
    is_reference = True

    def act(self, observations: Sequence[Observation]) -> list[Chunk | Exception]:
        return [
            ValueError("the observation has no expert action")
            if observation.expert_action is None
            else Chunk(observation.expert_action)
            for observation in observations
        ]
