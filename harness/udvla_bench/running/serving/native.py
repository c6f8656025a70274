"""The messages between our own client and server, which travel under one key of openpi's maps."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, PositiveInt

from udvla_bench.core.policy import Chunk, Needs, Observation, PolicyInfo
from udvla_bench.core.suite import Protocol, View
from udvla_bench.records.schema import PolicyRecord

NATIVE_KEY = "udvla_bench"
NATIVE_VERSION = 2


class Served(BaseModel):
    """The server's greeting."""

    version: int = NATIVE_VERSION
    protocol: Protocol
    needs: Needs
    info: PolicyInfo
    max_batch: PositiveInt
    default_batch: PositiveInt | None = None
    interleaves: bool = False
    useful_workers: PositiveInt | None = None


def served_info(record: PolicyRecord) -> PolicyInfo:
    """Keep among the settings what a local run records beside them, so that it too must not change."""
    served = record.model_dump(mode="json", include={"name", "options", "code", "wrappers"})
    info = record.model_dump(include=set(PolicyInfo.model_fields))
    return PolicyInfo(**{**info, "settings": {**record.settings, "served": served}})


class _Message(BaseModel):
    model_config = ConfigDict(arbitrary_types_allowed=True, extra="forbid")


class _View(_Message):
    images: dict[str, np.ndarray]
    state: np.ndarray


class _Observation(_View):
    instruction: str
    step: int = Field(ge=0)
    seed: int = Field(ge=0, lt=2**32)
    task: str
    episode: int
    subtask: int
    rollout: int
    history: list[_View]
    expert_action: np.ndarray | None
    wants_prediction: bool

    def decode(self) -> Observation:
        history = tuple(View(view.images, view.state) for view in self.history)
        return Observation(**{**vars(self), "history": history})


class Request(_Message):
    seq: int
    observations: list[_Observation]
    ended: list[int]
    """Rollouts that have ended since the last request."""


class _Chunk(_Message):
    actions: np.ndarray
    stats: dict[str, float]
    predicted: dict[str, np.ndarray]


class Reply(_Message):
    seq: int
    chunks: list[_Chunk | str]
    """For each observation, its chunk or the text of its error."""


def encode_observation(observation: Observation) -> dict[str, Any]:
    history = [{"images": dict(view.images), "state": view.state} for view in observation.history]
    return {**vars(observation), "images": dict(observation.images), "history": history}


def encode_chunk(chunk: Chunk) -> Mapping[str, Any]:
    return {"actions": chunk.actions, "stats": dict(chunk.stats), "predicted": dict(chunk.predicted)}
