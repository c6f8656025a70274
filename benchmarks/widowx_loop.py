"""WidowX steps per CPU second, resets included, against the simulator's own `step` loop.

Both loops replay the expert's actions on one episode of each task, on the default backend, each in a
process of its own. Every frame, gripper pose and success flag that both produce must be equal.
"""

import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.transform import Rotation

from benchmarks.reporting import print_ratio
from udvla_bench import Actions, Episode, UsageError
from udvla_bench.toolkit import Image, run_isolated
from udvla_envs.simpler.backend import CAMERA
from udvla_envs.simpler.suite import SimplerWidowX, WidowXOptions
from udvla_envs.simpler.tasks import TASKS, BridgeTask

EPISODE_ID = 7

Script = Mapping[str, Actions]
"""One episode's actions, by task name."""

Moment = tuple[Image, NDArray[np.float64], bool]
"""A frame, the gripper's pose in the base frame, and the success flag."""


@dataclass
class Replay:
    frames: dict[tuple[str, int], Image] = field(default_factory=dict)
    poses: dict[tuple[str, int], NDArray[np.float64]] = field(default_factory=dict)
    """Both by task and step."""
    successes: list[bool] = field(default_factory=list)
    cpu_seconds: float = 0.0

    @property
    def rate(self) -> float:
        return len(self.successes) / self.cpu_seconds

    def differences(self, plain: "Replay") -> list[str]:
        found = [] if self.successes == plain.successes else ["success flags"]
        for key, frame in self.frames.items():
            if not np.array_equal(frame, plain.frames[key]):
                found.append(f"frame {key}")
            if not np.array_equal(self.poses[key], plain.poses[key]):
                found.append(f"gripper pose {key}")
        return found


def expert_script(suite: SimplerWidowX) -> Script:
    simulator = suite.make_simulator(cameras=())
    script = {}
    for task in suite.tasks:
        simulator.reset(Episode(task, EPISODE_ID, seed=0))
        actions = []
        for _ in range(suite.protocol.step_limits[task.group]):
            actions.append(simulator.expert_action())
            simulator.step(actions[-1].copy(), observed=False)
        script[task.name] = np.stack(actions)
    return script


def replay_fast(suite: SimplerWidowX, script: Script, chunk: int) -> Replay:
    simulator = suite.make_simulator(cameras=("main",))
    replay = Replay()
    for task in suite.tasks:
        episode = Episode(task, EPISODE_ID, seed=0)
        # Loads this task's meshes and shaders, which a run pays for once in 24 episodes.
        simulator.reset(episode)
        simulator.observe()
        start = time.process_time()
        simulator.reset(episode)
        for step, action in enumerate(script[task.name]):
            if step % chunk == 0:
                view = simulator.observe()
                replay.frames[task.name, step] = view.images["main"]
                replay.poses[task.name, step] = view.state[:7]
            replay.successes.append(simulator.step(action.copy(), observed=(step + 1) % chunk == 0))
        replay.cpu_seconds += time.process_time() - start
    return replay


def replay_plain(suite: SimplerWidowX, script: Script) -> Replay:
    load = partial(_load_ms2, suite) if suite.options.backend == "ms2" else _load_ms3
    replay = Replay()
    for name, actions in script.items():
        play = load(TASKS[name])
        start = time.process_time()
        for step, (frame, pose, success) in enumerate(play(actions)):
            replay.frames[name, step], replay.poses[name, step] = frame, pose
            if step:
                replay.successes.append(success)
        replay.cpu_seconds += time.process_time() - start
    return replay


def _load_ms3(task: BridgeTask) -> Callable[[Actions], Iterator[Moment]]:
    import gymnasium
    import mani_skill.envs  # noqa: F401 (registers the tasks)

    env = gymnasium.make(
        f"{task.env_id}-v1", obs_mode="rgb+segmentation", sim_backend="physx_cpu", render_backend="cpu"
    )
    port: Any = env.unwrapped

    def moment(observation: Any, info: Any) -> Moment:
        robot = port.agent.robot
        pose = robot.pose.sp.inv() * robot.links_map["ee_gripper_link"].pose.sp
        return (
            observation["sensor_data"][CAMERA]["rgb"][0].numpy(),
            np.r_[pose.p, pose.q],
            bool(info["success"]),
        )

    def play(actions: Actions) -> Iterator[Moment]:
        yield moment(*env.reset(seed=0, options={"episode_id": EPISODE_ID, "reconfigure": True}))
        for action in actions.copy():
            action[3:6] = Rotation.from_rotvec(action[3:6]).as_euler("XYZ")
            observation, *_, info = env.step(action)
            yield moment(observation, info)
        env.close()

    return play


def _load_ms2(suite: SimplerWidowX, task: BridgeTask) -> Callable[[Actions], Iterator[Moment]]:
    import gymnasium
    import mani_skill2_real2sim.envs  # noqa: F401 (registers the tasks)

    make = partial(
        gymnasium.make,
        f"{task.env_id}-v0",
        obs_mode="rgbd",
        prepackaged_config=True,
        scene_root=str(suite.assets.scene_root),
        model_ids=[task.source, task.target],
    )
    # While this one lives, the timed one finds the meshes and shaders loaded.
    loaded = make()

    def play(actions: Actions) -> Iterator[Moment]:
        loaded.close()
        env = make()
        original: Any = env.unwrapped

        def moment(observation: Any, success: bool) -> Moment:
            pose = original.agent.robot.pose.inv() * original.tcp.pose
            return observation["image"][CAMERA]["rgb"], np.r_[pose.p, pose.q], success

        yield moment(env.reset(options={"obj_init_options": {"episode_id": EPISODE_ID}})[0], False)
        for action in actions:
            observation, *_, info = env.step(action)
            yield moment(observation, bool(info["success"]))
        env.close()

    return play


def main() -> None:
    suite = SimplerWidowX(WidowXOptions())
    try:
        installation = suite.prepare()
    except UsageError as error:
        print(f"WidowX: not measured. {error}")
        return
    print(f"WidowX renderer: {installation.renderer}")
    script = run_isolated(expert_script, suite, timeout_s=600)
    plain = run_isolated(replay_plain, suite, script, timeout_s=600)
    for chunk, target in ((10, 3), (1, None)):
        fast = run_isolated(replay_fast, suite, script, chunk, timeout_s=600)
        if differences := fast.differences(plain):
            raise SystemExit(f"WidowX: the two loops differ in {', '.join(differences[:5])}")
        print_ratio(
            f"WidowX {suite.options.backend}, chunk {chunk}, {len(fast.frames)} equal frames",
            ours=fast.rate,
            peer=plain.rate,
            unit="steps per CPU second",
            peer_name="the plain loop",
            target=target,
        )


if __name__ == "__main__":
    # A child process cannot send back a class that lives in __main__.
    from benchmarks import widowx_loop

    widowx_loop.main()
