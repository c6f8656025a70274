"""What to record."""

from typing import Annotated

from pydantic import Field, JsonValue, NonNegativeInt, PositiveInt

from udvla_bench.core.options import CommaSeparated, Label, Options, SomeOf

Share = Annotated[float, Field(ge=0, le=1)]

MAX_EPISODES = 1_000_000


class Collection(Options):
    """The settings of `collect`. The data is a function of these and of the simulator alone."""

    suite: str
    suite_options: dict[str, JsonValue] = Field(default_factory=dict)
    tasks: SomeOf[str] | None = None
    """Ids or names. None is every task that has an expert."""
    episodes: PositiveInt = Field(le=MAX_EPISODES)
    """For each task. On a chain suite an episode is a chain."""
    first_episode: NonNegativeInt = 0
    """Sets whose ranges of episodes do not overlap have different starts."""
    cameras: Annotated[tuple[str, ...] | None, CommaSeparated] = None
    """None is all of the suite's."""
    noise: Share = 0.1
    """The chance that a burst of noise follows an action of the expert."""
    max_burst: PositiveInt = Field(default=3, le=100)
    """A burst holds one random action for 1 to this many steps."""
    noise_mix: Annotated[tuple[Share, ...] | None, CommaSeparated] = None
    """For each action value in a burst, from 0 (the expert's) to 1 (uniform over its usual range).
    None disturbs the translation only."""
    overrun: NonNegativeInt = Field(default=0, le=1000)
    """Further steps of the expert after each success. The next subtask starts from where they end."""
    frame_stride: PositiveInt = 1
    """Above 1, frames are kept only this many steps apart in each run of labels, and at its end."""
    split: Label | None = None
    """What policies trained on the data will be said to have seen, as in "D->D"."""
