"""`--policy lerobot`."""

from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

import numpy as np

from udvla_bench import Chunk, Needs, Observation, Options, Policy, PolicyInfo, UsageError
from udvla_bench.toolkit import PolicySetup, fit_image, unknown_name
from udvla_policies.lerobot.features import ACTION, STATE, keys_by_camera, require_lerobot
from udvla_policies.lerobot.loading import load

_TAKE_NOISE = ("smolvla", "pi0", "pi05")
"""Each row of their batch can be given its own starting noise."""
_DETERMINISTIC = ("act",)
_OWN_LIBERO_STEPS = ("xvla", "cosmos3")
_MAX_BATCH = 32


class LerobotOptions(Options):
    main_key: str | None = None
    """The image feature that gets the main camera, where the names do not tell."""
    wrist_key: str | None = None
    """The one that gets the wrist camera."""
    device: str | None = None
    """By default a GPU if there is one."""
    tf32: bool = False
    """Allow TF32 on a GPU, as lerobot-eval does."""


class LerobotPolicy(Policy[LerobotOptions]):
    """Any LeRobot checkpoint, such as ACT, SmolVLA or pi0 (--checkpoint FOLDER_OR_HUB_ID)."""

    options_type = LerobotOptions
    takes_checkpoint = True
    default_batch = 1  # Kernels round by the batch, so larger ones do not repeat exactly.

    @classmethod
    def check(cls, options: LerobotOptions, setup: PolicySetup) -> Sequence[str]:
        require_lerobot()
        if not setup.checkpoint:
            raise UsageError("The lerobot policy needs --checkpoint FOLDER, or a Hub id.")
        return (f"LeRobot {version('lerobot')}",)

    def __init__(self, options: LerobotOptions, setup: PolicySetup) -> None:
        super().__init__(options, setup)
        self.check(options, setup)
        import torch
        from lerobot.processor import bind_relative_anchor

        device = options.device or (f"cuda:{setup.gpu or 0}" if torch.cuda.is_available() else "cpu")
        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = options.tf32
        self._loaded = load(str(setup.checkpoint), device)
        self._config = self._loaded.model.config
        self._refuse_misfit()
        self._keys = self._camera_keys()
        self.needs = Needs(cameras=tuple(self._keys))
        self._playing: tuple[int, int] | None = None
        try:
            self._chunk_length: int | None = self._loaded.model.chunk_inference_spec().execution_steps
        except (ValueError, NotImplementedError):
            # It keeps a history inside the model, so it sees every step of one episode at a time.
            self._chunk_length = None
            bind_relative_anchor(self._loaded.model, self._loaded.preprocess)
        else:
            self.interleaves = True
            self.max_batch = _MAX_BATCH if self._config.type in (*_TAKE_NOISE, *_DETERMINISTIC) else 1
        settings: dict[str, Any] = {
            "type": self._config.type,
            "chunk": self._chunk_length,
            "images": self._keys,
        }
        self.info = PolicyInfo(
            checkpoint=setup.checkpoint, fingerprint=self._loaded.fingerprint, settings=settings
        )

    def act(self, observations: Sequence[Observation]) -> Sequence[Chunk]:
        import torch
        from lerobot.processor import policy_output_to_transition

        loaded, first = self._loaded, observations[0]
        if self._chunk_length or self._playing != (first.rollout, first.subtask):
            self._playing = (first.rollout, first.subtask)
            for part in (loaded.model, loaded.preprocess, loaded.postprocess):
                part.reset()
        autocast = torch.autocast(torch.device(self._config.device).type, enabled=self._config.use_amp)
        with torch.inference_mode(), autocast:
            batch = loaded.preprocess(self._batch(observations))
            if self._chunk_length:
                output = loaded.model.predict_action_chunk(batch, **self._noise(observations))
            else:
                output = loaded.model.select_action(batch)
            actions = loaded.postprocess(policy_output_to_transition(output)[ACTION]).float().cpu().numpy()
        return [Chunk(np.atleast_2d(row)[: self._chunk_length]) for row in actions]

    def _batch(self, observations: Sequence[Observation]) -> dict[str, Any]:
        import torch

        batch: dict[str, Any] = {"task": [each.instruction for each in observations]}
        for camera, key in self._keys.items():
            size = tuple(self._config.image_features[key].shape[1:])
            frames = np.stack([fit_image(each.images[camera], size) for each in observations])
            batch[key] = torch.from_numpy(frames).permute(0, 3, 1, 2).contiguous().float() / 255
        if STATE in self._config.input_features:
            is_libero = self.setup.protocol.benchmark == "libero"
            states = [_libero_state(each.state) if is_libero else each.state for each in observations]
            batch[STATE] = torch.from_numpy(np.stack(states)).float()
        return batch

    def _noise(self, observations: Sequence[Observation]) -> dict[str, Any]:
        import torch

        if self._config.type not in _TAKE_NOISE:
            return {}
        shape = (self._config.chunk_size, self._config.max_action_dim)
        noise = np.stack([each.rng().standard_normal(shape, np.float32) for each in observations])
        return {"noise": torch.from_numpy(noise).to(self._config.device)}

    def _camera_keys(self) -> dict[str, str]:
        features, cameras = self._config.image_features, list(self.setup.protocol.cameras)
        named = {"main": self.options.main_key, "wrist": self.options.wrist_key}
        if not (chosen := {camera: key for camera, key in named.items() if key}):
            return keys_by_camera(features, cameras, "Name them with -P main_key=KEY and -P wrist_key=KEY.")
        if unknown := [key for key in chosen.values() if key not in features]:
            raise unknown_name("image feature", unknown[0], features)
        return chosen

    def _refuse_misfit(self) -> None:
        config, protocol = self._config, self.setup.protocol
        if config.type in _OWN_LIBERO_STEPS and protocol.benchmark == "libero":
            raise UsageError(
                f"{config.type} needs LeRobot's own LIBERO steps and controller, which this suite lacks. "
                "Evaluate it with lerobot-eval, and `udvla-bench import` its eval_info.json."
            )
        features = {**config.input_features, **config.output_features}
        for key, size in ((STATE, len(protocol.state)), (ACTION, protocol.action.size)):
            if key in features and tuple(features[key].shape) != (size,):
                raise UsageError(
                    f"The checkpoint's {key} has {features[key].shape[0]} values, and {protocol.benchmark}'s "
                    f"has {size}. Name one that was trained for this benchmark."
                )
        if others := [
            key for key in config.input_features if key != STATE and key not in config.image_features
        ]:
            raise UsageError(f"The checkpoint needs {others[0]}. Suites give only images and {STATE}.")


def _libero_state(state: np.ndarray) -> np.ndarray:
    """LeRobot works the rotation out from a float32 quaternion, and contacts blow up its last bit."""
    half_angle = np.linalg.norm(state[3:6]) / 2
    vector = (state[3:6] * np.sinc(half_angle / np.pi) / 2).astype(np.float32)
    cosine = np.cos([half_angle]).astype(np.float32)
    sine = np.sqrt(1 - cosine * cosine)
    rotation = vector * (2 * np.arccos(cosine) / sine) if sine.any() else np.zeros(3)
    return np.concatenate([state[:3], rotation, state[6:]])
