"""Draws CALVIN's task chains. `python -m udvla_envs.calvin.generator` prints the content of chains.txt."""

from collections.abc import Iterator, Sequence
from itertools import islice, product

import numpy as np

from udvla_envs.calvin.tasks import SHELF_PLACES, TASKS, Condition

CHAIN_LENGTH = 5
_DRAWS_AT_ONCE = 4096

START_CONDITIONS = tuple(
    Condition(led, lightbulb, slider, drawer, red, blue, pink)
    for led, lightbulb, slider, drawer in product((0, 1), (0, 1), ("right", "left"), ("closed", "open"))
    for red, blue, pink in product(("table", *SHELF_PLACES), repeat=3)
    if "table" in (blocks := [red, blue, pink])
    and blocks.count("table") < 3
    and all(blocks.count(place) < 2 for place in SHELF_PLACES)
)


def chains_per_condition(total: int) -> list[int]:
    share, extra = divmod(total, len(START_CONDITIONS))
    return [share + (index < extra) for index in range(len(START_CONDITIONS))]


def is_feasible(condition: Condition, tasks: Sequence[str]) -> bool:
    for task in tasks:
        outcome = TASKS[task].outcome(condition)
        if outcome is None:
            return False
        condition = outcome
    return len({TASKS[task].category for task in tasks}) == len(tasks)


def draw_chains(condition: Condition, seed: int) -> Iterator[tuple[str, ...]]:
    """The feasible ones among successive `RandomState(seed).choice(tasks, 5, replace=False)`.

    Thousands of draws are rejected for each one kept, so they are made and sifted in bulk:
    `Generator.permuted` shuffles each row with the same numbers that `choice` would use.
    """
    names = np.array(list(TASKS))
    categories = np.unique([rule.category for rule in TASKS.values()], return_inverse=True)[1]
    can_open = np.zeros((len(names), len(names)), dtype=bool)
    for first, name in enumerate(TASKS):
        if is_feasible(condition, [name]):
            can_open[first] = [is_feasible(condition, [name, second]) for second in TASKS]
    bits = np.random.MT19937()
    bits.state = np.random.RandomState(seed).get_state(legacy=False)  # type: ignore[assignment]
    ordered = np.tile(np.arange(len(names)), (_DRAWS_AT_ONCE, 1))
    while True:
        draws = np.random.Generator(bits).permuted(ordered, axis=1)[:, :CHAIN_LENGTH]
        draws = draws[can_open[draws[:, 0], draws[:, 1]]]
        draws = draws[np.diff(np.sort(categories[draws])).all(axis=1)]
        yield from (tuple(tasks) for tasks in names[draws].tolist() if is_feasible(condition, tasks))


def generate_lines() -> Iterator[str]:
    """The 1000 chains before they are shuffled: a start condition's number, then five tasks."""
    for index, count in enumerate(chains_per_condition(1000)):
        for tasks in islice(draw_chains(START_CONDITIONS[index], seed=index), count):
            yield " ".join([str(index), *tasks])


if __name__ == "__main__":
    print(*generate_lines(), sep="\n")
