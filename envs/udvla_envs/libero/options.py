"""The options of the LIBERO suites. The defaults are the protocol of OpenVLA and UD-VLA."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, field_validator

from udvla_bench import Options

REFERENCE_MUJOCO = "3.3.2"


class LiberoOptions(Options):
    env_seed: int = Field(0, ge=0, lt=2**32)
    """Seeds the poses of cabinets, stoves and other fixtures. openpi and vla-eval use 7."""
    step_limits: tuple[Annotated[int, Field(ge=1, le=100_000)], ...] = ()
    """Steps allowed, in place of the usual ones: one number, or one for each suite, as in 280,280,300,520."""
    settle_steps: int = Field(10, ge=0, le=1000)
    """Steps before the policy starts, in which the objects drop onto the table."""
    settle_gripper: Literal["open", "hold"] = "open"
    """What the gripper does meanwhile. LIBERO's own evaluation holds it half open."""
    image_size: int = Field(256, ge=16, le=2048)
    """The height and width at which both cameras draw."""
    mujoco: str = Field(REFERENCE_MUJOCO, pattern=r"^\d+\.\d+\.\d+$")
    """The MuJoCo version to accept. Others change the lighting or move objects, and so the score."""
    renderer: Literal["auto", "egl", "osmesa"] = "auto"
    """The OpenGL library. auto takes the first that works: the one in MUJOCO_GL, egl, osmesa."""
    assets: Path | None = Field(None, exclude=True)
    """LIBERO's assets folder. By default the one in LIBERO_ASSETS, else an installed copy, else the Hub's."""
    modified_assets: bool = False
    """Accept assets that differ from LIBERO's, and mark the run."""

    @field_validator("step_limits", mode="before")
    @classmethod
    def _split_numbers(cls, value: object) -> object:
        return str(value).split(",") if isinstance(value, str | int) else value
