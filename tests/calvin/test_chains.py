import json
from collections import Counter
from importlib.resources import files
from itertools import islice

import numpy as np
import pytest

from tests.golden import GOLDEN_DIR
from udvla_envs.calvin.chains import load_chains, training_chain
from udvla_envs.calvin.generator import START_CONDITIONS, draw_chains, generate_lines, is_feasible
from udvla_envs.calvin.starts import condition_seed, evaluation_start, training_start
from udvla_envs.calvin.tasks import TASKS

CHAINS = load_chains("upstream_1000")


def golden(name):
    return json.loads((GOLDEN_DIR / "calvin" / name).read_text())


def test_the_shipped_list_is_the_generators_output():
    shipped = (files("udvla_envs.calvin") / "chains.txt").read_text().splitlines()
    assert list(generate_lines()) == shipped


def test_drawing_in_bulk_equals_drawing_one_by_one():
    condition, names, rng = START_CONDITIONS[77], np.array(list(TASKS)), np.random.RandomState(5)
    draws = (tuple(rng.choice(names, 5, replace=False).tolist()) for _ in range(30_000))
    plain = [tasks for tasks in draws if is_feasible(condition, tasks)]
    assert len(plain) > 1
    assert list(islice(draw_chains(condition, seed=5), len(plain))) == plain


def test_every_start_condition_and_task_is_used():
    assert Counter(Counter(chain.condition for chain in CHAINS).values()) == {6: 40, 5: 152}
    assert {task for chain in CHAINS for task in chain.tasks} == set(TASKS)
    assert len(TASKS) == 34


def test_neither_list_of_500_is_the_first_500():
    generated, edited = load_chains("generated_500"), load_chains("udvla_500")
    assert len(generated) == len(edited) == 500
    assert set(generated) < set(CHAINS)
    assert len(set(generated) & set(CHAINS[:500])) == 257
    replaced = [ours for ours, theirs in zip(CHAINS[:500], edited, strict=True) if ours != theirs]
    assert len(replaced) == 16
    assert all("push_into_drawer" in chain.tasks for chain in replaced)


def test_the_start_seed_is_pyhashs():
    assert condition_seed(CHAINS[0].condition) == 2138410836


def test_training_episodes_are_feasible_and_never_evaluated():
    evaluated = {chain.tasks for chain in CHAINS}
    for seed in range(40):
        rng = np.random.default_rng(seed)
        chain = training_chain(rng)
        assert chain == training_chain(np.random.default_rng(seed))
        assert is_feasible(*chain)
        assert chain.tasks not in evaluated
        ours, theirs = training_start(chain.condition, "D", rng), evaluation_start(chain.condition)
        assert (ours.scene_obs[:6] == theirs.scene_obs[:6]).all()
        assert (ours.scene_obs[6::6] != theirs.scene_obs[6::6]).all()


@pytest.mark.golden
def test_all_chains_are_upstreams():
    expected = [
        (tuple(condition.values()), tuple(tasks)) for condition, tasks in golden("sequences_1000.json")
    ]
    assert list(CHAINS) == expected


@pytest.mark.golden
def test_all_start_states_are_upstreams():
    expected = np.load(GOLDEN_DIR / "calvin/initial_states.npz")
    starts = [evaluation_start(chain.condition) for chain in CHAINS]
    np.testing.assert_array_equal([condition_seed(chain.condition) for chain in CHAINS], expected["seed"])
    np.testing.assert_array_equal([start.robot_obs for start in starts], expected["robot_obs"])
    np.testing.assert_array_equal([start.scene_obs for start in starts], expected["scene_obs"])


@pytest.mark.golden
@pytest.mark.parametrize(("name", "key"), [("generated_500", "generated_500"), ("udvla_500", "udvla_file")])
def test_the_lists_of_500_are_those_in_use(name, key):
    assert list(load_chains(name)) == [CHAINS[index] for index in golden("sequence_variants.json")[key][:500]]


@pytest.mark.golden
def test_the_sentences_are_upstreams():
    assert {name: rule.instruction for name, rule in TASKS.items()} == golden("instructions.json")
