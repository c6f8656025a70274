"""The WidowX suite: its options, protocol and prerequisites."""

from collections.abc import Sequence
from typing import Literal

from pydantic import Field, JsonValue

from udvla_bench import ActionSpace, Options, Part, Protocol, Simulator, Suite, Task
from udvla_bench.toolkit import Installation, fingerprint_files
from udvla_envs.simpler import packages, vulkan
from udvla_envs.simpler.assets import find_ms2_assets, find_ms3_assets
from udvla_envs.simpler.backend import Backend
from udvla_envs.simpler.tasks import EPISODES, TASKS

BackendName = Literal["ms2", "ms3"]

_USUAL_ACTION = (0.03, 0.03, 0.03, 0.3, 0.3, 0.3, 1.0)
_ACTION_PARTS = (
    Part.position(relative=True, frame="base"),
    Part.rotation("rotation_vector", relative=True, frame="base"),
    Part.gripper(closed=-1, open=1),
)
_STATE_PARTS = (
    Part.position(frame="base"),
    Part.rotation("quaternion_wxyz", frame="base"),
    Part.gripper(closed=0, open=1),
)
_SIMPLER_NAMES = {
    "spoon": "widowx_spoon_on_towel",
    "carrot": "widowx_carrot_on_plate",
    "stack": "widowx_stack_cube",
    "eggplant": "widowx_put_eggplant_in_basket",
}


def _default_backend() -> BackendName:
    return "ms2" if packages.ms2_folder() else "ms3"


class WidowXOptions(Options):
    backend: BackendName = Field(default_factory=_default_backend)
    """ms2 is the original, which papers report on, and the default where installed. ms3 is the port."""
    step_limit: int | None = Field(default=None, ge=1, le=100_000)
    """Steps in every task's episodes, in place of 60 (eggplant: 120)."""
    eggplant_layouts: Literal["own", "ms2"] = "own"
    """The port has eggplant layouts of its own. With ms2, it uses the original's places and yaws."""


class SimplerWidowX(Suite[WidowXOptions]):
    """SimplerEnv's four WidowX (Bridge) tasks, 24 episodes each, judged at the last step."""

    options_type = WidowXOptions
    worker_memory_gb = 1.5

    @property
    def protocol(self) -> Protocol:
        settings: dict[str, JsonValue] = {"backend": self.options.backend}
        if self._moves_eggplant:
            settings["eggplant_layouts"] = "ms2"
        return Protocol(
            benchmark="simpler_widowx",
            version=1,
            success_rule="last_step",
            step_limits={name: self.options.step_limit or task.step_limit for name, task in TASKS.items()},
            cameras={"main": (480, 640)},
            state=("x", "y", "z", "qw", "qx", "qy", "qz", "openness"),
            state_parts=_STATE_PARTS,
            action=ActionSpace(
                convention="widowx_delta",
                low=tuple(-bound for bound in _USUAL_ACTION),
                high=_USUAL_ACTION,
                parts=_ACTION_PARTS,
            ),
            control_hz=5,
            settings=settings,
        )

    @property
    def _moves_eggplant(self) -> bool:
        return self.options.backend == "ms3" and self.options.eggplant_layouts == "ms2"

    @property
    def tasks(self) -> Sequence[Task]:
        return [Task(name=name, id=id, group=name, episodes=EPISODES) for id, name in enumerate(TASKS)]

    def has_expert(self, task: Task) -> bool:
        return True

    def other_names(self, task: Task) -> Sequence[str]:
        rules = TASKS[task.name]
        return (
            _SIMPLER_NAMES[task.name],
            rules.instruction,
            *(rules.env_id + end for end in ("", "-v0", "-v1")),
        )

    def prepare(self) -> Installation:
        if self.options.backend == "ms2":
            folder = packages.require_ms2()
            versions = packages.ms2_versions(folder)
            self.assets = find_ms2_assets(folder)
            self._device = vulkan.find_device(vulkan.probe_ms2, self.assets.stages)
        else:
            versions = packages.require_ms3()
            self.assets = find_ms3_assets()
            self._device = vulkan.find_device(vulkan.probe_ms3)
        caveats = {
            "ManiSkill3 port": self.options.backend == "ms3",
            "stand-in assets": self.assets.stand_ins,
            "software Vulkan": Installation(renderer=self._device.name).draws_in_software,
            "changed step limit": self.options.step_limit is not None,
        }
        return Installation(
            versions={**versions, "assets": fingerprint_files(self.assets.files)},
            renderer=f"Vulkan: {self._device.name}",
            caveats=tuple(caveat for caveat, applies in caveats.items() if applies),
        )

    def make_simulator(self, cameras: Sequence[str], gpu: int | None = None) -> Simulator:
        from udvla_envs.simpler.simulator import WidowXSimulator

        device = f"cuda:{gpu}" if gpu is not None and self._device.cuda else None
        return WidowXSimulator(
            self._make_backend(device), draws="main" in cameras, moves_eggplant=self._moves_eggplant
        )

    def _make_backend(self, device: str | None) -> Backend:
        if self.options.backend == "ms2":
            from udvla_envs.simpler.ms2 import Ms2Backend

            return Ms2Backend(device, self.assets.scene_root)
        from udvla_envs.simpler.ms3 import Ms3Backend

        return Ms3Backend(device)
