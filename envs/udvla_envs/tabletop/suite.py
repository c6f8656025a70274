"""The tabletop suite's protocol and episodes."""

from collections.abc import Sequence

from udvla_bench import ActionSpace, Options, Part, Protocol, Simulator, Suite, Task
from udvla_bench.toolkit import Installation
from udvla_envs.mujoco_version import mujoco_version
from udvla_envs.tabletop.chains import CHAIN_COUNT, CHAIN_LENGTH

_PROTOCOL = Protocol(
    benchmark="tabletop",
    version=1,
    chain_length=CHAIN_LENGTH,
    step_limits={"tabletop": 48},
    cameras={"main": (240, 320), "wrist": (32, 32)},
    state=("x", "y", "z", "yaw", "opening"),
    state_parts=(
        Part.position(frame="world"),
        Part.rotation("yaw", frame="world"),
        Part.gripper(closed=0, open=0.1),
    ),
    action=ActionSpace(
        convention="tabletop_delta",
        low=(-1.0,) * 7,
        high=(1.0,) * 7,
        parts=(
            Part.position(relative=True, unit=0.03, frame="world"),
            Part.rotation("euler", relative=True, unit=0.4, frame="world"),
            Part.gripper(closed=-1, open=1),
        ),
    ),
    control_hz=10,
)


class Tabletop(Suite[Options]):
    """1000 chains of five tasks with blocks, a slider, a drawer and a light. Needs no download or GL."""

    worker_memory_gb = 0.2

    @property
    def protocol(self) -> Protocol:
        return _PROTOCOL

    @property
    def tasks(self) -> Sequence[Task]:
        return [Task(name="chain", id=0, group="tabletop", episodes=CHAIN_COUNT)]

    def prepare(self) -> Installation:
        return Installation(versions={"mujoco": mujoco_version()}, renderer="rays")

    def has_expert(self, task: Task) -> bool:
        return True

    def make_simulator(self, cameras: Sequence[str], gpu: int | None = None) -> Simulator:
        from udvla_envs.tabletop.simulator import TabletopSimulator

        return TabletopSimulator({name: _PROTOCOL.cameras[name] for name in cameras})
