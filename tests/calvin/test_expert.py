import numpy as np

from tests.calvin.checkouts import needs_checkout
from udvla_bench import evaluate, load_suite
from udvla_bench.core.rollout import Rollout, make_episode
from udvla_bench.toolkit import run_isolated
from udvla_envs.calvin.chains import load_chains
from udvla_envs.calvin.tasks import TASKS

pytestmark = needs_checkout


def scores(out, ids, **options):
    options = {"renderer": "tiny", **options}
    run = evaluate(
        "calvin", "expert", episode_ids=ids, suite_options=options, workers=1, out=out, progress=False
    )
    return [record.score for record in run.records]


def chains_that_cover_every_task():
    chains, missing, chosen = load_chains("upstream_1000"), set(TASKS), []
    # Right after unstacking, the lifted block cannot count for a push or lift.
    winnable = [index for index, chain in enumerate(chains) if "unstack_block" not in chain.tasks[:-1]]
    while missing:
        chosen.append(max(winnable, key=lambda index: len(missing & set(chains[index].tasks))))
        missing -= set(chains[chosen[-1]].tasks)
    return chosen


def test_the_expert_solves_all_34_tasks(tmp_path):
    assert set(scores(tmp_path, chains_that_cover_every_task())) == {5}


def test_the_expert_leaves_a_block_untouched_for_push_into_drawer(tmp_path):
    assert scores(tmp_path, [37, 57]) == [5, 5]


def test_the_expert_also_gives_absolute_actions(tmp_path):
    assert scores(tmp_path, [0, 1, 2], actions="absolute") == [5, 5, 5]


def play_noised_training_episodes(suite, count):
    simulator, rng = suite.make_simulator([]), np.random.default_rng(0)
    tables, scores = set(), []
    for number in range(count):
        rollout = Rollout(
            simulator, suite.protocol, make_episode(suite.tasks[0], 5000 + number, training=True)
        )
        while not rollout.finished:
            action = simulator.expert_action()
            action[:6] += rng.normal(0, 0.15, 6)
            if rng.random() < 0.1:
                action[:3] = rng.uniform(-1, 1, 3)
            rollout.step(action, False)
        tables.add(simulator.world.env.scene.fixed_objects[0].file.stem[-1])
        scores.append(rollout.score)
    return tables, scores


def test_the_expert_recovers_from_noise_in_the_training_scenes():
    suite = load_suite("calvin", {"renderer": "tiny", "training_scenes": "ABC"})
    suite.prepare()
    tables, scores = run_isolated(play_noised_training_episodes, suite, 8, timeout_s=600)
    assert tables == set("ABC")
    assert np.mean(scores) >= 4.3


def press_the_button_and_go_on(suite):
    simulator = suite.make_simulator([])
    simulator.reset(make_episode(suite.tasks[0], 1))
    assert simulator.begin_subtask(0).name == "turn_off_led"
    return [simulator.step(simulator.expert_action(), False) for _ in range(80)]


def test_the_expert_does_not_undo_a_task_when_it_is_run_past_success():
    suite = load_suite("calvin", {"renderer": "tiny"})
    suite.prepare()
    verdicts = run_isolated(press_the_button_and_go_on, suite)
    assert all(verdicts[verdicts.index(True) :])
