"""What vla-eval 0.8's benchmarks show a server, and what they make of its actions."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, JsonValue

from udvla_bench import Observation, Part, Protocol, Task, UsageError, load_suite
from udvla_bench.toolkit import convert, fit_image, parse_options, with_columns

Floats = NDArray[np.float64]

# Parameters that change what actions or observations mean, with the one value that we can honour.
_FIXED_PARAMS = {"control_mode": None, "gripper_mode": "binary", "send_video_history": False}


class Params(BaseModel):
    """The benchmark parameters that we honour. Seeds, limits and success rules stay the suite's."""

    send_wrist_image: bool = False
    send_state: bool = False
    absolute_action: bool = False
    quat_no_antipodal: bool = False
    main_key: str | None = None
    wrist_key: str | None = None

    @classmethod
    def merge(cls, requested: Mapping[str, Any], options: BaseModel) -> tuple["Params", JsonValue]:
        """The server's requests under the user's options, and the names of those that are not applied."""
        for name, honoured in _FIXED_PARAMS.items():
            if requested.get(name, honoured) != honoured:
                raise UsageError(
                    f"The server asks for {name}={requested[name]}, which no suite here offers. "
                    "Its actions would be misread: evaluate it with vla-eval itself."
                )
        given = {**requested, **options.model_dump(include=set(cls.model_fields), exclude_none=True)}
        known = {name: value for name, value in given.items() if name in cls.model_fields}
        ignored: list[JsonValue] = [*sorted(map(str, given.keys() - known.keys() - _FIXED_PARAMS.keys()))]
        return parse_options(cls, known, "the server"), ignored


def _plain_task(observation: Observation) -> dict[str, Any]:
    return {"name": observation.task, "episode_idx": observation.episode}


def _libero_task(observation: Observation) -> dict[str, Any]:
    task = _libero_tasks()[observation.task]
    return {
        **_plain_task(observation),
        "name": observation.instruction,
        "suite": task.group,
        "task_id": task.id,
    }


def _calvin_task(observation: Observation) -> dict[str, Any]:
    return {"name": f"seq_{observation.episode:04d}", "seq_idx": observation.episode, "episode_idx": 0}


def _widowx_task(observation: Observation) -> dict[str, Any]:
    name = _widowx_names()[observation.task]
    return {**_plain_task(observation), "name": name, "task_name": name}


@dataclass(frozen=True)
class Dialect:
    """How vla-eval speaks of one benchmark.

    The defaults serve those that it lacks, in their native conventions.
    """

    camera_keys: Mapping[str, str] = field(default_factory=lambda: {"main": "main", "wrist": "wrist"})
    image_size: tuple[int, int] | None = None
    task: Callable[[Observation], dict[str, Any]] = _plain_task
    state_parts: tuple[str, ...] | None = None
    """The names of those that are sent. None is all."""
    state_dtype: type[np.floating] = np.float32
    changed_parts: tuple[Part, ...] = ()
    """The parts of the server's actions that differ from the suite's."""
    absolute_parts: tuple[Part, ...] | None = None
    """The same under `absolute_action`.

    Where set, the suite takes targets, which other servers' deltas move.
    """


_DIALECTS = {
    "libero": Dialect(
        {"main": "agentview", "wrist": "wrist"},
        (256, 256),
        _libero_task,
        state_dtype=np.float64,
        changed_parts=(Part.gripper(closed=1, open=-1, threshold=math.nextafter(0, -1)),),
    ),
    "calvin": Dialect(
        {"main": "rgb_static", "wrist": "rgb_gripper"},
        (200, 200),
        _calvin_task,
        state_parts=("position", "rotation", "gripper", "gripper command"),
        changed_parts=(Part.gripper(closed=-1, open=1, threshold=0),),
        absolute_parts=(Part.rotation("rotation_vector"), Part.gripper(closed=1, open=-1, threshold=0)),
    ),
    "simpler_widowx": Dialect(
        {"main": "primary"}, task=_widowx_task, changed_parts=(Part.gripper(closed=0, open=1, threshold=0.5),)
    ),
}


class Adapter:
    """For one episode."""

    def __init__(self, protocol: Protocol, params: Params) -> None:
        self._protocol, self._params = protocol, params
        self._dialect = dialect = _DIALECTS.get(protocol.benchmark, Dialect())
        if dialect.absolute_parts and protocol.action.relative:
            raise UsageError(
                "vla-eval's servers drive this benchmark by absolute targets. Add -S actions=absolute."
            )
        if params.absolute_action and protocol.action.relative:
            raise UsageError(
                f"The server gives absolute actions, and {protocol.benchmark} here takes only relative ones. "
                "Serve a model that gives deltas."
            )
        self.camera_keys = {"main": params.main_key or dialect.camera_keys["main"]}
        if params.send_wrist_image and "wrist" in protocol.cameras:
            self.camera_keys["wrist"] = params.wrist_key or dialect.camera_keys["wrist"]
        changed = (params.absolute_action and dialect.absolute_parts) or dialect.changed_parts
        by_name = {part.name: part for part in changed}
        self._action_parts = [by_name.get(part.name, part) for part in protocol.action.assumed_parts]
        self._sums_deltas = bool(dialect.absolute_parts) and not params.absolute_action
        self._pose = [
            (part, columns) for part, columns in with_columns(protocol.action.parts) if part.name != "gripper"
        ]

    def task(self, observation: Observation) -> dict[str, Any]:
        return self._dialect.task(observation)

    def begin_subtask(self, observation: Observation) -> None:
        if self._sums_deltas:
            sensed = observation.state.astype(np.float32)
            self._targets = [convert(sensed, self._protocol.state_parts, [part]) for part, _ in self._pose]

    def observation(self, observation: Observation) -> dict[str, Any]:
        # Servers take the images in order, main first.
        size = self._dialect.image_size
        images = {
            key: fit_image(observation.images[camera], size) for camera, key in self.camera_keys.items()
        }
        state = {"states": self._state(observation.state)} if self._params.send_state else {}
        named = {key: value for key, value in self.task(observation).items() if key == "task_name"}
        return {"images": images, "task_description": observation.instruction, **state, **named}

    def actions(self, actions: Floats) -> Floats:
        space = self._protocol.action
        if self._dialect.absolute_parts:  # Such servers may pad their actions.
            actions = actions[:, : space.size].copy()
        if actions.shape[1] != space.size:
            raise ValueError(
                f"The server's actions have {actions.shape[1]} values, and the suite takes {space.size}"
            )
        for action in actions if self._sums_deltas else ():
            for (part, columns), target in zip(self._pose, self._targets, strict=True):
                target += action[columns]
                if part.format:
                    target[:] = (target + np.pi) % (2 * np.pi) - np.pi
                action[columns] = target
        return convert(actions, self._action_parts, space.assumed_parts)

    def _state(self, state: Floats) -> NDArray[np.floating]:
        state, parts = state.copy(), self._protocol.state_parts
        for part, columns in with_columns(parts):
            angle = np.linalg.norm(state[columns])
            if part.format == "rotation_vector" and angle > np.pi and not self._params.quat_no_antipodal:
                state[columns] *= 1 - 2 * np.pi / angle  # the same rotation, the short way round
        if sent := self._dialect.state_parts:
            state = convert(state, parts, [part for part in parts if part.name in sent])
        return state.astype(self._dialect.state_dtype)


@cache
def _libero_tasks() -> dict[str, Task]:
    return {task.name: task for suite in ("libero_90", "libero") for task in load_suite(suite).tasks}


@cache
def _widowx_names() -> dict[str, str]:
    suite = load_suite("simpler_widowx")
    return {task.name: suite.other_names(task)[0] for task in suite.tasks}
