"""The settings of one run, shared by the command line, the Python API and studies."""

import re
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field, NonNegativeInt, PositiveInt

from udvla_bench.core.options import Label, Options
from udvla_bench.core.selection import Selection

MAX_WORKERS = 1024
_LONGEST_WAIT_S = 2e6
"""What the system's timers can hold. It stands for no limit."""

Seconds = Annotated[float, Field(gt=0), AfterValidator(lambda seconds: min(seconds, _LONGEST_WAIT_S))]

_UNIT_SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_AMOUNT = r"(\d{1,9}(?:\.\d{1,9})?) ?(d(?:ays?)?|h(?:ours?|rs?)?|m(?:inutes?|ins?)?|s(?:econds?|ecs?)?) ?"


def _in_seconds(duration: object) -> object:
    if not isinstance(duration, str):
        return duration
    if not re.fullmatch(f"(?:{_AMOUNT})+", text := duration.strip().lower()):
        raise ValueError("give a time with its unit, such as 6h, 90m or 1h30m")
    return sum(float(amount) * _UNIT_SECONDS[unit[0]] for amount, unit in re.findall(_AMOUNT, text))


Duration = Annotated[Seconds, BeforeValidator(_in_seconds)]
"""Seconds, or text such as "6h"."""


class Budget(Options):
    budget: Duration | None = None


class Placement(Options):
    """Where episodes run."""

    workers: int | None = Field(None, ge=1, le=MAX_WORKERS)
    gpus: PositiveInt | None = None
    """Load a replica of the policy on each of this many GPUs."""
    ray_address: str | None = None


class Reuse(Options):
    """What becomes of the work that a folder already holds."""

    resume_anyway: bool = False
    """Continue it even if code, weights or actions have changed, and note that in the record."""
    fresh: bool = False
    """Reuse none of it. It is kept under superseded/."""
    replace: bool = False
    """Where it cannot be continued, start again, and delete it once the new work is complete."""


class RunSettings(Selection, Reuse):
    seed: NonNegativeInt = 0
    """The root of the policy seeds. The suite's start states never depend on it."""
    out: Path | None = None
    """The run folder. By default one under `runs_dir`, named after the run's identity."""
    runs_dir: Path = Path("runs")
    label: Label | None = None
    split: Label | None = None
    """The policy's training split, where the policy does not state it."""
    video: bool = False
    video_limit: PositiveInt | None = None
    """Film only the first N episodes of each task. Implies `video`."""
    progress: bool = True
    batch_size: PositiveInt | None = None
    retries: NonNegativeInt = 2
    simulator_timeout_s: Seconds = 120
    policy_timeout_s: Seconds = 900
