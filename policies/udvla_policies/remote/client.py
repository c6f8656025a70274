"""What the two remote policies share."""

import asyncio
import typing
from abc import abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, JsonValue, PositiveInt

from udvla_bench import Chunk, Observation, Options, Policy, PolicyInfo, UsageError
from udvla_bench.toolkit import LoopThread, PolicySetup, fingerprint
from udvla_policies.remote.codec import digest
from udvla_policies.remote.connection import Connection, Endpoint, ServerError


class RemoteOptions(Options):
    url: str = Field(exclude=True, repr=False)
    """The server, as ws://HOST:PORT. An API key is read from UDVLA_API_KEY."""
    model: str | None = None
    """Your name for the served weights. A run is tied to it, or without it to the url."""
    training_split: str | None = None
    """The data that the served weights saw, as in "ABC->D"."""
    execute: PositiveInt | None = None
    """How many actions of a reply to apply before asking again. Default: as the server's own client does."""
    concurrency: PositiveInt = Field(default=1, exclude=True)
    """Episodes played at once. Raise it only for a server that keeps no state, or keeps it by connection."""
    timeout_s: float = Field(default=300, gt=0, le=86_400, exclude=True)
    """How long to wait for a reply."""


class Client(typing.Protocol):
    async def act(self, observations: Sequence[Observation]) -> Sequence[Chunk | Exception]: ...

    async def end_rollout(self, rollout: int) -> None: ...

    async def close(self) -> None: ...


class Session(typing.Protocol):
    """One episode's conversation with a server."""

    async def act(self, observation: Observation) -> Chunk: ...

    async def close(self) -> None: ...


class SessionClient:
    """A session, and so a connection, for each episode: servers keep their state by connection."""

    def __init__(self, start: Callable[[], Session]) -> None:
        self._start = start
        self._sessions: dict[int, Session] = {}

    async def act(self, observations: Sequence[Observation]) -> Sequence[Chunk | Exception]:
        return await asyncio.gather(*map(self._act, observations))

    async def end_rollout(self, rollout: int) -> None:
        if session := self._sessions.pop(rollout, None):
            await session.close()

    async def close(self) -> None:
        await asyncio.gather(*map(self.end_rollout, list(self._sessions)))

    async def _act(self, observation: Observation) -> Chunk | Exception:
        if observation.rollout not in self._sessions:
            self._sessions[observation.rollout] = self._start()
        try:
            return await self._sessions[observation.rollout].act(observation)
        except Exception as error:  # raising would end every episode of the batch
            return error


RemoteOptionsT = TypeVar("RemoteOptionsT", bound=RemoteOptions)


class RemotePolicy(Policy[RemoteOptionsT]):
    own_process = False

    def __init__(self, options: RemoteOptionsT, setup: PolicySetup) -> None:
        super().__init__(options, setup)
        self.endpoint = Endpoint.parse(options.url, options.timeout_s)
        self.max_batch = options.concurrency
        self._loop = LoopThread()
        try:
            self._client = self._loop.run(self._connect())
        except BaseException as error:
            self._loop.stop()
            if isinstance(error, ServerError):
                raise UsageError(
                    f"{error}. Check that the server is up at that url, and that --policy names its "
                    "protocol: openpi (also for `udvla-bench serve`) or vla-eval."
                ) from None
            raise

    @abstractmethod
    async def _connect(self) -> Client:
        """Greet the server, and set `needs` and `info` from its answer."""

    def _foreign_info(self, greeting: dict[str, Any], settings: dict[str, JsonValue]) -> PolicyInfo:
        """All that can be known of a server that does not say which weights it has."""
        model = self.options.model
        server = fingerprint(model or self.endpoint.name + self.endpoint.path, digest(greeting))
        return PolicyInfo(
            checkpoint=model or self.endpoint.name,
            fingerprint=server if model else None,  # A url alone must never bring back a finished run.
            training_split=self.options.training_split,
            settings={**settings, "server": server},
        )

    def act(self, observations: Sequence[Observation]) -> Sequence[Chunk | Exception]:
        return self._loop.run(self._client.act(observations))

    def end_rollout(self, rollout: int) -> None:
        self._loop.run(self._client.end_rollout(rollout))

    def close(self) -> None:
        self._loop.run(self._client.close())
        self._loop.stop()


Greet = Callable[[], Awaitable[tuple[Connection, dict[str, Any]]]]


async def reconnect(greet: Greet, expected: dict[str, Any]) -> Connection:
    """A new connection, if the server is still the one that the run began with."""
    connection, greeting = await greet()
    if digest(greeting) != digest(expected):
        raise connection.fail("is no longer the server that this run began with")
    return connection


def read_actions(connection: Connection, reply: Any, key: str) -> NDArray[np.float64]:
    """The finite (T, dim) array under `key`. A single action is a chunk of one."""
    if not isinstance(reply, dict) or key not in reply:
        raise connection.fail(f"replied without '{key}'")
    actions = np.atleast_2d(np.asarray(reply[key], dtype=np.float64))
    if actions.ndim != 2 or actions.size == 0 or not np.isfinite(actions).all():
        raise connection.fail(f"replied with '{key}' of shape {actions.shape}; expected finite (T, dim)")
    return actions
