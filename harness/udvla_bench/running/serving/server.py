"""The sockets of `udvla-bench serve`. They have a thread to themselves; the policy keeps the caller's."""

import asyncio
import hmac
import logging
import queue
import socket
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from http import HTTPStatus
from typing import Any

from websockets.asyncio.server import Server, ServerConnection, serve
from websockets.exceptions import ConnectionClosed
from websockets.frames import CloseCode
from websockets.http11 import Request, Response

from udvla_bench.core.errors import UsageError, describe_exception
from udvla_bench.core.policy import Policy, PolicyInfo
from udvla_bench.running.serving.codec import OPENPI
from udvla_bench.running.serving.conversation import Conversation
from udvla_bench.running.serving.keys import OpenpiKeys
from udvla_bench.running.serving.native import NATIVE_KEY, Served
from udvla_bench.running.serving.transport import LoopThread, authorization, socket_settings

_log = logging.getLogger(__name__)


class PolicyServer:
    def __init__(
        self, policy: Policy[Any], info: PolicyInfo, *, keys: OpenpiKeys, seed: int, api_key: str | None
    ) -> None:
        served = Served(
            protocol=policy.setup.protocol,
            needs=policy.needs,
            info=info,
            max_batch=policy.max_batch,
            default_batch=policy.default_batch,
            interleaves=policy.can_interleave,
            useful_workers=policy.useful_workers,
        )
        self._greeting = OPENPI.pack({NATIVE_KEY: served.model_dump(mode="json")})
        self._start_conversation = partial(Conversation, policy, keys, seed, set())
        self._api_key = api_key
        self._jobs: queue.SimpleQueue[tuple[Callable[[], Any], Future[Any]]] = queue.SimpleQueue()

    def run(self, listener: socket.socket) -> None:
        """Answer requests, one at a time, until interrupted."""
        loop = LoopThread()
        loop.run(self._listen(listener))
        try:
            while True:
                job, future = self._jobs.get()
                try:
                    future.set_result(job())
                except Exception as error:
                    future.set_exception(error)
        finally:
            loop.stop()

    async def _listen(self, listener: socket.socket) -> Server:
        return await serve(self._converse, sock=listener, process_request=self._admit, **socket_settings())

    def _admit(self, connection: ServerConnection, request: Request) -> Response | None:
        if request.path == "/healthz":
            return connection.respond(HTTPStatus.OK, "OK\n")
        if self._api_key is None:
            # Any web page may open a socket to loopback; browsers alone must say where they come from.
            if "Origin" in request.headers:
                return connection.respond(HTTPStatus.FORBIDDEN, "Requests with an Origin need an API key.\n")
            return None
        offered = ",".join(request.headers.get_all("Authorization")).encode(errors="replace")
        if not hmac.compare_digest(offered, authorization(self._api_key).encode()):
            return connection.respond(HTTPStatus.UNAUTHORIZED, "Send 'Authorization: Api-Key KEY'.\n")
        return None

    async def _converse(self, connection: ServerConnection) -> None:
        conversation = self._start_conversation()
        try:
            await connection.send(self._greeting)
            async for frame in connection:
                await connection.send(await asyncio.wrap_future(self._submit(_answer, conversation, frame)))
        except ConnectionClosed:
            pass
        except Exception as error:
            # As openpi does: the error as text, then the close code for an internal error.
            _log.warning("Ended a connection: %s", describe_exception(error))
            with suppress(ConnectionClosed):
                await connection.send(describe_exception(error))
                await connection.close(CloseCode.INTERNAL_ERROR)
        finally:
            self._submit(conversation.end)

    def _submit(self, function: Callable[..., Any], *arguments: object) -> Future[Any]:
        future: Future[Any] = Future()
        self._jobs.put((partial(function, *arguments), future))
        return future


def open_listener(host: str, port: int) -> socket.socket:
    """Listen before the policy loads, so that a port in use is known at once."""
    # asyncio turns Nagle's delay off only where the protocol is named, which create_server does not do.
    listener = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, proto=socket.IPPROTO_TCP)
    try:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind((host, port))
        listener.listen()
    except OSError as error:
        listener.close()
        raise UsageError(f"Cannot listen on {host} port {port}: {error.strerror}. Choose another.") from None
    return listener


def _answer(conversation: Conversation, frame: bytes | str) -> bytes:
    return OPENPI.pack(conversation.answer(OPENPI.unpack(frame)))
