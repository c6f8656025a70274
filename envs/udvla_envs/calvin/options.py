"""The suite's -S options."""

from typing import Literal

from pydantic import Field

from udvla_bench import Options
from udvla_envs.calvin.chains import ChainList

STANDARD_STEP_LIMIT = 360


class CalvinOptions(Options):
    chains: ChainList = "upstream_1000"
    """CALVIN's 1000 chains, the other 500 that it generates when asked for 500, or UD-VLA's edited 500."""
    actions: Literal["relative", "absolute"] = "relative"
    """Scaled changes of the tool's target pose, or the pose itself in metres and Euler angles."""
    renderer: Literal["egl", "tiny"] = "egl"
    """TinyRenderer needs no GL, but its images are unlike those that policies are trained on."""
    step_limit: int = Field(default=STANDARD_STEP_LIMIT, ge=1, le=100_000)
    """Steps allowed for each subtask."""
    training_scenes: Literal["D", "ABC", "ABCD"] = "D"
    """Where `collect` records demonstrations. Evaluation is always in scene D."""
