import itertools
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import imageio.v2 as imageio
import numpy as np
import pytest

from tests.harness.plugins import HERE, Blind, NoisyExpert
from tests.harness.support import events, results, run, wait_until
from udvla_bench import Chunk, Needs, Observation, load_suite
from udvla_bench.core.plugins import PolicyRequest
from udvla_bench.core.rollout import make_episode
from udvla_bench.running.policy_host import PolicyHost, ThisProcess
from udvla_bench.running.pool import CallingThread
from udvla_bench.running.replica import Replica


def test_frames_are_drawn_only_when_seen_and_only_from_the_cameras_used(tmp_path):
    class Idle(Blind):
        needs = Needs(cameras=("wrist",))

        def act(self, observations):
            assert list(observations[0].images) == ["wrist"]
            return [Chunk(np.zeros((10, 7)))]

    log = tmp_path / "log"
    (record,) = run(tmp_path / "run", Idle, episodes=1, suite_options={"log": log}).records
    assert events(log, "built")[0][0] == [["wrist"], None]
    observed = [step for step, (seen, _) in enumerate(events(log, "step"), start=1) if seen]
    assert observed == list(range(10, record.steps, 10))
    assert len(events(log, "observe")) == record.chunks == len(observed) + 1
    assert (record.score, record.steps) == (0, load_suite("tabletop").protocol.step_limits["tabletop"])


def test_the_rest_of_a_chunk_is_dropped_when_the_instruction_changes(tmp_path):
    suite = load_suite("tabletop")
    simulator = suite.make_simulator([])
    simulator.reset(make_episode(suite.tasks[0], 3))
    actions, lengths = [], []
    for subtask in range(5):
        simulator.begin_subtask(subtask)
        start, done = len(actions), False
        while not done:
            actions.append(np.float32(simulator.expert_action()))
            done = simulator.step(actions[-1].copy(), False)
        lengths.append(len(actions) - start)
    np.savez(tmp_path / "actions.npz", actions=actions)

    options = {"actions": tmp_path / "actions.npz"}
    (record,) = run(tmp_path / "run", "replay", "tabletop", episode_ids=[3], policy_options=options).records
    assert (record.score, list(record.subtask_steps), record.chunks) == (5, lengths, 5)


def test_replay_holds_still_when_its_actions_run_out(tmp_path):
    np.savez(tmp_path / "actions.npz", actions=np.zeros((3, 7)))
    options = {"actions": tmp_path / "actions.npz"}
    (record,) = run(tmp_path / "run", "replay", "tabletop", episodes=1, policy_options=options).records
    assert record.score == 0
    assert record.steps > 3


def test_under_the_last_step_rule_the_episode_runs_to_its_limit(tmp_path):
    result = run(tmp_path, "expert", episodes=3, suite_options={"last_step": True})
    limit = result.header.suite.protocol.step_limits["tabletop"]
    assert [record.steps for record in result.records] == [limit] * 3
    assert all(0 < record.metrics["first_success_step"] < limit for record in result.records)
    assert all(record.metrics["any_success"] == 1 for record in result.records)


def test_a_policy_may_see_every_step_and_keep_state_for_each_episode(tmp_path):
    seen, ended = {}, []

    class Watchful(Blind):
        needs = Needs(cameras=("wrist",), every_step=True)
        interleaves = True

        def act(self, observations):
            (now,) = observations
            seen.setdefault(now.rollout, []).extend(view.state[0] for view in [*now.history, now])
            assert len(seen[now.rollout]) == now.step + 1
            return [Chunk(np.tile([0.05, 0, 0, 0, 0, 0, 1], (5, 1)))]

        def end_rollout(self, rollout):
            ended.append(rollout)

    run(tmp_path, Watchful, episodes=2, workers=2)
    assert sorted(ended) == sorted(seen) and len(seen) == 2
    assert all(np.all(np.diff(path[:10]) > 0) for path in seen.values())


@pytest.mark.parametrize("policy", ["NoisyExpert", "GlobalRandom"])
def test_a_stochastic_policy_gives_the_same_records_on_any_number_of_workers(tmp_path, policy):
    for workers in (1, 2, 5):
        run(tmp_path / str(workers), f"{HERE}:{policy}", episodes=10, workers=workers)
    assert results(tmp_path / "1") == results(tmp_path / "2") == results(tmp_path / "5")
    run(tmp_path / "alone", f"{HERE}:{policy}", episode_ids=[7])
    assert results(tmp_path / "alone") == results(tmp_path / "1")[7:8]
    run(tmp_path / "reseeded", f"{HERE}:{policy}", episode_ids=[7], seed=1)
    assert results(tmp_path / "reseeded")[0]["metrics"] != results(tmp_path / "alone")[0]["metrics"]


def test_repeats_change_the_policy_seed_and_not_the_start(tmp_path):
    starts = []

    def still(observation):
        starts.append((observation.seed, observation.images["wrist"].tobytes()))
        return np.zeros((100, 7))

    frame = run(tmp_path, still, episodes=1, repeats=3).episodes
    assert list(frame.repeat) == [0, 1, 2]
    assert len({seed for seed, _ in starts}) == 3
    assert len({image for _, image in starts}) == 1


def test_waiting_requests_form_one_batch_and_a_retry_is_asked_alone():
    batches = []

    class Batching(Blind):
        max_batch = 8

        def act(self, observations):
            batches.append([observation.episode for observation in observations])
            return super().act(observations)

    process, thread, protocol = ThisProcess(), CallingThread(), load_suite("tabletop").protocol
    process.build(partial(PolicyHost, PolicyRequest(Batching)))
    process.call(PolicyHost.check, protocol, None)
    replica = Replica(process, None, thread, timeout_s=60)
    replica.batch_size = process.call(PolicyHost.load, protocol, None).max_batch
    with ThreadPoolExecutor(5) as workers:
        for number in range(5):
            workers.submit(replica.ask, Observation({}, "", np.zeros(5), episode=number), alone=number == 3)
            wait_until(lambda: len(replica._waiting) > number)  # noqa: B023
        while thread.work(0.5):
            pass
    assert batches == [[0, 1, 2], [3], [4]]


def test_workers_stay_on_one_task_while_it_has_episodes(tmp_path):
    log = tmp_path / "log"
    run(tmp_path / "run", episodes=4, workers=2, suite_options={"tasks": 4, "log": log})
    resets = events(log, "reset")
    for pid in {pid for _, pid in resets}:
        tasks = [task for (task, _), worker in resets if worker == pid]
        assert len(set(tasks)) == 1 + sum(a != b for a, b in itertools.pairwise(tasks))


def test_filming_saves_videos_and_predictions_and_changes_no_result(tmp_path):
    class Dreamer(NoisyExpert):
        needs = Needs(cameras=("wrist",), expert=True)

        def act(self, observations):
            return [Chunk(self.actions(each), predicted=each.images) for each in observations]

    options = {"last_step": True}
    first, second = run(tmp_path / "a", Dreamer, episodes=2, video_limit=1, suite_options=options).records
    plain = run(tmp_path / "b", Dreamer, episodes=2, suite_options=options).records
    assert [(each.score, each.metrics["any_success"]) for each in plain] == [
        (each.score, each.metrics["any_success"]) for each in (first, second)
    ]
    assert second.video is None
    frames = imageio.mimread(tmp_path / "a" / first.video, memtest=False)
    assert len(frames) == first.steps + 1
    assert frames[0][-48:].max() > 200, "the instruction is drawn in white under the views"
    assert imageio.imread(tmp_path / "a" / first.predictions).shape[0] == 256
