"""The tabletop suite's protocol and episodes."""

from collections.abc import Sequence
from importlib.metadata import version

from udvla_bench import ActionSpace, Installation, Options, Protocol, Simulator, Suite, Task
from udvla_envs.tabletop.chains import CHAIN_COUNT, CHAIN_LENGTH

_PROTOCOL = Protocol(
    benchmark="tabletop",
    version=1,
    chain_length=CHAIN_LENGTH,
    step_limits={"tabletop": 48},
    cameras={"main": (240, 320), "wrist": (32, 32)},
    state=("x", "y", "z", "yaw", "opening"),
    action=ActionSpace(convention="tabletop_delta", low=(-1.0,) * 7, high=(1.0,) * 7),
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
        return Installation(versions={"mujoco": version("mujoco")}, renderer="rays")

    def has_expert(self, task: Task) -> bool:
        return True

    def make_simulator(self, cameras: Sequence[str], gpu: int | None = None) -> Simulator:
        from udvla_envs.tabletop.simulator import TabletopSimulator

        return TabletopSimulator({name: _PROTOCOL.cameras[name] for name in cameras})
