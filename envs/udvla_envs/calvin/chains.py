"""The chain lists that are evaluated, and chains outside them for training."""

from functools import cache
from importlib.resources import files
from typing import Literal, NamedTuple

import numpy as np

from udvla_envs.calvin.generator import START_CONDITIONS, chains_per_condition, draw_chains
from udvla_envs.calvin.tasks import Condition

ChainList = Literal["upstream_1000", "generated_500", "udvla_500"]

# Where the list in UD-VLA's repository departs from upstream's first 500, and the chain that it has there.
_UDVLA_REPLACEMENTS = {
    1: 581, 7: 582, 37: 703, 52: 707, 57: 712, 98: 713, 102: 733, 131: 741,
    141: 768, 175: 769, 208: 776, 261: 809, 302: 811, 386: 816, 411: 819, 418: 820,
}  # fmt: skip


class Chain(NamedTuple):
    condition: Condition
    tasks: tuple[str, ...]


def load_chains(name: ChainList) -> tuple[Chain, ...]:
    if name == "udvla_500":
        return tuple(_shuffled(1000)[_UDVLA_REPLACEMENTS.get(index, index)] for index in range(500))
    return _shuffled(500 if name == "generated_500" else 1000)


def training_chain(rng: np.random.Generator) -> Chain:
    """A chain drawn as the evaluated ones were, whose sequence of tasks none of them has."""
    evaluated = {chain.tasks for chain in _shuffled(1000)}
    condition = START_CONDITIONS[rng.integers(len(START_CONDITIONS))]
    drawn = draw_chains(condition, seed=int(rng.integers(2**32)))
    return Chain(condition, next(tasks for tasks in drawn if tasks not in evaluated))


@cache
def _shuffled(total: int) -> tuple[Chain, ...]:
    drawn: list[list[Chain]] = [[] for _ in START_CONDITIONS]
    for line in (files(__package__) / "chains.txt").read_text().splitlines():
        index, *tasks = line.split()
        drawn[int(index)].append(Chain(START_CONDITIONS[int(index)], tuple(tasks)))
    counts = chains_per_condition(total)
    chains = [chain for group, count in zip(drawn, counts, strict=True) for chain in group[:count]]
    return tuple(chains[index] for index in np.random.RandomState(0).permutation(total))
