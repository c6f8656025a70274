"""The settings of one run, shared by the command line, the Python API and studies."""

from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from udvla_bench.options import Options

MAX_WORKERS = 1024
MAX_REPEATS = 1000


def _split_commas(value: object) -> object:
    if isinstance(value, str | int):
        return [part.strip() for part in str(value).split(",") if part.strip()]
    return value


def _path_as_text(value: object) -> object:
    return str(value) if isinstance(value, Path) else value


CommaSeparated = BeforeValidator(_split_commas)
T = TypeVar("T")
SomeOf = Annotated[tuple[T, ...], Field(min_length=1), CommaSeparated]
"""One or more values, as a list or as text with commas."""


class Selection(Options):
    """Which of a suite's episodes to run."""

    tasks: SomeOf[str] | None = None
    """Task names or ids. All by default."""
    episodes: PositiveInt | None = None
    """The first N of each task. All by default."""
    episode_ids: SomeOf[NonNegativeInt] | None = None
    repeats: int = Field(1, ge=1, le=MAX_REPEATS)
    """Policy seeds for each episode."""

    @model_validator(mode="after")
    def _one_way_to_choose(self) -> "Selection":
        if self.episodes is not None and self.episode_ids is not None:
            raise ValueError("give --episodes or --episode-ids, not both")
        return self


class RunSettings(Selection):
    checkpoint: Annotated[str | None, BeforeValidator(_path_as_text)] = None
    suite_options: dict[str, Any] = Field(default_factory=dict)
    policy_options: dict[str, Any] = Field(default_factory=dict)
    seed: NonNegativeInt = 0
    """The root of the policy seeds. The suite's start states never depend on it."""

    out: Path | None = None
    """The run folder. By default one under `runs_dir`, named after the run's identity."""
    runs_dir: Path = Path("runs")
    label: str | None = None
    video: bool = False
    video_limit: PositiveInt | None = None
    """Film only the first N episodes of each task. Implies `video`."""
    progress: bool = True

    workers: int | None = Field(None, ge=1, le=MAX_WORKERS)
    batch_size: PositiveInt | None = None
    gpus: PositiveInt | None = None
    """Load a replica of the policy on each of this many GPUs."""
    ray_address: str | None = None

    retries: NonNegativeInt = 2
    simulator_timeout_s: PositiveFloat = 120
    policy_timeout_s: PositiveFloat = 900

    @property
    def films(self) -> bool:
        return self.video or self.video_limit is not None
