"""The `calvin` suite: its options, protocol and prerequisites."""

import importlib.metadata
from collections.abc import Sequence
from math import pi

from udvla_bench import ActionSpace, Part, Protocol, Simulator, Suite, Task
from udvla_bench.toolkit import Installation, require_extra
from udvla_envs.calvin.chains import load_chains
from udvla_envs.calvin.checkout import KNOWN_COMMITS, find_checkout, identify_commit
from udvla_envs.calvin.generator import CHAIN_LENGTH
from udvla_envs.calvin.options import STANDARD_STEP_LIMIT, CalvinOptions
from udvla_envs.calvin.rendering import choose_device, probe_egl

_STATE = ("x", "y", "z", "roll", "pitch", "yaw", "finger_gap", *(f"joint_{n}" for n in range(7)), "gripper")
_POSE = (Part.position(frame="world"), Part.rotation("euler", frame="world"))
_GRIPPER = Part.gripper(closed=-1, open=1)
_STATE_PARTS = (
    *_POSE,
    Part.gripper(closed=0, open=0.08),
    Part.other("joints", 7),
    Part.other("gripper command", 1),
)
_ACTION_SPACES = {
    "relative": ActionSpace(
        convention="calvin_relative",
        low=(-1.0,) * 7,
        high=(1.0,) * 7,
        parts=(
            Part.position(relative=True, unit=0.02, frame="world"),
            # These are added to the target's Euler angles, which is no rotation about the world's axes.
            Part.rotation("euler", relative=True, unit=0.05, frame="euler angles"),
            _GRIPPER,
        ),
    ),
    "absolute": ActionSpace(
        convention="calvin_absolute",
        low=(-0.45, -0.55, 0.3, -pi, -pi, -pi, -1.0),
        high=(0.45, 0.2, 0.75, pi, pi, pi, 1.0),
        relative=False,
        parts=(*_POSE, _GRIPPER),
    ),
}


class Calvin(Suite[CalvinOptions]):
    """CALVIN's chains of five language tasks in scene D, on your checkout of calvin_env."""

    options_type = CalvinOptions
    worker_memory_gb = 0.9

    @property
    def protocol(self) -> Protocol:
        return Protocol(
            benchmark="calvin",
            version=1,
            chain_length=CHAIN_LENGTH,
            step_limits={"calvin": self.options.step_limit},
            cameras={"main": (200, 200), "wrist": (84, 84)},
            state=_STATE,
            state_parts=_STATE_PARTS,
            action=_ACTION_SPACES[self.options.actions],
            control_hz=30,
            settings={"chains": self.options.chains, "renderer": self.options.renderer},
        )

    @property
    def tasks(self) -> Sequence[Task]:
        return [Task(name="chain", id=0, group="calvin", episodes=len(load_chains(self.options.chains)))]

    def has_expert(self, task: Task) -> bool:
        return True

    def prepare(self) -> Installation:
        require_extra("calvin", "pybullet", "hydra")
        self._root = find_checkout()
        commit = identify_commit(self._root)
        self._egl_devices: dict[int, int] = {}
        renderer = "TinyRenderer"
        if self.options.renderer == "egl":
            self._egl_devices, driver = probe_egl()
            renderer = f"EGL, {driver}"
        caveats = {
            "TinyRenderer images": self.options.renderer == "tiny",
            "modified calvin_env": commit not in KNOWN_COMMITS.values(),
            f"{self.options.step_limit} steps a subtask": self.options.step_limit != STANDARD_STEP_LIMIT,
        }
        return Installation(
            versions={"calvin_env": commit, "pybullet": importlib.metadata.version("pybullet")},
            renderer=renderer,
            caveats=tuple(caveat for caveat, applies in caveats.items() if applies),
        )

    def make_simulator(self, cameras: Sequence[str], gpu: int | None = None) -> Simulator:
        from udvla_envs.calvin.simulator import CalvinSimulator

        choose_device(self._egl_devices, gpu)
        return CalvinSimulator(self._root, self.options, cameras)
