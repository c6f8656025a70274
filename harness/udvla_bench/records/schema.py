"""The stored format of a run folder: `run.json` and the lines of `episodes.jsonl`."""

from datetime import datetime
from typing import Literal

from pydantic import Field, JsonValue, NonNegativeInt, PositiveInt

from udvla_bench.policy import PolicyInfo
from udvla_bench.suite import Frozen, Protocol, Task

FORMAT_VERSION = 1
HEADER_FILE = "run.json"
EPISODES_FILE = "episodes.jsonl"

EpisodeKey = tuple[str, int, int]
"""Task name, episode id and repeat."""


class SuiteRecord(Frozen):
    name: str
    options: dict[str, JsonValue] = {}
    protocol: Protocol
    tasks: tuple[Task, ...]
    """All of the suite's tasks, planned or not."""
    versions: dict[str, str] = {}
    renderer: str = "none"
    caveats: tuple[str, ...] = ()


class PolicyRecord(PolicyInfo):
    name: str
    options: dict[str, JsonValue] = {}
    code: str | None = None
    """A hash of the policy's source."""


class Plan(Frozen):
    episodes: dict[str, tuple[NonNegativeInt, ...]]
    """Episode ids by task name."""
    repeats: PositiveInt = 1

    @property
    def size(self) -> int:
        return self.repeats * sum(map(len, self.episodes.values()))

    def joined(self, other: "Plan") -> "Plan":
        episodes = {
            task: tuple(sorted({*self.episodes.get(task, ()), *other.episodes.get(task, ())}))
            for task in {**self.episodes, **other.episodes}
        }
        return Plan(episodes=episodes, repeats=max(self.repeats, other.repeats))


class Hardware(Frozen):
    cpu: str
    cores: int
    gpus: tuple[str, ...] = ()


class RunHeader(Frozen):
    format_version: int = FORMAT_VERSION
    identity: str
    """A hash of all that decides an episode's result. The plan is no part of it."""
    label: str
    """The run's name in tables."""
    created: datetime
    suite: SuiteRecord
    policy: PolicyRecord
    seed: int = 0
    plan: Plan
    packages: dict[str, str] = {}
    hardware: Hardware | None = None
    """None for imported trials."""
    workers: int | None = None
    batch_size: int | None = None


class EpisodeRecord(Frozen):
    """One attempt. An episode's result is its scored line; without one, its last error."""

    task: str
    episode: NonNegativeInt
    repeat: NonNegativeInt = 0
    status: Literal["scored", "error"]
    score: NonNegativeInt | None = None
    """Subtasks done. None on an error."""
    steps: NonNegativeInt = 0
    policy_seed: int | None = None
    subtasks: tuple[str, ...] = ()
    """The names of those attempted, of which the first `score` succeeded."""
    subtask_steps: tuple[int, ...] = ()
    metrics: dict[str, float] = Field(default_factory=dict)
    """The simulator's, such as "grasp". Under the last-step rule also "any_success", and
    "first_success_step" if there was one."""
    chunks: NonNegativeInt = 0
    decode: dict[str, float] = Field(default_factory=dict)
    """Sums of `Chunk.stats`."""
    policy_seconds: float = 0.0
    """This episode's share of the policy's time: each call's time over its batch size."""
    latency_seconds: float = 0.0
    """The whole time of the calls that it took part in."""
    seconds: float = 0.0
    video: str | None = None
    predictions: str | None = None
    """A picture of predicted frames above what then happened. Both are paths inside the run folder."""
    error: str | None = None

    @property
    def key(self) -> EpisodeKey:
        return self.task, self.episode, self.repeat
