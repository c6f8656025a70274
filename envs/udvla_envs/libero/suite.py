"""The LIBERO suites: their protocol, their tasks and what must be installed."""

from collections.abc import Sequence
from itertools import cycle
from typing import ClassVar

from udvla_bench import ActionSpace, Part, Protocol, Simulator, Suite, Task, UsageError
from udvla_bench.toolkit import Installation
from udvla_envs.libero.assets import check_assets, check_code, check_task_files, find_assets
from udvla_envs.libero.catalog import CAMERAS, STEP_LIMITS, instruction_of, tasks_of
from udvla_envs.libero.gl import choose_backend, shared_context
from udvla_envs.libero.options import LiberoOptions
from udvla_envs.libero.packages import check_packages
from udvla_envs.libero.task_files import TaskFiles
from udvla_envs.libero.upstream import import_libero

_SETTINGS = {"env_seed", "settle_steps", "settle_gripper", "mujoco"}
_GROUPS_WITH_EXPERT = ("libero_spatial", "libero_object")
_ACTION_PARTS = (
    Part.position(relative=True, unit=0.05, frame="world"),
    Part.rotation("rotation_vector", relative=True, unit=0.5, frame="world"),
    Part.gripper(closed=1, open=-1),
)
_STATE_PARTS = (
    Part.position(frame="world"),
    Part.rotation("rotation_vector", frame="world"),
    Part.gripper(closed=0, open=0.04),
    Part.other("second finger", 1),
)


class Libero(Suite[LiberoOptions]):
    """The usual four LIBERO suites: Spatial, Object, Goal and Long."""

    options_type = LiberoOptions
    worker_memory_gb = 2.0
    groups: ClassVar[tuple[str, ...]] = ("libero_spatial", "libero_object", "libero_goal", "libero_10")
    asset_lists: ClassVar[tuple[str, ...]] = ("assets",)
    """The lists in checksums.json of what its tasks load."""

    def __init__(self, options: LiberoOptions) -> None:
        super().__init__(options)
        limits = options.step_limits or [STEP_LIMITS[group] for group in self.groups]
        if len(limits) not in (1, len(self.groups)):
            raise UsageError(f"Give step_limits one number, or one for each of: {', '.join(self.groups)}.")
        self._step_limits = dict(zip(self.groups, cycle(limits), strict=False))

    @property
    def protocol(self) -> Protocol:
        return Protocol(
            benchmark="libero",
            version=1,
            step_limits=self._step_limits,
            cameras=dict.fromkeys(CAMERAS, (self.options.image_size, self.options.image_size)),
            state=("x", "y", "z", "rx", "ry", "rz", "finger_1", "finger_2"),
            state_parts=_STATE_PARTS,
            action=ActionSpace(
                convention="libero_delta", low=(-1.0,) * 7, high=(1.0,) * 7, parts=_ACTION_PARTS
            ),
            control_hz=20,
            settings=self.options.model_dump(include=_SETTINGS),
        )

    @property
    def tasks(self) -> Sequence[Task]:
        return [task for group in self.groups for task in tasks_of(group)]

    def prepare(self) -> Installation:
        versions = check_packages(self.options.mujoco)
        self._files = self._checked_task_files()
        check_code()
        self._backend, device = choose_backend(self.options.renderer)
        self._assets = find_assets(self.options.assets, self.asset_lists)
        caveats = self._departures()
        if changes := check_assets(
            self._assets, self.asset_lists, accept_modified=self.options.modified_assets
        ):
            versions["modified_assets"] = changes
            caveats.append("modified assets")
        return Installation(versions, f"{self._backend}: {device}", tuple(caveats))

    def has_expert(self, task: Task) -> bool:
        return task.group in _GROUPS_WITH_EXPERT

    def other_names(self, task: Task) -> Sequence[str]:
        return (instruction_of(task.name),)

    def make_simulator(self, cameras: Sequence[str], gpu: int | None = None) -> Simulator:
        gl_context = shared_context(self._backend, gpu) if cameras else None
        import_libero(self._assets)
        from udvla_envs.libero.simulator import LiberoSimulator

        return LiberoSimulator(self.options, self._files, self._instruction, cameras, gl_context)

    def _checked_task_files(self) -> TaskFiles:
        for group in self.groups:
            check_task_files(group)
        return TaskFiles()

    def _instruction(self, task: Task) -> str:
        return instruction_of(task.name)

    def _departures(self) -> list[str]:
        """How the protocol differs from the one that published scores use."""
        changed = self.options.model_dump(include=_SETTINGS | {"image_size"}, exclude_defaults=True)
        departures = [f"{name}={value}" for name, value in changed.items()]
        if not self._step_limits.items() <= STEP_LIMITS.items():
            departures.append("other step limits")
        return departures


class LiberoSpatial(Libero):
    """LIBERO-Spatial: ten tasks that tell two equal bowls apart by where they stand."""

    groups = ("libero_spatial",)


class LiberoObject(Libero):
    """LIBERO-Object: ten groceries to put in a basket."""

    groups = ("libero_object",)


class LiberoGoal(Libero):
    """LIBERO-Goal: ten goals in one scene."""

    groups = ("libero_goal",)


class Libero10(Libero):
    """LIBERO-10, or Long: ten tasks of several stages."""

    groups = ("libero_10",)


class Libero90(Libero):
    """LIBERO-90: ninety short tasks in twenty scenes."""

    groups = ("libero_90",)
