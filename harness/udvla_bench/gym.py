"""Every suite as a `gymnasium.Env`: `gymnasium.make("udvla_bench.gym:NAME")`."""

import string
import weakref
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from udvla_bench.core.acting import check_actions
from udvla_bench.core.entry_points import installed
from udvla_bench.core.errors import unknown_name
from udvla_bench.core.machine import core_count
from udvla_bench.core.plugins import load_suite
from udvla_bench.core.process import ChildProcess, ProcessError
from udvla_bench.core.rollout import Rollout, make_episode
from udvla_bench.core.selection import Selection, select_tasks
from udvla_bench.core.suite import Actions, Episode, Image, Suite, Task
from udvla_bench.running.cluster import worker_environment

_TIMEOUT_S = 600
_MAX_INSTRUCTION = 512

Step = tuple[dict[str, Any], float, bool, bool, dict[str, Any]]


class SuiteEnv(gymnasium.Env):
    """One suite under the harness's own episode rules. The simulator lives in a child process.

    `reset(options={"task": ..., "episode": ...})` chooses an evaluation episode; what is left out is
    drawn from the seed. The reward is 1 for each subtask done. An episode terminates when all are done,
    and is truncated when one runs out of steps. Further keyword arguments are the suite's options.
    """

    metadata: dict[str, Any] = {"render_modes": ["rgb_array"]}

    def __init__(
        self,
        suite: str,
        cameras: Sequence[str] | None = None,
        render_mode: str | None = None,
        **options: Any,
    ) -> None:
        self._suite = load_suite(suite, options)
        protocol = self._suite.protocol
        self._cameras = list(protocol.cameras if cameras is None else cameras)
        for camera in self._cameras:
            if camera not in protocol.cameras:
                raise unknown_name("camera", camera, protocol.cameras)
        self._rendered_camera = next(iter(protocol.cameras)) if render_mode else None
        self._suite.prepare()
        self._child: ChildProcess | None = None
        self._frame: Image | None = None
        self._running = False
        self.render_mode = render_mode
        self.metadata = {**self.metadata, "render_fps": protocol.control_hz}
        low, high = np.array([protocol.action.low, protocol.action.high], np.float32)
        self.action_space = spaces.Box(low, high)
        self.observation_space = spaces.Dict(
            {
                **{
                    name: spaces.Box(0, 255, (*protocol.cameras[name], 3), np.uint8) for name in self._cameras
                },
                "state": spaces.Box(-np.inf, np.inf, (len(protocol.state),), np.float64),
                "instruction": spaces.Text(_MAX_INSTRUCTION, charset=string.printable),
            }
        )

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        super().reset(seed=seed)
        episode = self._choose_episode(options or {})
        if self._child is None:
            self._child = ChildProcess(worker_environment(core_count()))
            self._finalizer = weakref.finalize(self, self._child.close)
            drawn = [
                name
                for name in self._suite.protocol.cameras
                if name in (*self._cameras, self._rendered_camera)
            ]
            self._ask(self._child.build, partial(_Stepper, self._suite, drawn))
        observation, _, _, _, info = self._advance(_Stepper.reset, episode)
        return observation, info

    def step(self, action: Any) -> Step:
        if not self._running:
            raise gymnasium.error.ResetNeeded("No episode is under way. Call reset().")
        (checked,) = check_actions([action], self._suite.protocol.action.size)
        return self._advance(_Stepper.step, checked)

    def render(self) -> Any:
        return self._frame

    def close(self) -> None:
        if self._child:
            self._finalizer()
        self._child, self._running = None, False

    def _choose_episode(self, options: dict[str, Any]) -> Episode:
        for name in options:
            if name not in ("task", "episode"):
                raise unknown_name("reset option", name, ("task", "episode"))
        tasks = select_tasks(self._suite.tasks, [str(options["task"])] if "task" in options else None)
        task: Task = tasks[self.np_random.integers(len(tasks))]
        wanted = int(options.get("episode", self.np_random.integers(task.episodes)))
        (episode_id,) = Selection(episode_ids=(wanted,)).ids_of(task)
        return make_episode(task, episode_id)

    def _advance(self, method: Callable[..., Step], argument: object) -> Step:
        assert self._child
        observation, reward, terminated, truncated, info = self._ask(self._child.call, method, argument)
        self._running = not (terminated or truncated)
        self._frame = observation.get(self._rendered_camera)
        if self._rendered_camera not in self._cameras:
            observation.pop(self._rendered_camera, None)
        return observation, reward, terminated, truncated, info

    def _ask(self, function: Any, *args: object) -> Any:
        try:
            return function(*args, timeout_s=_TIMEOUT_S)
        except (ProcessError, KeyboardInterrupt):
            self.close()  # Its next reply would answer this request. The next reset starts a new one.
            raise


class _Stepper:
    def __init__(self, suite: Suite, cameras: Sequence[str]) -> None:
        self._protocol = suite.protocol
        self._simulator = suite.make_simulator(cameras)

    def reset(self, episode: Episode) -> Step:
        self._episode = episode
        self._rollout = Rollout(self._simulator, self._protocol, episode)
        return self._report(0)

    def step(self, action: Actions) -> Step:
        before = self._rollout.score
        self._rollout.step(action, observed=True)
        return self._report(self._rollout.score - before)

    def _report(self, reward: int) -> Step:
        rollout, view = self._rollout, self._rollout.observe()
        observation = {**view.images, "state": view.state, "instruction": rollout.instruction}
        info = {"task": self._episode.task.name, "episode": self._episode.id, "score": rollout.score}
        solved = rollout.score == self._protocol.chain_length
        metrics = rollout.metrics() if rollout.finished else {}
        return observation, float(reward), solved, rollout.finished and not solved, {**info, **metrics}


for _name in installed("suite"):
    gymnasium.register(_name, entry_point=f"{__name__}:SuiteEnv", kwargs={"suite": _name})
