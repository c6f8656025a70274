"""The environment protocol: what a suite states, and what its simulator does."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, Generic, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, JsonValue

from udvla_bench.options import Options, OptionsT

Image = NDArray[np.uint8]
"""RGB, (height, width, 3), oriented as policies for that benchmark are trained on it."""

Actions = NDArray[np.float32]
"""One action, (dim,), or a chunk of them, (T, dim), in the suite's native units."""


class Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class ActionSpace(Frozen):
    """What an action means. Its last value is the gripper."""

    convention: str
    """Names the frame, units, rotation format and gripper sign, as in "calvin_relative"."""
    low: tuple[float, ...]
    high: tuple[float, ...]
    """The usual range. The harness never clips to it."""
    relative: bool = True
    """Whether zeros in all but the gripper hold the arm still."""


class Protocol(Frozen):
    """Everything about a suite that decides a score. Runs compare only under equal protocols."""

    benchmark: str
    """The family that policies and tables go by: "calvin", "libero", "simpler_widowx", "tabletop"."""
    version: int
    chain_length: int = 1
    success_rule: Literal["first_success", "last_step"] = "first_success"
    step_limits: dict[str, int]
    """Steps allowed for one subtask, by `Task.group`."""
    cameras: dict[str, tuple[int, int]]
    """(height, width) by name: "main" first, then "wrist" where there is one."""
    state: tuple[str, ...]
    """A name for each value of the robot's state vector."""
    action: ActionSpace
    control_hz: float
    settings: dict[str, JsonValue] = {}
    """Whatever else changes a score: chain list, backend, renderer family, environment seed."""


class Task(Frozen):
    """A set of episodes that share a success rate. A chain suite has one, named "chain"."""

    name: str
    """Unique in its suite."""
    id: int
    """The benchmark's own number, unique in its group."""
    group: str
    """Tasks that share a step limit and a table column: "libero_goal", "spoon", "calvin"."""
    episodes: int
    """Episode ids run from 0 to this, exclusive."""


@dataclass(frozen=True)
class Episode:
    task: Task
    id: int
    seed: int
    """The environment seed, a function of the task, id and `training` alone."""
    training: bool = False
    """Asks for a start outside the evaluated ones, drawn from `seed`. The id then has no upper bound."""


@dataclass(frozen=True)
class Subtask:
    name: str
    instruction: str


@dataclass(frozen=True)
class View:
    """What the robot senses at one moment. The arrays are the receiver's to keep."""

    images: Mapping[str, Image]
    state: NDArray[np.float64]


@dataclass(frozen=True)
class Installation:
    """The copy of a simulator that this machine has."""

    versions: Mapping[str, str] = field(default_factory=dict)
    """Commits and versions that can change a score. A run does not resume across a change."""
    renderer: str = "none"
    caveats: tuple[str, ...] = ()
    """A few words for each reason why scores are not comparable with published ones."""


class Simulator(ABC):
    """One live simulator, alone in its process.

    An episode is `reset`, then for each subtask `begin_subtask` and its steps. Nothing that ran
    before may affect it, and neither may which steps are observed.
    """

    @abstractmethod
    def reset(self, episode: Episode) -> None: ...

    @abstractmethod
    def begin_subtask(self, index: int) -> Subtask:
        """Start judging subtask `index` from the present state."""

    @abstractmethod
    def step(self, action: Actions, observed: bool) -> bool:
        """Apply one finite action, and return whether the subtask's goal holds now.

        `observed` says beforehand whether `observe` may follow. The action is the simulator's to alter.
        """

    @abstractmethod
    def observe(self) -> View:
        """The requested cameras and the state. Called only after `begin_subtask` or an observed step."""

    def expert_action(self) -> Actions:
        """The scripted expert's next action, from privileged state. Called once before each step.

        Another action may be applied in its place, as when demonstrations are noised.
        """
        raise NotImplementedError

    def metrics(self) -> Mapping[str, float]:
        """Extra figures of the episode that has just ended, such as "grasp"."""
        return {}


class Suite(ABC, Generic[OptionsT]):
    """A benchmark under one set of options. The first line of its docstring is its help.

    It is built and prepared in the main process, then pickled to each worker. Only
    `make_simulator` may import the simulator.
    """

    options_type: ClassVar[type[Options]] = Options
    worker_memory_gb: ClassVar[float] = 0.5
    """What one worker needs. It bounds the default worker count, and a worker far above it is replaced."""

    def __init__(self, options: OptionsT) -> None:
        self.options = options

    @property
    @abstractmethod
    def protocol(self) -> Protocol:
        """Available without the simulator installed, and before `prepare`."""

    @property
    @abstractmethod
    def tasks(self) -> Sequence[Task]: ...

    def prepare(self) -> Installation:
        """Check packages, assets and renderer, raising `UsageError` with the remedy.

        Called once on each machine before any simulator is made. What it stores on `self` reaches
        that machine's workers.
        """
        return Installation()

    def has_expert(self, task: Task) -> bool:
        return False

    @abstractmethod
    def make_simulator(self, cameras: Sequence[str], gpu: int | None = None) -> Simulator:
        """Build a simulator that draws only `cameras`, on the visible CUDA device `gpu` if it can."""
