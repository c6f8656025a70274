"""The stored format of a run folder: `run.json` and the lines of `episodes.jsonl`."""

from collections.abc import Iterator, Sequence
from datetime import datetime, timezone
from typing import Literal

from pydantic import Field, JsonValue, NonNegativeInt, PositiveInt

from udvla_bench.core.options import Frozen
from udvla_bench.core.policy import PolicyInfo
from udvla_bench.core.selection import Selection, select_tasks
from udvla_bench.core.suite import Protocol, Task

FORMAT_VERSION = 2
HEADER_FILE = "run.json"
EPISODES_FILE = "episodes.jsonl"
ROLLOUTS_FILE = "rollouts.bin"
SPEED_FILE = "speed.json"
VERIFIED_FILE = "verified.json"
RACE_FILE = "race.json"
REPORT_FILE = "report.md"
LOGS_FOLDER = "logs"
VIDEOS_FOLDER = "videos"

EpisodeKey = tuple[str, int, int]
"""Task name, episode id and repeat."""


def now() -> datetime:
    return datetime.now(timezone.utc).replace(microsecond=0)


class PluginRecord(Frozen):
    name: str
    options: dict[str, JsonValue] = {}
    code: str | None = None
    """A hash of its source, without comments."""
    release: str | None = None
    """The version of the package that installs it."""


class SuiteRecord(PluginRecord):
    protocol: Protocol
    tasks: tuple[Task, ...]
    """All of the suite's tasks, planned or not."""
    wrappers: tuple[PluginRecord, ...] = ()
    versions: dict[str, str] = {}
    renderer: str = "none"
    caveats: tuple[str, ...] = ()


class PolicyRecord(PolicyInfo, PluginRecord):
    wrappers: tuple[PluginRecord, ...] = ()
    cameras: tuple[str, ...] | None = None
    origin: str | None = None
    """A hash that tells apart files or objects of the same name. None for an installed policy."""
    revision: str | None = None
    """The git commit of its source."""


class Plan(Frozen):
    episodes: dict[str, tuple[NonNegativeInt, ...]]
    """Episode ids by task name."""
    repeats: PositiveInt = 1

    @classmethod
    def of(cls, tasks: Sequence[Task], selection: Selection) -> "Plan":
        chosen = select_tasks(tasks, selection.tasks)
        return cls(episodes={task.name: selection.ids_of(task) for task in chosen}, repeats=selection.repeats)

    @property
    def size(self) -> int:
        return self.repeats * sum(map(len, self.episodes.values()))

    def keys_of(self, task: str) -> Iterator[EpisodeKey]:
        return ((task, episode, repeat) for repeat in range(self.repeats) for episode in self.episodes[task])

    def covers(self, other: "Plan") -> bool:
        return self.repeats >= other.repeats and all(
            set(ids) <= set(self.episodes.get(task, ())) for task, ids in other.episodes.items()
        )

    def extended(self, other: "Plan") -> "Plan":
        """Both plans as one. If that would add episodes which neither has, the larger of the two."""
        if self.repeats != other.repeats:
            return other if other.size > self.size else self
        episodes = {
            task: tuple(sorted({*self.episodes.get(task, ()), *other.episodes.get(task, ())}))
            for task in {**self.episodes, **other.episodes}
        }
        return Plan(episodes=episodes, repeats=self.repeats)


class Hardware(Frozen):
    cpu: str
    cores: int
    gpus: tuple[str, ...] = ()


class Amendment(Frozen):
    """Something that changed after the run began."""

    date: datetime = Field(default_factory=now)
    change: str
    mark: str | None = None
    """What tables say of it, where it may bear on the score."""


class Header(Frozen):
    """What was run or timed, and where."""

    format_version: int = FORMAT_VERSION
    identity: str
    """A hash of all that is known to decide an episode's result. The plan is no part of it."""
    label: str
    """The run's name in tables."""
    created: datetime = Field(default_factory=now)
    suite: SuiteRecord
    policy: PolicyRecord
    seed: int = 0
    packages: dict[str, str] = {}
    revision: str | None = None
    """The git commit of the folder in which the command ran."""
    hardware: Hardware | None = None
    """None for imported trials."""
    amendments: tuple[Amendment, ...] = ()


class RunHeader(Header):
    plan: Plan
    finished_plan: Plan | None = None
    """What was complete before `plan` was last extended."""
    stops_early: bool = False
    """Whether a race or a nightly began it, which plays only as much of the plan as a verdict takes."""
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
    far_steps: NonNegativeInt | None = None
    """Those whose action lay far outside the suite's usual range, if there were any."""
    still_gripper: bool | None = None
    """True if no gripper was ever told to change."""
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
    rollout_bytes: tuple[NonNegativeInt, NonNegativeInt] | None = None
    """Where in `rollouts.bin` its actions and states start, and their length."""
    retries: NonNegativeInt = 0
    """Attempts that ended in an error before this one. It is counted on reading, and not stored."""

    @property
    def key(self) -> EpisodeKey:
        return self.task, self.episode, self.repeat
