"""A policy for the dot suite whose checkpoint is a file that holds its chance of success."""

import os
import time
from pathlib import Path

import numpy as np

from udvla_bench import Chunk, Needs, Options, Policy, UsageError

WALKER = f"{Path(__file__).resolve()}:Walker"


class WalkerOptions(Options):
    sleep_s: float = 0


class Walker(Policy):
    """With WALKER_MEMORY set, that file stands for a GPU that holds one model."""

    options_type = WalkerOptions
    takes_checkpoint = True
    interleaves = True
    needs = Needs(cameras=())

    def __init__(self, options, setup):
        super().__init__(options, setup)
        self.skill, self.memory = float(Path(setup.checkpoint).read_text()), os.environ.get("WALKER_MEMORY")
        time.sleep(float(os.environ.get("WALKER_LOAD_S", 0)))
        if self.memory:
            if Path(self.memory).exists():
                raise UsageError("CUDA is out of memory.")
            Path(self.memory).touch()

    def act(self, observations):
        time.sleep(self.options.sleep_s)
        (observation,) = observations
        luck = np.random.default_rng([observation.seed, int(1000 * self.skill)]).random()
        if self.skill > 1 and observation.episode % 7 == 0:
            raise RuntimeError("the policy broke")
        return [Chunk(np.tile(observation.state / 10 * (luck < self.skill), (12, 1)))]

    def close(self):
        if self.memory:
            Path(self.memory).unlink()


def weights(folder, **skills):
    folder.mkdir(exist_ok=True)
    for name, skill in skills.items():
        (folder / name).write_text(str(skill))
    return [folder / name for name in skills]
