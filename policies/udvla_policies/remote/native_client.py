"""The client of `udvla-bench serve`: one connection, and a whole batch in each message."""

from collections.abc import Sequence
from typing import Any

from pydantic import ValidationError

from udvla_bench import Chunk, Observation, Protocol, UsageError
from udvla_bench.toolkit import NATIVE_KEY, NATIVE_VERSION, Reply, Served, encode_observation
from udvla_policies.remote.client import Greet, reconnect
from udvla_policies.remote.connection import Connection, ServerError

_SEEN_BY_POLICIES = ("benchmark", "cameras", "state", "action", "control_hz")


class NativeClient:
    def __init__(self, greet: Greet, greeting: dict[str, Any], protocol: Protocol) -> None:
        self.served = _read_greeting(greeting, protocol)
        self._greet = greet
        self._greeting = greeting
        self._connection: Connection | None = None
        self._seq = 0
        self._ended: list[int] = []
        self._live: set[int] = set()
        self._lost: dict[int, ServerError] = {}

    async def act(self, observations: Sequence[Observation]) -> Sequence[Chunk | Exception]:
        asked = [observation for observation in observations if observation.rollout not in self._lost]
        self._live.update(observation.rollout for observation in asked)
        try:
            results = iter(await self._ask(asked) if asked else ())
        except ServerError as error:
            # The server drops a connection's episodes with it, so none of them may go on.
            self._lost.update(dict.fromkeys(self._live, error))
            self._connection, self._live, self._ended = None, set(), []
        return [self._lost.get(observation.rollout) or next(results) for observation in observations]

    async def end_rollout(self, rollout: int) -> None:
        self._lost.pop(rollout, None)
        if rollout in self._live:
            self._live.remove(rollout)
            self._ended.append(rollout)

    async def close(self) -> None:
        if self._connection:
            await self._connection.close()

    async def _ask(self, observations: Sequence[Observation]) -> list[Chunk | Exception]:
        connection = self._connection = self._connection or await reconnect(self._greet, self._greeting)
        self._seq += 1
        encoded = [encode_observation(observation) for observation in observations]
        request = {"seq": self._seq, "observations": encoded, "ended": self._ended}
        message = await connection.request({NATIVE_KEY: request})
        self._ended = []
        try:
            reply = Reply.model_validate(message.get(NATIVE_KEY))
        except ValidationError:
            raise connection.fail("sent a malformed reply") from None
        if reply.seq != self._seq or len(reply.chunks) != len(observations):
            raise connection.fail(f"sent a reply out of sequence: number {reply.seq} for {self._seq}")
        return [
            connection.endpoint.error(chunk) if isinstance(chunk, str) else Chunk(**vars(chunk))
            for chunk in reply.chunks
        ]


def _read_greeting(greeting: dict[str, Any], protocol: Protocol) -> Served:
    try:
        served = Served.model_validate(greeting[NATIVE_KEY])
    except ValidationError:
        served = None
    if served is None or served.version != NATIVE_VERSION:
        raise UsageError("The server runs another release of udvla-bench. Install the same one at both ends.")
    theirs, ours = served.protocol.rules(), protocol.rules()
    different = [name for name in _SEEN_BY_POLICIES if theirs[name] != ours[name]]
    if different:
        raise UsageError(
            f"The server's suite ({served.protocol.benchmark}) differs from this one "
            f"in: {', '.join(different)}. Start `udvla-bench serve` with this run's --suite and -S options."
        )
    return served
