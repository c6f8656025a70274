"""The environment protocol: what a suite states, and what its simulator does."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import JsonValue, model_validator

from udvla_bench.core.conventions import Part, size_of
from udvla_bench.core.options import Frozen, Options, OptionsT

Image = NDArray[np.uint8]
"""RGB, (height, width, 3), oriented as policies for that benchmark are trained on it."""

Actions = NDArray[np.float32]
"""One action, (dim,), or a chunk of them, (T, dim), in the suite's native units."""


class ActionSpace(Frozen):
    """What an action means."""

    convention: str
    """A name for this meaning, which records and checkpoints go by, as in "reach_delta"."""
    low: tuple[float, ...]
    high: tuple[float, ...]
    """The usual range. The harness never clips to it."""
    relative: bool = True
    """Whether an action moves the arm by an amount, and not to a target."""
    parts: tuple[Part, ...] = ()
    """The meaning of each value, with which policies of other conventions can be converted."""

    @model_validator(mode="after")
    def _sizes_agree(self) -> "ActionSpace":
        if len(self.high) != self.size or (self.parts and size_of(self.parts) != self.size):
            raise ValueError("low, high and parts must describe the same number of values")
        return self

    @property
    def size(self) -> int:
        return len(self.low)

    @property
    def assumed_parts(self) -> tuple[Part, ...]:
        """`parts` or, where the suite gives none, motion followed by a gripper that +1 opens."""
        if self.parts:
            return self.parts
        gripper = Part.gripper(closed=-1, open=1)
        return (
            (Part.other("motion", self.size - 1, relative=self.relative), gripper)
            if self.size > 1
            else (gripper,)
        )


class Protocol(Frozen):
    """Everything about a suite that decides a score. Runs compare only under equal protocols."""

    benchmark: str
    """The name that the suites of one benchmark share. Policies and tables go by it."""
    version: int
    chain_length: int = 1
    success_rule: Literal["first_success", "last_step"] = "first_success"
    step_limits: dict[str, int]
    """Steps allowed for one subtask, by `Task.group`."""
    cameras: dict[str, tuple[int, int]]
    """(height, width) by name: "main" first, then "wrist" where there is one."""
    state: tuple[str, ...]
    """A name for each value of the robot's state vector."""
    state_parts: tuple[Part, ...] = ()
    """The meaning of those values, with which they can be converted for a policy."""
    action: ActionSpace
    control_hz: float
    settings: dict[str, JsonValue] = {}
    """Whatever else changes a score: chain list, backend, renderer family, environment seed."""

    @model_validator(mode="after")
    def _sizes_agree(self) -> "Protocol":
        if self.state_parts and size_of(self.state_parts) != len(self.state):
            raise ValueError("state and state_parts must describe the same number of values")
        return self

    def rules(self) -> dict[str, Any]:
        """The fields that protocols are compared by. Parts only describe what other fields name."""
        return self.model_dump(mode="json", exclude={"state_parts": True, "action": {"parts"}})


class Task(Frozen):
    """A set of episodes that share a success rate. A chain suite has one, named "chain"."""

    name: str
    """Unique in its suite."""
    id: int
    """The benchmark's own number, unique in its group."""
    group: str
    """Tasks that share a step limit and a table column."""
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

    @property
    def draws_in_software(self) -> bool:
        """Whether a graphics driver that runs on the CPU stands in for a GPU's."""
        return any(
            name in self.renderer.lower() for name in ("llvmpipe", "softpipe", "lavapipe", "swiftshader")
        )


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

    def diverged(self) -> bool | None:
        """Whether the physics has broken down in this episode, found without drawing.

        With None, the harness observes the last step of a failed episode to check its state.
        """
        return None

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

    def other_names(self, task: Task) -> Sequence[str]:
        """What other harnesses call the task, for `import`."""
        return ()

    @abstractmethod
    def make_simulator(self, cameras: Sequence[str], gpu: int | None = None) -> Simulator:
        """Build a simulator that draws only `cameras`, on the visible CUDA device `gpu` if it can."""
