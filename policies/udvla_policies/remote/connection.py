"""A client's connection, on which every request has one reply or fails."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import Any
from urllib.parse import urlsplit

from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import ConnectionClosed, InvalidStatus, WebSocketException

from udvla_bench import UsageError
from udvla_bench.toolkit import (
    API_KEY_VARIABLE,
    BadMessage,
    Codec,
    authorization,
    read_api_key,
    socket_settings,
)

_SCHEMES = {"ws": "ws", "wss": "wss", "http": "ws", "https": "wss"}
_GREETING_TIMEOUT_S = 30.0
_MAX_ERROR_LENGTH = 2000


class ServerError(Exception):
    """The server failed, or cannot be trusted to have answered the request."""


@dataclass(frozen=True)
class Endpoint:
    name: str
    """Scheme, host and port: the part of the URL that is safe to show."""
    path: str = field(repr=False)
    query: str = field(repr=False)
    key: str | None = field(repr=False)
    timeout_s: float

    @classmethod
    def parse(cls, url: str, timeout_s: float) -> "Endpoint":
        url = url.strip()
        try:
            parts = urlsplit(url if "://" in url else f"ws://{url}")
            is_valid = parts.scheme in _SCHEMES and parts.hostname and parts.port != 0
        except ValueError:
            is_valid = False
        if not is_valid:
            raise UsageError("The policy option url must look like ws://HOST:PORT or wss://HOST.")
        if "@" in parts.netloc:
            raise UsageError(f"Leave credentials out of the url, and put the key in {API_KEY_VARIABLE}.")
        name = f"{_SCHEMES[parts.scheme]}://{parts.netloc}"
        return cls(name, parts.path or "/", parts.query, read_api_key(), timeout_s)

    def error(self, problem: object) -> ServerError:
        """The error to record. Servers may quote our request, so secrets are blanked."""
        text = str(problem)
        for secret in filter(None, (self.key, self.query)):
            text = text.replace(secret, "***")
        return ServerError(f"{self.name}: {text[-_MAX_ERROR_LENGTH:].strip()}")


class _DirectConnect(connect):
    def process_redirect(self, exc: Exception) -> Exception | str:
        """Follow none, since the key would go along."""
        return exc


class Connection:
    def __init__(self, endpoint: Endpoint, codec: Codec, socket: ClientConnection) -> None:
        self.endpoint = endpoint
        self._codec = codec
        self._socket = socket
        self._incoming = asyncio.create_task(self._next_frame())

    @classmethod
    async def open(
        cls, endpoint: Endpoint, codec: Codec, hello: dict[str, Any] | None = None
    ) -> tuple["Connection", dict[str, Any]]:
        """Connect, send `hello` if the client speaks first, and return the server's first message too."""
        try:
            socket = await _DirectConnect(
                f"{endpoint.name}{endpoint.path}{'?' if endpoint.query else ''}{endpoint.query}",
                additional_headers={"Authorization": authorization(endpoint.key)} if endpoint.key else None,
                open_timeout=endpoint.timeout_s,
                proxy=None,
                **socket_settings(),
            )
        except InvalidStatus as error:
            status = error.response.status_code
            is_denied = status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN)
            remedy = f"; set {API_KEY_VARIABLE} to its key" if is_denied else ""
            raise endpoint.error(f"refused the connection with HTTP {status}{remedy}") from None
        except (OSError, ValueError, asyncio.TimeoutError, WebSocketException) as error:
            raise endpoint.error(f"cannot connect ({str(error) or 'timed out'})") from None
        connection = cls(endpoint, codec, socket)
        # A server that speaks first does so as it accepts. A long silence means that it has another protocol.
        greeting_s = endpoint.timeout_s if hello else min(endpoint.timeout_s, _GREETING_TIMEOUT_S)
        frames = [codec.pack(hello)] if hello else []
        return connection, await connection._exchange(frames, greeting_s)

    async def request(self, *messages: dict[str, Any]) -> dict[str, Any]:
        """Send the messages, of which the last alone has a reply. After an error the connection is dead."""
        frames = [self._codec.pack(message) for message in messages]
        if self._incoming.done() and not isinstance(self._incoming.result(), ConnectionClosed):
            raise self.fail("sent a reply out of sequence, when none was due")
        return await self._exchange(frames, self.endpoint.timeout_s)

    def fail(self, problem: object) -> ServerError:
        """Drop the connection, so that no late reply is taken for another's, and return the error."""
        self._socket.transport.abort()
        return self.endpoint.error(problem)

    async def close(self, farewell: dict[str, Any] | None = None) -> None:
        try:
            if farewell:
                await asyncio.wait_for(self._socket.send(self._codec.pack(farewell)), 1)
            await self._socket.close()
        except (ConnectionClosed, asyncio.TimeoutError):
            self._socket.transport.abort()

    async def _exchange(self, frames: list[bytes], timeout_s: float) -> dict[str, Any]:
        # Aborting ends a blocked send as well as a wait for the reply.
        loop = asyncio.get_running_loop()
        deadline = loop.call_later(timeout_s, self._socket.transport.abort)
        try:
            with suppress(ConnectionClosed):  # the server's last words, or the closure, are read next
                for frame in frames:
                    await self._socket.send(frame)
            reply = await self._incoming
        finally:
            deadline.cancel()
        if isinstance(reply, ConnectionClosed):
            is_late = loop.time() >= deadline.when()
            raise self.fail(f"no reply in {timeout_s:g} s" if is_late else f"connection lost ({reply})")
        if isinstance(reply, str):
            raise self.fail(reply)
        self._incoming = asyncio.create_task(self._next_frame())
        try:
            return self._codec.unpack(reply)
        except BadMessage as error:
            raise self.fail(error) from None

    async def _next_frame(self) -> bytes | str | ConnectionClosed:
        try:
            return await self._socket.recv()
        except ConnectionClosed as closure:
            return closure
