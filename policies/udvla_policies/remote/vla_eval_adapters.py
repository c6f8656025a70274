"""What vla-eval 0.8's benchmarks show a server, and what they make of its actions."""

from collections.abc import Mapping
from functools import cache
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, JsonValue

from udvla_bench import Observation, Protocol, Task, UsageError, load_suite, parse_options
from udvla_policies.remote.images import fit_image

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


class Adapter:
    """For one episode. This base serves benchmarks that vla-eval lacks, in their native conventions."""

    default_keys: ClassVar[dict[str, str]] = {"main": "main", "wrist": "wrist"}
    image_size: ClassVar[tuple[int, int] | None] = None

    def __init__(self, protocol: Protocol, params: Params) -> None:
        self.protocol = protocol
        self.params = params
        self.camera_keys = {"main": params.main_key or self.default_keys["main"]}
        if params.send_wrist_image and "wrist" in protocol.cameras:
            self.camera_keys["wrist"] = params.wrist_key or self.default_keys["wrist"]

    def task(self, observation: Observation) -> dict[str, Any]:
        return {"name": observation.task, "episode_idx": observation.episode}

    def begin_subtask(self, observation: Observation) -> None: ...

    def observation(self, observation: Observation) -> dict[str, Any]:
        # Servers take the images in order, main first.
        images = {
            key: fit_image(observation.images[camera], self.image_size)
            for camera, key in self.camera_keys.items()
        }
        state = {"states": self.state(observation.state)} if self.params.send_state else {}
        return {"images": images, "task_description": observation.instruction, **state}

    def state(self, state: Floats) -> NDArray[np.floating]:
        return state.astype(np.float32)

    def actions(self, actions: Floats) -> Floats:
        return actions


class _Libero(Adapter):
    default_keys: ClassVar = {"main": "agentview", "wrist": "wrist"}
    image_size = (256, 256)

    def task(self, observation: Observation) -> dict[str, Any]:
        task = _libero_tasks()[observation.task]
        named = {"name": observation.instruction, "suite": task.group, "task_id": task.id}
        return {**super().task(observation), **named}

    def state(self, state: Floats) -> Floats:
        angle = np.linalg.norm(state[3:6])
        if self.params.quat_no_antipodal or angle <= np.pi:
            return state
        # The same rotation, the short way round.
        return np.concatenate([state[:3], state[3:6] * (1 - 2 * np.pi / angle), state[6:]])

    def actions(self, actions: Floats) -> Floats:
        return _with_gripper(actions, actions[:, -1] >= 0)


class _Calvin(Adapter):
    """Both of vla-eval's modes drive CALVIN by absolute targets."""

    default_keys: ClassVar = {"main": "rgb_static", "wrist": "rgb_gripper"}
    image_size = (200, 200)

    def task(self, observation: Observation) -> dict[str, Any]:
        return {"name": f"seq_{observation.episode:04d}", "seq_idx": observation.episode, "episode_idx": 0}

    def begin_subtask(self, observation: Observation) -> None:
        self.target = observation.state[:6].astype(np.float32).astype(np.float64)

    def state(self, state: Floats) -> NDArray[np.float32]:
        return np.append(state[:7], state[14]).astype(np.float32)

    def actions(self, actions: Floats) -> Floats:
        if actions.shape[1] < 7:
            raise ValueError(f"The server's actions have {actions.shape[1]} values, and CALVIN takes 7")
        actions = actions[:, :7].copy()
        if self.params.absolute_action:
            from scipy.spatial.transform import Rotation

            actions[:, 3:6] = Rotation.from_rotvec(actions[:, 3:6]).as_euler("xyz")
            return _with_gripper(actions, actions[:, 6] <= 0)
        # Deltas are in metres and radians, unlike CALVIN's own relative actions.
        for action in actions:
            self.target += action[:6]
            self.target[3:] = (self.target[3:] + np.pi) % (2 * np.pi) - np.pi
            action[:6] = self.target
        return _with_gripper(actions, actions[:, 6] > 0)


class _WidowX(Adapter):
    default_keys: ClassVar = {"main": "primary"}
    task_names: ClassVar = {
        "spoon": "widowx_spoon_on_towel",
        "carrot": "widowx_carrot_on_plate",
        "stack": "widowx_stack_cube",
        "eggplant": "widowx_put_eggplant_in_basket",
    }

    def task(self, observation: Observation) -> dict[str, Any]:
        name = self.task_names[observation.task]
        return {**super().task(observation), "name": name, "task_name": name}

    def observation(self, observation: Observation) -> dict[str, Any]:
        return {**super().observation(observation), "task_name": self.task_names[observation.task]}

    def actions(self, actions: Floats) -> Floats:
        return _with_gripper(actions, actions[:, -1] > 0.5)


def adapter_for(protocol: Protocol, params: Params) -> type[Adapter]:
    if protocol.benchmark == "calvin":
        if protocol.action.convention != "calvin_absolute":
            raise UsageError("vla-eval's servers drive CALVIN by absolute targets. Add -S actions=absolute.")
        return _Calvin
    if params.absolute_action and protocol.action.relative:
        raise UsageError(
            f"The server gives absolute actions, and {protocol.benchmark} here takes only relative ones. "
            "Serve a model that gives deltas."
        )
    return {"libero": _Libero, "simpler_widowx": _WidowX}.get(protocol.benchmark, Adapter)


def _with_gripper(actions: Floats, is_positive: NDArray[np.bool_]) -> Floats:
    return np.column_stack([actions[:, :-1], np.where(is_positive, 1.0, -1.0)])


@cache
def _libero_tasks() -> dict[str, Task]:
    return {task.name: task for suite in ("libero_90", "libero") for task in load_suite(suite).tasks}
