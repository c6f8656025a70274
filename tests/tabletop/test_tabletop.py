import subprocess
import sys
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from udvla_bench import Episode, load_suite
from udvla_bench.toolkit import fingerprint
from udvla_envs.tabletop.cameras import MainCamera
from udvla_envs.tabletop.chains import CHAIN_COUNT, evaluated_chain, training_chain
from udvla_envs.tabletop.expert import expert_action
from udvla_envs.tabletop.tasks import Goal
from udvla_envs.tabletop.world import World

SUITE = load_suite("tabletop")
STEP_LIMIT = SUITE.protocol.step_limits["tabletop"]
CHAINS = [evaluated_chain(index) for index in range(CHAIN_COUNT)]
HOLD_STILL = np.array([0, 0, 0, 0, 0, 0, 1], np.float32)


def play(simulator, episode_id, act, on_step=lambda: None):
    simulator.reset(Episode(SUITE.tasks[0], episode_id, seed=0))
    for index in range(5):
        simulator.begin_subtask(index)
        for _ in range(STEP_LIMIT):
            done = simulator.step(act(), observed=True)
            on_step()
            if done:
                break
        else:
            return index
    return 5


def carry_out(world, state, goal):
    start = state
    for _ in range(STEP_LIMIT):
        state = world.step(expert_action(goal, state))
        if goal.is_met(start, state):
            return state
    raise AssertionError(f"the expert failed at {goal.name}")


def test_the_chain_list_is_fixed():
    """A change here changes every score, and needs a new protocol version."""
    content = [(chain.instructions, chain.layout.hand, chain.layout.blocks) for chain in CHAINS]
    assert (SUITE.protocol.version, fingerprint(content)) == (1, "0ab22e85f39a94b8")


def test_every_subtask_is_well_represented():
    counts = Counter(goal.name for chain in CHAINS for goal in chain.goals)
    assert len(counts) == 25
    assert min(counts.values()) >= 80


def test_training_chains_repeat_no_evaluated_sequence_or_layout():
    sequences = {chain.goals for chain in CHAINS}
    starts = {chain.layout.hand for chain in CHAINS}
    for chain in map(training_chain, range(3000)):
        assert chain.goals not in sequences
        assert chain.layout.hand not in starts


def test_the_expert_averages_at_least_4_9():
    simulator = SUITE.make_simulator([])
    assert np.mean([play(simulator, index, simulator.expert_action) for index in range(100)]) >= 4.9


def test_holding_still_solves_nothing_and_moves_nothing():
    simulator = SUITE.make_simulator([])
    for index in range(20):
        assert play(simulator, index, HOLD_STILL.copy) == 0
        np.testing.assert_allclose(simulator.observe().state[:4], CHAINS[index].layout.hand, atol=1e-4)


@pytest.mark.parametrize(
    ("done", "others"),
    [
        (Goal("lift", "red"), [Goal("lift", "blue"), Goal("push", "red", 1), Goal("rotate", "red", 1)]),
        (Goal("push", "red", 1), [Goal("push", "red", -1), Goal("push", "green", 1), Goal("lift", "red")]),
        (Goal("rotate", "red", -1), [Goal("rotate", "red", 1), Goal("push", "red", -1)]),
    ],
    ids=["lift", "push", "rotate"],
)
def test_one_subtask_does_not_count_as_another(done, others):
    world = World()
    start = world.reset(CHAINS[0].layout)
    end = carry_out(world, start, done)
    assert not any(goal.is_met(start, end) for goal in others)


def test_a_stack_counts_only_once_released_on_the_named_block():
    world = World()
    start = carry_out(world, world.reset(CHAINS[0].layout), Goal("lift", "red"))
    stack = Goal("stack", "red", onto="blue")
    end = carry_out(world, start, stack)
    assert not replace(stack, onto="green").is_met(start, end)
    assert not stack.is_met(start, replace(end, touched=frozenset({"red"})))


def test_an_episode_depends_on_neither_what_ran_before_nor_what_was_drawn():
    fresh, used = SUITE.make_simulator(["main", "wrist"]), SUITE.make_simulator(["main", "wrist"])
    random = np.random.default_rng(0)
    play(used, 1, used.expert_action)
    used.observe()
    play(used, 2, lambda: random.uniform(-1, 1, 7).astype(np.float32))
    play(used, 3, used.expert_action, on_step=used.observe)
    play(fresh, 3, fresh.expert_action)
    np.testing.assert_array_equal(used.observe().state, fresh.observe().state)
    for camera, size in SUITE.protocol.cameras.items():
        assert used.observe().images[camera].shape == (*size, 3)
        np.testing.assert_array_equal(used.observe().images[camera], fresh.observe().images[camera])


def test_redrawing_near_moving_things_equals_redrawing_everything(monkeypatch):
    world = World()
    quick, full = MainCamera(world, (120, 160)), MainCamera(world, (120, 160))
    monkeypatch.setattr(full, "_pixels_near_moving_geoms", lambda: np.ones((120, 160), bool))
    for chain in CHAINS[:3]:
        state = world.reset(chain.layout)
        for goal in chain.goals:
            state = carry_out(world, state, goal)
            np.testing.assert_array_equal(quick.draw(), full.draw())


def test_huge_actions_are_clipped():
    world = World()
    ends = []
    for size in (1, 1e30):
        world.reset(CHAINS[0].layout)
        ends.append(world.step(np.full(7, -size, np.float32)))
    assert ends[0] == ends[1]


def test_the_protocol_needs_no_simulator():
    code = "import sys, udvla_bench as u; u.load_suite('tabletop').prepare(); print('mujoco' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
