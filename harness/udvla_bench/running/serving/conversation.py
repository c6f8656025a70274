"""The server's side of one connection: requests in, replies out, with no sockets."""

import itertools
import time
from typing import Any

import numpy as np
from pydantic import ValidationError

from udvla_bench.core.acting import call_policy
from udvla_bench.core.errors import describe_exception
from udvla_bench.core.images import fit_image
from udvla_bench.core.policy import Chunk, Observation, Policy
from udvla_bench.core.suite import Image
from udvla_bench.running.serving.codec import BadMessage
from udvla_bench.running.serving.keys import OpenpiKeys
from udvla_bench.running.serving.native import NATIVE_KEY, Request, encode_chunk

MAX_OPEN_EPISODES = 4096

_PLAIN_ROLLOUT = -1
_rollout_numbers = itertools.count()


class Conversation:
    def __init__(self, policy: Policy[Any], keys: OpenpiKeys, seed: int, open_rollouts: set[int]) -> None:
        """`open_rollouts` is shared by all of a server's conversations."""
        self._open_rollouts = open_rollouts
        self.policy = policy
        self.protocol = policy.setup.protocol
        self.cameras = policy.needs.cameras_of(self.protocol)
        self.keys = keys
        self.seed = seed
        self._rollouts: dict[int, int] = {}
        """Ours by the client's, since clients all count from zero."""
        self._step = 0
        self._subtask = -1
        self._instruction: str | None = None

    def answer(self, request: dict[str, Any]) -> dict[str, Any]:
        """Raises where the connection should end."""
        if NATIVE_KEY in request:
            return {NATIVE_KEY: self._answer_native(request[NATIVE_KEY])}
        started = time.perf_counter()
        (chunk,) = self._act([self._read_plain(request)])
        if isinstance(chunk, Exception):
            raise chunk
        self._step += len(np.asarray(chunk.actions))
        return {
            self.keys.actions_key: chunk.actions,
            "stats": dict(chunk.stats),
            "server_timing": {"infer_ms": 1000 * (time.perf_counter() - started)},
        }

    def end(self) -> None:
        for rollout in list(self._rollouts):
            self._end_rollout(rollout)

    def _answer_native(self, fields: object) -> dict[str, Any]:
        try:
            request = Request.model_validate(fields)
        except ValidationError as error:
            raise BadMessage(f"Malformed request at {error.errors()[0]['loc']}") from None
        if len(request.observations) > self.policy.max_batch:
            raise BadMessage(f"A request may hold at most {self.policy.max_batch} observations")
        for rollout in request.ended:
            self._end_rollout(rollout)
        for observation in request.observations:
            observation.rollout = self._rollout(observation.rollout)
        results = self._act([observation.decode() for observation in request.observations])
        chunks = [
            describe_exception(result) if isinstance(result, Exception) else encode_chunk(result)
            for result in results
        ]
        return {"seq": request.seq, "chunks": chunks}

    def _act(self, observations: list[Observation]) -> list[Chunk | Exception]:
        return call_policy(self.policy, observations, self.protocol.action.size)

    def _rollout(self, theirs: int) -> int:
        if theirs not in self._rollouts:
            if len(self._rollouts) >= MAX_OPEN_EPISODES:
                raise BadMessage(f"A connection may have at most {MAX_OPEN_EPISODES} episodes open")
            if self._open_rollouts and not self.policy.can_interleave:
                raise BadMessage(
                    "The policy plays one episode at a time, and another is open. Wait for its end"
                )
            self._rollouts[theirs] = next(_rollout_numbers)
            self._open_rollouts.add(self._rollouts[theirs])
        return self._rollouts[theirs]

    def _end_rollout(self, theirs: int) -> None:
        if theirs in self._rollouts:
            self._open_rollouts.remove(ours := self._rollouts.pop(theirs))
            self.policy.end_rollout(ours)

    def _read_plain(self, request: dict[str, Any]) -> Observation:
        """A stock client's request. Its connection is one episode, and each new prompt a subtask."""
        if self.policy.needs.expert or self.policy.needs.every_step:
            raise BadMessage("This policy needs more than openpi's requests hold. Use `udvla-bench run`")
        instruction = request.get(self.keys.prompt_key)
        if isinstance(instruction, np.ndarray) and instruction.size == 1:
            instruction = instruction.item()
        if not isinstance(instruction, str):
            raise BadMessage(f"The request needs text under '{self.keys.prompt_key}'")
        self._subtask += instruction != self._instruction
        self._instruction = instruction
        return Observation(
            images={camera: self._read_image(request, camera) for camera in self.cameras},
            instruction=instruction,
            state=self._read_state(request),
            step=self._step,
            seed=self.seed,
            subtask=self._subtask,
            rollout=self._rollout(_PLAIN_ROLLOUT),
        )

    def _read_image(self, request: dict[str, Any], camera: str) -> Image:
        key = self.keys.camera_keys().get(camera, f"observation/{camera}")
        image = request.get(key)
        if not (
            isinstance(image, np.ndarray)
            and image.dtype == np.uint8
            and image.shape[2:] == (3,)
            and image.size
        ):
            raise BadMessage(f"The request needs a uint8 (height, width, 3) array under '{key}'")
        return fit_image(image, self.protocol.cameras[camera])

    def _read_state(self, request: dict[str, Any]) -> np.ndarray:
        size = len(self.protocol.state)
        if self.keys.state_key not in request:
            return np.full(size, np.nan)  # a policy that reads it fails, where zeros would mislead it
        state = np.asarray(request[self.keys.state_key], dtype=np.float64)
        if state.shape != (size,):
            raise BadMessage(f"'{self.keys.state_key}' must hold {', '.join(self.protocol.state)}")
        return state
