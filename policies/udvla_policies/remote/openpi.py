"""`--policy openpi`."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from pydantic import Field

from udvla_bench import Chunk, Needs, Observation, UsageError
from udvla_bench.toolkit import NATIVE_KEY, OPENPI, OpenpiKeys, fit_image
from udvla_policies.remote.client import (
    Client,
    Greet,
    RemoteOptions,
    RemotePolicy,
    SessionClient,
    read_actions,
    reconnect,
)
from udvla_policies.remote.connection import Connection
from udvla_policies.remote.native_client import NativeClient

_EXAMPLE_CLIENTS = {"libero": (224, 5)}
"""By benchmark, the image size and the actions executed of openpi's own client."""


class OpenpiOptions(OpenpiKeys, RemoteOptions):
    image_size: int | None = Field(default=None, gt=0, le=4096)
    """Frames are scaled and padded to this square. Default: 224 on LIBERO, else as rendered."""


class OpenpiPolicy(RemotePolicy[OpenpiOptions]):
    """A server that speaks openpi's protocol, such as pi0's or `udvla-bench serve` (-P url=ws://HOST:PORT)."""

    options_type = OpenpiOptions

    async def _connect(self) -> Client:
        greet = partial(Connection.open, self.endpoint, OPENPI)
        connection, greeting = await greet()
        await connection.close()
        return self._native(greet, greeting) if NATIVE_KEY in greeting else self._foreign(greet, greeting)

    def _native(self, greet: Greet, greeting: dict[str, Any]) -> Client:
        given = self.options.model_dump(exclude_defaults=True)
        if given:
            raise UsageError(
                f"{self.endpoint.name} is `udvla-bench serve`, which describes its policy itself. "
                f"Leave out -P {', '.join(given)}."
            )
        client = NativeClient(greet, greeting, self.setup.protocol)
        served = client.served
        self.needs, self.info, self.max_batch = served.needs, served.info, served.max_batch
        self.default_batch, self.useful_workers = served.default_batch, served.useful_workers
        self.interleaves = served.interleaves
        return client

    def _foreign(self, greet: Greet, greeting: dict[str, Any]) -> Client:
        options, protocol = self.options, self.setup.protocol
        usual_side, usual_execute = _EXAMPLE_CLIENTS.get(protocol.benchmark, (None, None))
        side, execute = options.image_size or usual_side, options.execute or usual_execute
        cameras = {name: key for name, key in options.camera_keys().items() if name in protocol.cameras}
        self.needs = Needs(cameras=tuple(cameras))
        self.info = self._foreign_info(greeting, {"image_size": side, "execute": execute})

        def request(observation: Observation) -> dict[str, Any]:
            size = (side, side) if side else None
            images = {key: fit_image(observation.images[name], size) for name, key in cameras.items()}
            state = {options.state_key: observation.state} if options.state_key else {}
            return {**images, **state, options.prompt_key: observation.instruction}

        return SessionClient(
            lambda: _Session(partial(reconnect, greet, greeting), request, options.actions_key, execute)
        )


@dataclass
class _Session:
    connect: Callable[[], Awaitable[Connection]]
    request: Callable[[Observation], dict[str, Any]]
    actions_key: str
    execute: int | None
    connection: Connection | None = None
    subtask: int = 0

    async def act(self, observation: Observation) -> Chunk:
        # The protocol has no reset: a new connection is the only way to shed what a server planned.
        if self.connection is None or observation.subtask != self.subtask:
            await self.close()
            self.connection, self.subtask = await self.connect(), observation.subtask
        reply = await self.connection.request(self.request(observation))
        return Chunk(read_actions(self.connection, reply, self.actions_key)[: self.execute])

    async def close(self) -> None:
        if self.connection:
            await self.connection.close()
