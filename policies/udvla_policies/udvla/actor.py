"""From observations to chunks: tokenize, decode, and turn the tokens into actions that are safe to apply."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext

import numpy as np
import torch
from numpy.typing import NDArray

from udvla_bench import ActionSpace, Chunk, Observation, UsageError
from udvla_bench.toolkit import Image, holding_still
from udvla_policies.udvla.actions import resting_action, to_suite_actions
from udvla_policies.udvla.decoding.decoders import Decoder, Request
from udvla_policies.udvla.layout import Ids
from udvla_policies.udvla.loading import LoadedModel
from udvla_policies.udvla.metadata import Metadata
from udvla_policies.udvla.tokenization.base import resize

MOST_TEXT_TOKENS = 255


class Actor:
    def __init__(
        self, metadata: Metadata, model: LoadedModel, decoder: Decoder, batch_size: int, space: ActionSpace
    ) -> None:
        self._metadata, self._model, self.decoder = metadata, model, decoder
        self._layout, self._space = decoder.layout, space
        self.batch_size = batch_size
        self._last_actions: dict[int, NDArray[np.float64]] = {}

    def act(self, observations: Sequence[Observation]) -> list[Chunk]:
        """Decode in batches. A batch that runs out of memory halves the size of all that follow."""
        chunks: list[Chunk] = []
        with self._on_device():
            while batch := observations[len(chunks) : len(chunks) + self.batch_size]:
                try:
                    chunks += self._act_together(batch)
                    continue
                except torch.OutOfMemoryError:
                    if len(batch) == 1:
                        raise
                # Outside the handler, whose traceback holds the failed batch's tensors.
                self.batch_size = len(batch) // 2
                self._model.backbone.transformer.release()
                torch.cuda.empty_cache()
        for observation, chunk in zip(observations, chunks, strict=True):
            self._last_actions[observation.rollout] = np.asarray(chunk.actions)[-1].copy()
        return chunks

    def forget(self, rollout: int) -> None:
        self._last_actions.pop(rollout, None)

    def prompts(self, observations: Sequence[Observation]) -> Ids:
        tokenizers = self._model.tokenizers
        texts = [tokenizers.text.encode(observation.instruction) for observation in observations]
        if (longest := max(map(len, texts))) > MOST_TEXT_TOKENS:
            raise UsageError(f"An instruction has {longest} tokens. Shorten it to {MOST_TEXT_TOKENS}.")
        codes = {}
        for name, camera in self._layout.cameras.items():
            frames = np.stack([resize(observation.images[name], camera.size) for observation in observations])
            codes[name] = tokenizers.vision.encode(frames, name)
        return self._assemble(observations, texts, codes)

    def _assemble(
        self, observations: Sequence[Observation], texts: list[list[int]], codes: dict[str, Ids]
    ) -> Ids:
        return self._layout.prompts(texts, codes, self._model.backbone.transformer.text_multiple)

    def _act_together(self, observations: Sequence[Observation]) -> list[Chunk]:
        predicts = self._metadata.visual_target == "future"
        wants_image = np.array([predicts and observation.wants_prediction for observation in observations])
        request = Request(
            self.prompts(observations), lambda: [each.rng() for each in observations], wants_image
        )
        # The prompts come from the host and the regions return to it, so this time is synchronised.
        started = time.perf_counter()
        decoded = self.decoder.decode(request)
        totals = {
            "decode_seconds": time.perf_counter() - started,
            "flops": decoded.flops,
            "bytes_read": decoded.bytes_read,
        }
        shares = {name: total / len(observations) for name, total in totals.items()}
        chunks = []
        for observation, region, passes, wanted in zip(
            observations, decoded.regions, decoded.passes, wants_image, strict=True
        ):
            actions, malformed = self._actions(region, observation)
            stats = {
                "tokens": self._count_tokens(region),
                "forward_passes": int(passes),
                "malformed": int(malformed),
                **shares,
            }
            chunks.append(Chunk(actions, stats, self._predicted(region) if wanted else {}))
        return chunks

    def _count_tokens(self, region: Ids) -> int:
        return len(region)

    def _actions(self, region: Ids, observation: Observation) -> tuple[NDArray[np.float64], bool]:
        return self._from_codes(self._layout.read_action_codes(region), observation)

    def _from_codes(self, codes: list[int], observation: Observation) -> tuple[NDArray[np.float64], bool]:
        form = self._metadata.actions
        normalised, malformed = self._model.tokenizers.action.decode(codes, form.horizon, len(form.low))
        if normalised is None:
            return np.tile(self._holding_still(observation), (form.horizon, 1)), True
        return to_suite_actions(
            np.clip(normalised, -1, 1) if malformed else normalised, form, self._space
        ), malformed

    def _holding_still(self, observation: Observation) -> NDArray[np.float64]:
        """No motion, and the gripper as it was last told; at the start of an episode it is open."""
        action = self._last_actions.get(observation.rollout) if observation.step else None
        if action is None:
            action = resting_action(self._metadata.actions, self._space)
        return holding_still(self._space.assumed_parts, action)

    def _predicted(self, region: Ids) -> dict[str, Image]:
        decode = self._model.tokenizers.vision.decode
        return {
            name: decode(codes[None], name)[0]
            for name, codes in self._layout.read_image_codes(region).items()
        }

    @contextmanager
    def _on_device(self) -> Iterator[None]:
        runtime, threads = self._model.runtime, torch.get_num_threads()
        torch.set_num_threads(runtime.threads)
        try:
            with torch.cuda.device(runtime.device) if runtime.on_gpu else nullcontext():
                yield
        finally:
            torch.set_num_threads(threads)
