"""The policy protocol: a batch of observations in, a chunk of actions for each out."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, Generic

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import JsonValue

from udvla_bench.core.conventions import Part
from udvla_bench.core.options import Frozen, Options, OptionsT
from udvla_bench.core.suite import Actions, Image, Protocol, View


@dataclass(frozen=True)
class Observation:
    images: Mapping[str, Image]
    """By camera name; only the cameras that the policy needs."""
    instruction: str
    state: NDArray[np.float64]
    step: int = 0
    """Actions applied so far in the episode, across subtasks."""
    seed: int = 0
    """The episode's policy seed, below 2**32 and the same on every step."""
    task: str = ""
    episode: int = 0
    subtask: int = 0
    rollout: int = 0
    """Unique to this attempt at the episode: the key for state kept between calls."""
    history: tuple[View, ...] = ()
    """With `Needs.every_step`: the views inside the last chunk, oldest first, without the present one."""
    expert_action: Actions | None = None
    """With `Needs.expert`: what the suite's expert would do now."""
    wants_prediction: bool = False
    """Whether `Chunk.predicted` would be saved."""

    def rng(self) -> np.random.Generator:
        """A generator that depends on the episode's seed and the step alone."""
        return np.random.default_rng([self.seed, self.step])


@dataclass(frozen=True)
class Chunk:
    actions: ArrayLike
    """(T, dim) with T >= 1, applied as float32 until they run out or the subtask ends."""
    stats: Mapping[str, float] = field(default_factory=dict)
    """Counts that are summed over the episode. Tables read "tokens", "forward_passes",
    "decode_seconds" (this chunk's share of its batch) and "malformed" (chunks that did not decode).
    `speed` also reads "flops" and "bytes_read", shared out likewise."""
    predicted: Mapping[str, Image] = field(default_factory=dict)
    """What the policy expects each camera to show after the chunk."""


@dataclass(frozen=True)
class Needs:
    """What a policy asks of a suite. A mismatch is refused before the first episode."""

    cameras: tuple[str, ...] | None = None
    """None is all of the suite's cameras."""
    action_convention: str | None = None
    """The name of the one convention that the policy knows. None is whichever the suite uses."""
    every_step: bool = False
    expert: bool = False
    action: Sequence[Part] | None = None
    """The policy's own convention, from which its actions are converted. None is the suite's."""
    state: Sequence[Part] | None = None
    """The convention into which the robot's state is converted for it. None is the suite's."""

    def cameras_of(self, protocol: Protocol) -> tuple[str, ...]:
        return tuple(protocol.cameras if self.cameras is None else self.cameras)


class PolicyInfo(Frozen):
    """What a loaded policy is. A change in its fingerprint or settings stops a run from resuming."""

    checkpoint: str | None = None
    """Where the weights came from, for people to read."""
    fingerprint: str | None = None
    """A hash of the content of the weights and of every other file that shapes the actions."""
    training_split: str | None = None
    """The data that the weights saw, as in "ABCD->D"."""
    settings: dict[str, JsonValue] = {}
    """What the options and the checkpoint resolved to: decoder, mask, steps, precision."""
    caveats: tuple[str, ...] = ()
    """A few words for each reason why scores are not comparable: "random weights", "privileged state"."""


@dataclass(frozen=True)
class PolicySetup:
    protocol: Protocol
    checkpoint: str | None = None
    """A folder or Hub id, as the user gave it."""
    gpu: int | None = None
    """The visible CUDA device of this replica. None leaves the choice to the policy."""


class Policy(ABC, Generic[OptionsT]):
    """A policy loaded for one suite. The first line of its docstring is its help.

    `__init__` does the loading, raises `UsageError` with the remedy where it cannot, and sets
    `needs`, `info` and `max_batch`. Methods are called from one thread at a time.
    """

    options_type: ClassVar[type[Options]] = Options
    takes_checkpoint: ClassVar[bool] = False
    own_process: ClassVar[bool] = True
    """Whether commands give an installed policy its own process. One that cannot hang may save that cost."""

    is_reference: ClassVar[bool] = False
    """Whether it is a floor or a ceiling, which the leaderboard shows beside every split and never ranks."""

    needs: Needs = Needs()
    info: PolicyInfo = PolicyInfo()
    max_batch: int = 1
    """At 1, the global generators of random, numpy and torch are seeded before each call. A policy
    that takes more must draw from each observation's own seed, so that batching changes nothing."""
    default_batch: int | None = None
    """The batch size of a run that asks for none, where that should be under `max_batch`."""
    interleaves: bool = False
    """Whether calls from different episodes may alternate: the policy keeps no state, or keeps it by
    `Observation.rollout`. A `max_batch` above 1 says so too. Otherwise it plays one episode at a time."""
    useful_workers: int | None = None
    """The most simulators that one copy can keep busy. It bounds the default worker count."""

    def __init__(self, options: OptionsT, setup: PolicySetup) -> None:
        self.options = options
        self.setup = setup

    @property
    def can_interleave(self) -> bool:
        return self.interleaves or self.max_batch > 1

    @classmethod
    def check(cls, options: OptionsT, setup: PolicySetup) -> Sequence[str]:
        """Raise `UsageError` if this machine cannot run the policy. It comes first, and loads no weights.

        Returns what was found, for `doctor`.
        """
        return ()

    @abstractmethod
    def act(self, observations: Sequence[Observation]) -> Sequence[Chunk | Exception]:
        """One chunk for each observation, each from another episode, or the error that ends that episode.

        If this raises, every episode of the batch ends in that error, and is then retried alone.
        """

    def end_rollout(self, rollout: int) -> None:
        """Drop the state kept under `Observation.rollout`. Called however the attempt ended."""

    def close(self) -> None:
        """Release connections and the like. No call follows."""
