"""`--policy vla-eval`: version 1 of that harness's protocol."""

import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from udvla_bench import Chunk, Needs, Observation, UsageError
from udvla_policies.remote.client import (
    Client,
    RemoteOptions,
    RemotePolicy,
    SessionClient,
    read_actions,
    reconnect,
)
from udvla_policies.remote.codec import VLA_EVAL
from udvla_policies.remote.connection import Connection
from udvla_policies.remote.vla_eval_adapters import Adapter, Params

PROTOCOL_VERSION = 1


class VlaEvalOptions(RemoteOptions):
    main_key: str | None = None
    """The main camera's key under "images". Default: vla-eval's for the benchmark, as for the next."""
    wrist_key: str | None = None
    send_wrist_image: bool | None = None
    """Overrides what the server asks for, as do the next three."""
    send_state: bool | None = None
    absolute_action: bool | None = None
    quat_no_antipodal: bool | None = None


class VlaEvalPolicy(RemotePolicy[VlaEvalOptions]):
    """A vla-eval model server, such as its OpenVLA, GR00T or LeRobot one (-P url=ws://HOST:PORT)."""

    options_type = VlaEvalOptions

    async def _connect(self) -> Client:
        connection, hello = await self._greet()
        await connection.close()
        if hello.get("protocol_version") != PROTOCOL_VERSION:
            raise UsageError(
                f"{self.endpoint.name} does not speak version {PROTOCOL_VERSION} of the protocol. "
                "Serve the model with vla-eval 0.8."
            )
        params, ignored = Params.merge(hello.get("observation_params") or {}, self.options)
        make_adapter = partial(Adapter, self.setup.protocol, params)
        self.needs = Needs(cameras=tuple(make_adapter().camera_keys))
        settings = {"model_server": str(hello.get("model_server")), "not_applied": ignored}
        self.info = self._foreign_info(hello, {**settings, **params.model_dump(exclude_none=True)})
        connect = partial(reconnect, self._greet, hello)
        return SessionClient(lambda: _Session(connect, make_adapter(), self.options.execute or 1))

    async def _greet(self) -> tuple[Connection, dict[str, Any]]:
        hello = _envelope(
            "hello", {"harness_version": "udvla-bench", "protocol_version": PROTOCOL_VERSION}, 1
        )
        connection, reply = await Connection.open(self.endpoint, VLA_EVAL, hello)
        return connection, _payload(connection, reply, "hello", 1)


@dataclass
class _Session:
    connect: Callable[[], Awaitable[Connection]]
    adapter: Adapter
    execute: int
    connection: Connection | None = None
    seq: int = 1
    subtask: int | None = None
    steps: int = 0

    async def act(self, observation: Observation) -> Chunk:
        self.connection = self.connection or await self.connect()
        payload = self.adapter.observation(observation)
        messages = []
        if observation.subtask != self.subtask:
            if self.subtask is not None:
                # `episode_restart` alone leaves the last subtask's actions in the server's buffer.
                messages.append(self._episode_end())
                payload["episode_restart"] = True
            messages.append(self._message("episode_start", {"task": self.adapter.task(observation)}))
            self.adapter.begin_subtask(observation)
            self.subtask, self.steps = observation.subtask, 0
        reply = await self.connection.request(*messages, self._message("observation", payload))
        answer = _payload(self.connection, reply, "action", self.seq)
        key = "action" if "action" in answer and "actions" not in answer else "actions"
        actions = read_actions(self.connection, answer, key)[: self.execute]
        self.steps += len(actions)
        return Chunk(self.adapter.actions(actions))

    async def close(self) -> None:
        if self.connection:
            await self.connection.close(self._episode_end())

    def _episode_end(self) -> dict[str, Any]:
        return self._message("episode_end", {"metrics": {}, "steps": self.steps})

    def _message(self, kind: str, payload: dict[str, Any]) -> dict[str, Any]:
        self.seq += 1
        return _envelope(kind, payload, self.seq)


def _envelope(kind: str, payload: dict[str, Any], seq: int) -> dict[str, Any]:
    return {"type": kind, "payload": payload, "seq": seq, "timestamp": time.time()}


def _payload(connection: Connection, reply: dict[str, Any], kind: str, seq: int) -> dict[str, Any]:
    payload = reply.get("payload")
    if not isinstance(payload, dict):
        raise connection.fail("sent a message that is not vla-eval's")
    if reply.get("type") == "error":
        raise connection.fail(payload.get("error"))
    if (reply.get("type"), reply.get("seq")) != (kind, seq):
        raise connection.fail(
            f"sent a reply out of sequence: {reply.get('type')} {reply.get('seq')} in place of {kind} {seq}"
        )
    return payload
