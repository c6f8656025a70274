import hashlib
import json
import pickle
import random

import numpy as np
import pytest

from tests.golden import GOLDEN_DIR, golden_cases
from tests.libero.support import axis_angle, episode_of, fixture_poses, needs_libero, physics_state, prepared
from udvla_bench import Simulator, Task, evaluate, load_suite
from udvla_bench.toolkit import run_isolated
from udvla_envs.libero.assets import checksums, find_assets
from udvla_envs.libero.catalog import STEP_LIMITS, instruction_of
from udvla_envs.libero.options import LiberoOptions
from udvla_envs.libero.suite import Libero
from udvla_envs.libero.task_files import TaskFiles, read_starts

pytestmark = pytest.mark.golden

TRACES = "libero/libero_*.npz"
GOLDEN_RENDERER = "llvmpipe (LLVM 15.0.6"
STORED_FRAMES = {"main": "agentview", "wrist": "wrist"}


class Traces(Libero):
    """The real suite, in which each trace is a task, so that a run can take them in any order."""

    groups = tuple(STEP_LIMITS)

    def __init__(self, traces, folder):
        super().__init__(LiberoOptions())
        self.folder = folder
        self.lengths = {name: len(trace["actions"]) for name, trace in traces.items()}
        self.episodes = {
            name: episode_of(str(trace["suite"]), int(trace["task_id"]), int(trace["episode"]))
            for name, trace in traces.items()
        }

    @property
    def protocol(self):
        return super().protocol.model_copy(update={"step_limits": self.lengths})

    @property
    def tasks(self):
        return [
            Task(name=name, id=number, group=name, episodes=1) for number, name in enumerate(self.lengths)
        ]

    def make_simulator(self, cameras, gpu=None):
        return Recorder(super().make_simulator(cameras, gpu), self)


class Recorder(Simulator):
    """Saves what no policy sees: every physics state, and the view after the last step."""

    def __init__(self, simulator, suite):
        self.simulator, self.suite = simulator, suite

    def reset(self, episode):
        self.name = episode.task.name
        self.simulator.reset(self.suite.episodes[self.name])
        self.states = [physics_state(self.simulator)]

    def begin_subtask(self, index):
        return self.simulator.begin_subtask(index)

    def step(self, action, observed):
        is_last = len(self.states) == self.suite.lengths[self.name]
        success = self.simulator.step(action, observed or is_last)
        self.states.append(physics_state(self.simulator))
        if is_last:
            (self.suite.folder / self.name).write_bytes(pickle.dumps((self.states, self.observe())))
        return success

    def observe(self):
        return self.simulator.observe()


@pytest.fixture(scope="module", params=[(1, 10), (2, 50)], ids=["1-worker", "2-workers"])
def replayed(request, tmp_path_factory):
    workers, chunk = request.param
    paths = sorted(GOLDEN_DIR.glob(TRACES))
    random.Random(workers).shuffle(paths)
    traces = {path.stem: dict(np.load(path)) for path in paths}
    views = {name: {} for name in traces}

    def replay(observation):
        trace, step = traces[observation.task], observation.step
        views[observation.task][step] = observation
        return trace["actions"][
            step : min([step + chunk, *trace["frame_steps"][trace["frame_steps"] > step]])
        ]

    folder = tmp_path_factory.mktemp("traces")
    run = evaluate(Traces(traces, folder), replay, workers=workers, out=folder / "run", progress=False)
    return run, views, folder


@needs_libero
@pytest.mark.parametrize("path", golden_cases(TRACES))
def test_trace_matches_through_the_harness(path, replayed):
    run, views, folder = replayed
    trace = dict(np.load(path))
    (record,) = (record for record in run.records if record.task == path.stem)
    assert (record.steps if record.score else -1) == trace["success_step"]
    assert record.steps == len(trace["actions"])
    states, last_view = pickle.loads((folder / path.stem).read_bytes())
    np.testing.assert_allclose(states, trace["states"], rtol=0, atol=1e-6)

    seen = {**views[path.stem], record.steps: last_view}
    for step, view in seen.items():
        state = [*trace["eef_pos"][step], *axis_angle(trace["eef_quat"][step]), *trace["gripper_qpos"][step]]
        np.testing.assert_allclose(view.state, state, rtol=0, atol=1e-6)
        if GOLDEN_RENDERER in run.header.suite.renderer:
            unturned = [view.images[camera][::-1, ::-1].tobytes() for camera in STORED_FRAMES]
            assert [hashlib.sha256(frame).hexdigest() for frame in unturned] == [*trace["frame_sha256"][step]]
    for camera, key in STORED_FRAMES.items():
        for step, frame in zip(trace["frame_steps"], trace[key], strict=True):
            assert abs(seen[step].images[camera][::-1, ::-1].astype(int) - frame).mean() < 0.2


def fixture_poses_in_shuffled_order(group, task_id, names, count):
    simulator = prepared(group, settle_steps=0).make_simulator([])
    poses = {}
    for episode_id in random.Random(0).sample(range(count), count):
        simulator.reset(episode_of(group, task_id, episode_id))
        poses[episode_id] = fixture_poses(simulator, names)
    return [poses[episode_id] for episode_id in range(count)]


@needs_libero
@pytest.mark.parametrize("path", golden_cases("libero/fixtures_*.npz"))
def test_fixtures_stand_as_after_consecutive_hard_resets(path):
    case = np.load(path)
    expected = case["fixture_poses"]
    arguments = str(case["suite"]), int(case["task_id"]), case["fixture_names"], len(expected)
    np.testing.assert_array_equal(run_isolated(fixture_poses_in_shuffled_order, *arguments), expected)


@pytest.mark.parametrize("path", golden_cases("libero/tasks.json"))
def test_tasks_instructions_and_limits_are_upstreams(path):
    for group, expected in json.loads(path.read_text()).items():
        suite = load_suite(group)
        assert suite.protocol.step_limits == {group: expected["max_steps"]}
        assert [(task.id, task.name, instruction_of(task.name), task.episodes) for task in suite.tasks] == [
            (task["task_id"], task["name"], task["instruction"], task["init_states_shape"][0])
            for task in expected["tasks"]
        ]


@needs_libero
@pytest.mark.parametrize("path", golden_cases("libero/tasks.json"))
def test_starts_read_without_torch_are_upstreams(path):
    for group, expected in json.loads(path.read_text()).items():
        for task, case in zip(load_suite(group).tasks, expected["tasks"], strict=True):
            starts = read_starts(TaskFiles().starts(task))
            assert list(starts.shape) == case["init_states_shape"]
            assert hashlib.sha256(starts.tobytes()).hexdigest() == case["init_states_sha256"]


@needs_libero
@pytest.mark.parametrize("path", golden_cases("libero/blob_ids.json"))
def test_files_that_pass_our_checks_are_upstreams(path):
    def blob_id(file):
        content = file.read_bytes()
        return hashlib.sha1(b"blob %d\0%b" % (len(content), content)).hexdigest()

    upstream = json.loads(path.read_text())
    Traces({}, None).prepare()
    assets = find_assets(None)
    for name in checksums()["assets"]:
        assert blob_id(assets / name) == upstream["assets"][name]
    for task in (task for group in STEP_LIMITS for task in load_suite(group).tasks):
        for kind, file in (
            ("bddl_files", TaskFiles().definition(task)),
            ("init_files", TaskFiles().starts(task)),
        ):
            assert blob_id(file) == upstream[kind][f"{task.group}/{file.name}"]
