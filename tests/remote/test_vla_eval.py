"""Against vla-eval's real server, and its benchmarks' own conversions."""

import json
import os
from unittest import mock

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from tests.demonstrations import toy
from tests.remote.servers import connected, observe, peer, vla_eval_server
from udvla_bench import UsageError, evaluate, load_policy, load_suite

PredictModelServer = peer("vla_eval.model_servers.predict").PredictModelServer

with mock.patch.dict(os.environ):  # these choose a renderer on import
    from vla_eval.benchmarks.calvin.benchmark import CALVINBenchmark
    from vla_eval.benchmarks.libero.benchmark import LIBEROBenchmark, _quat_to_axisangle_robosuite
    from vla_eval.benchmarks.simpler.benchmark import SimplerEnvBenchmark

RAW = np.random.default_rng(1).uniform(-1, 1, (12, 7)).astype(np.float32)
RAW[:4, 6] = 0, 0.5, 0.51, -0.01


class Model(PredictModelServer):
    def __init__(self, plan=lambda observation: RAW, params=None, chunk_size=12, **settings):
        super().__init__(chunk_size=chunk_size, **settings)
        self.plan, self.params = plan, params or {}
        self.seen, self.tasks, self.batches = [], [], []

    def get_observation_params(self):
        return self.params

    async def on_episode_start(self, config, ctx):
        self.tasks.append(config["task"])
        await super().on_episode_start(config, ctx)

    def predict_batch(self, observations, contexts):
        self.seen += observations
        self.batches.append(len(observations))
        return [{"actions": self.plan(observation)} for observation in observations]


def drive(model, suite, observations, **options):
    with vla_eval_server(model) as url, connected("vla-eval", url, suite, **options) as policy:
        return np.float32([policy.act([observation])[0].actions[0] for observation in observations])


def applied_by(benchmark, step_result):
    """The actions that one of vla-eval's benchmarks hands to its simulator."""
    benchmark._env, benchmark._recorder = mock.Mock(**{"step.return_value": step_result}), mock.Mock()
    benchmark._extract_frame = benchmark._proprio_state = mock.Mock()
    for action in RAW:
        benchmark.step({"actions": action})
    return np.float32([call.args[0] for call in benchmark._env.step.call_args_list])


@pytest.mark.parametrize("no_antipodal", [False, True])
def test_libero_matches_vla_evals_benchmark(no_antipodal):
    params = {"send_wrist_image": True, "send_state": True, "quat_no_antipodal": no_antipodal}
    quaternion = Rotation.from_rotvec([3.3, 0.2, -0.1]).as_quat()
    state = np.r_[0.1, 0.2, 0.9, _quat_to_axisangle_robosuite(quaternion), 0.04, -0.04]
    observation, model = observe(state=state, episode=7), Model(params=params)
    actions = drive(model, "libero_goal", [observation] * 12)

    benchmark = LIBEROBenchmark(**params)
    benchmark._env = mock.Mock(
        robots=[mock.Mock(controller=mock.Mock(ee_pos=state[:3], ee_ori_mat=np.eye(3)))]
    )
    raw = {
        "agentview_image": observation.images["main"][::-1, ::-1],
        "robot0_eye_in_hand_image": observation.images["wrist"][::-1, ::-1],
        "robot0_eef_pos": state[:3],
        "robot0_eef_quat": quaternion,
        "robot0_gripper_qpos": state[6:],
    }
    (seen,), expected = model.seen, benchmark.make_obs(raw, {"name": "open the drawer"})
    np.testing.assert_allclose(seen.pop("states"), expected.pop("states"), atol=1e-6)
    del expected["controller_states"]
    np.testing.assert_equal(seen, expected)
    assert list(seen["images"]) == list(expected["images"])
    assert model.tasks == [
        {"name": "open the drawer", "suite": "libero_goal", "task_id": 0, "episode_idx": 7}
    ]
    np.testing.assert_array_equal(actions, applied_by(benchmark, ({}, 0, False, {})))


def test_widowx_matches_vla_evals_benchmark():
    observation, model = observe("simpler_widowx"), Model(params={"send_state": True})
    actions = drive(model, "simpler_widowx", [observation] * 12)
    expected = {
        "images": {"primary": observation.images["main"]},
        "task_description": "open the drawer",
        "task_name": "widowx_spoon_on_towel",
        "states": np.float32(observation.state),
    }
    np.testing.assert_equal(model.seen, [expected])
    np.testing.assert_array_equal(actions, applied_by(SimplerEnvBenchmark(), ({}, 0, False, False, {})))


def test_calvin_deltas_add_unscaled_to_a_target_that_restarts_with_each_subtask():
    first, second = observe("calvin"), observe("calvin", subtask=1, state=np.full(15, 3.1))
    model = Model(params={"send_wrist_image": True, "send_state": True})
    actions = drive(model, "calvin", [first] * 5 + [second] * 12)
    benchmark, expected = CALVINBenchmark(), []
    for observation, steps in (first, 5), (second, 12):
        benchmark._last_act = np.float32(observation.state[[0, 1, 2, 3, 4, 5, 14]])
        expected += [benchmark._process_delta_action({"actions": action}) for action in RAW[:steps]]
    np.testing.assert_array_equal(actions, np.float32(expected))
    assert [seen.get("episode_restart") for seen in model.seen] == [None, True]
    images = model.seen[0]["images"]
    assert [(key, len(image)) for key, image in images.items()] == [("rgb_static", 200), ("rgb_gripper", 200)]
    np.testing.assert_array_equal(model.seen[0]["states"], np.float32(first.state[[*range(7), 14]]))


def test_calvin_absolute_actions_match_vla_evals_benchmark():
    model = Model()
    actions = drive(model, "calvin", [observe("calvin")] * 12, absolute_action=True)
    expected = [CALVINBenchmark()._process_absolute_action({"actions": action}) for action in RAW]
    np.testing.assert_allclose(actions, expected, atol=1e-5)
    assert (model.seen[0].keys(), list(model.seen[0]["images"])) == (
        {"images", "task_description"},
        ["rgb_static"],
    )


@pytest.mark.parametrize(
    ("suite", "params", "message"),
    [
        ("calvin", {}, "-S actions=absolute"),
        ("libero_goal", {"absolute_action": True}, "only relative"),
        ("simpler_widowx", {"control_mode": "arm_pd_ee_target_base_pose"}, "control_mode"),
    ],
)
def test_actions_that_would_be_misread_are_refused(suite, params, message):
    with vla_eval_server(Model(params=params)) as url, pytest.raises(UsageError, match=message):
        load_policy("vla-eval", load_suite(suite).protocol, options={"url": url})


def test_a_server_cannot_change_the_protocol_and_the_record_says_so():
    with (
        vla_eval_server(Model(params={"ep_len": 720})) as url,
        connected("vla-eval", url, "calvin") as policy,
    ):
        assert policy.info.settings["not_applied"] == ["ep_len"]


def test_concurrent_episodes_are_batched_and_keep_their_own_buffers():
    def plan(observation):
        return np.outer(int(observation["task_description"]) + np.arange(3), np.ones(7))

    model = Model(plan, chunk_size=3, max_batch_size=4, max_wait_time=0.2)
    batch = [observe(rollout=n, instruction=str(10 * n)) for n in range(4)]
    with vla_eval_server(model) as url, connected("vla-eval", url) as policy:
        steps = [[chunk.actions[0, 0] for chunk in policy.act(batch)] for _ in range(3)]
    assert steps == [[0, 10, 20, 30], [1, 11, 21, 31], [2, 12, 22, 32]]
    assert max(model.batches) > 1


class FailsToStart(Model):
    async def on_episode_start(self, config, ctx):
        raise ValueError("unknown suite")


class AnswersLate(Model):
    async def on_observation(self, obs, ctx):
        await ctx.send_action({"actions": RAW[0]})

    async def on_episode_start(self, config, ctx):
        await ctx.send_action({"actions": RAW[1]})


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (FailsToStart(), "episode_start_failed: ValueError: unknown suite"),
        (AnswersLate(), "out of sequence"),
        (Model(lambda observation: 1 / 0), "observation_failed: ZeroDivisionError"),
        (Model(lambda observation: None), "expected finite"),
        (Model(lambda observation: np.r_[np.zeros(6), np.nan]), "expected finite"),
    ],
)
def test_a_fault_is_an_error_and_no_later_reply_is_used(model, message):
    with vla_eval_server(model) as url, connected("vla-eval", url) as policy:
        (first,), (second,) = policy.act([observe()]), policy.act([observe()])
    assert message in str(first)
    assert isinstance(second, Exception)


def test_a_whole_run_follows_each_new_instruction_at_once(tmp_path):
    def plan(observation):
        # Ten steps solve a subtask. The rest of the chunk would lose the next one.
        return np.array([[0.5, 1]] * 10 + [[-50, 1]] * 2)

    suite = f"{toy.__file__}:Walk"
    with vla_eval_server(Model(plan)) as url:
        run = evaluate(suite, "vla-eval", policy_options={"url": url}, tasks="0", workers=1, out=tmp_path)
    lines = (run.folder / "episodes.jsonl").read_text().splitlines()
    assert [json.loads(line)["subtask_steps"] for line in lines] == [[10, 10]] * 3
