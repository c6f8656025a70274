"""A model's tokenizers, normalisation and id map: fitted to the data, or taken from the start checkpoint."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import tokenizers
from numpy.typing import NDArray

from udvla_bench import UsageError
from udvla_bench.toolkit import Demonstrations, unknown_name
from udvla_policies.udvla.actions import normalise
from udvla_policies.udvla.checkpoint import open_checkpoint
from udvla_policies.udvla.metadata import (
    ActionFormat,
    Camera,
    Gripper,
    Metadata,
    TokenizerKinds,
    Vocabulary,
)
from udvla_policies.udvla.tokenization.base import ActionTokenizer, Tokenizers, VisionTokenizer, resize
from udvla_policies.udvla.tokenization.dct_slots import DctSlotTokenizer
from udvla_policies.udvla.tokenization.fast import FastTokenizer, quantise, spell
from udvla_policies.udvla.tokenization.learned import SIDE_MULTIPLE
from udvla_policies.udvla.tokenization.patches import PatchTokenizer
from udvla_policies.udvla.tokenization.words import WordTokenizer
from udvla_policies.udvla.training.encoder import fit_learned_tokenizer
from udvla_policies.udvla.training.recipe import Actions, Recipe, Start
from udvla_policies.udvla.training.windows import cut_windows, evenly

# Fitting reads an even sample of the data, so that its memory does not grow with the data.
_SAMPLED_TRAJECTORIES = 2000
_WINDOWS_PER_TRAJECTORY = 50
_FRAMES_PER_TRAJECTORY = 8
_MAX_IMAGE_TOKENS = 4096


class Encoding(NamedTuple):
    """How data becomes ids. The metadata's mask, visual target and objective are not yet the recipe's."""

    metadata: Metadata
    tokenizers: Tokenizers


class _FittedActions(NamedTuple):
    form: ActionFormat
    tokenizer: ActionTokenizer


def fit_encoding(
    recipe: Recipe, data: Demonstrations, scratch: Path, report: Callable[[str], None]
) -> Encoding:
    """`scratch` is a folder for files on the way. `report` follows each step of a learned tokenizer."""
    if recipe.start:
        return _inherit(recipe.start, recipe.actions, data, scratch)
    cameras = _cameras(recipe, data)
    settings = recipe.actions or Actions()
    actions = _fit_actions(settings, data)
    text = WordTokenizer.fit(trajectory.instruction for trajectory in data.read(cameras=()))
    vision: VisionTokenizer
    if recipe.encoder:
        sizes = {name: camera.size for name, camera in cameras.items()}
        vision = fit_learned_tokenizer(recipe, data, sizes, text, actions.form, report)
    else:
        vision = PatchTokenizer.fit(_sample_frames(data, cameras), recipe.images.patch, recipe.images.codes)
    metadata = Metadata(
        benchmark=data.protocol.benchmark,
        vocabulary=Vocabulary.compact(
            text.size, vision.size, actions.tokenizer.size, eoa=settings.tokenizer == "fast"
        ),
        tokenizers=TokenizerKinds(
            text="words", vision="learned" if recipe.encoder else "patches", action=settings.tokenizer
        ),
        cameras=cameras,
        actions=actions.form,
        mask="hybrid",
    )
    return Encoding(metadata, Tokenizers(text, vision, actions.tokenizer))


def _inherit(start: Start, settings: Actions | None, data: Demonstrations, scratch: Path) -> Encoding:
    checkpoint = open_checkpoint(start.checkpoint, data.protocol.benchmark)
    metadata, action_tokenizer = checkpoint.metadata, start.action_tokenizer
    changes: dict[str, object] = {"benchmark": data.protocol.benchmark}
    if settings:
        actions = _fit_actions(settings, data)
        changes |= _action_changes(metadata, settings, actions)
        actions.tokenizer.save(scratch)
        action_tokenizer = str(scratch)
    elif metadata.actions.convention != data.protocol.action.convention:
        raise UsageError(
            f"{start.checkpoint} acts in {metadata.actions.convention}, and the data in "
            f"{data.protocol.action.convention}. Add an [actions] table to fit the action tokenizer anew."
        )
    metadata = metadata.model_copy(update=changes)
    checkpoint = replace(checkpoint, metadata=metadata)
    folders = checkpoint.tokenizer_folders(
        {"text": start.text_tokenizer, "vision": start.vision_tokenizer, "action": action_tokenizer}
    )
    return Encoding(metadata, checkpoint.load_tokenizers(folders))


def _action_changes(metadata: Metadata, settings: Actions, actions: _FittedActions) -> dict[str, object]:
    """What a new action tokenizer changes in the metadata of weights whose ids are already laid out."""
    vocabulary = metadata.vocabulary
    if actions.tokenizer.size > vocabulary.action.count or (
        settings.tokenizer == "fast" and not vocabulary.eoa
    ):
        raise UsageError(
            f"The start checkpoint has {vocabulary.action.count} ids for {metadata.tokenizers.action}, "
            f"which do not hold this {settings.tokenizer} tokenizer. Give [actions] its settings."
        )
    if settings.tokenizer == "dct_slots":
        vocabulary = vocabulary.model_copy(update={"eoa": None, "extra_action_ids": ()})
    codes = vocabulary.action.model_copy(update={"count": actions.tokenizer.size})
    return {
        "actions": actions.form,
        "vocabulary": vocabulary.model_copy(update={"action": codes}),
        "tokenizers": metadata.tokenizers.model_copy(update={"action": settings.tokenizer}),
    }


def _cameras(recipe: Recipe, data: Demonstrations) -> dict[str, Camera]:
    cameras, patch = {}, SIDE_MULTIPLE if recipe.encoder else recipe.images.patch
    for name, (height, width) in (recipe.images.cameras or data.cameras).items():
        rows, columns = height // patch, width // patch
        if height % patch or width % patch or rows * columns > _MAX_IMAGE_TOKENS:
            raise UsageError(
                f"The {name} camera's {height} x {width} pixels must be a whole number of patches of "
                f"{patch}, and at most {_MAX_IMAGE_TOKENS}. Set its size in images.cameras."
            )
        grid = (1, recipe.encoder.tokens) if recipe.encoder else (rows, columns)
        cameras[name] = Camera(size=(height, width), grid=grid)
    for name in recipe.augmentation.shift if recipe.augmentation else ():
        if name not in cameras:
            raise unknown_name("camera in augmentation.shift", name, cameras)
    return cameras


def _sample_frames(data: Demonstrations, cameras: dict[str, Camera]) -> dict[str, NDArray[np.uint8]]:
    frames: dict[str, list[NDArray[np.uint8]]] = {name: [] for name in cameras}
    for trajectory in data.read(list(cameras), evenly(len(data), _SAMPLED_TRAJECTORIES)):
        for name, images in trajectory.images.items():
            sample = images[evenly(len(images), _FRAMES_PER_TRAJECTORY)]
            frames[name] += [resize(image.copy(), cameras[name].size) for image in sample]
    return {name: np.stack(images) for name, images in frames.items()}


def _fit_actions(settings: Actions, data: Demonstrations) -> _FittedActions:
    chunks = _sample_chunks(data, settings.horizon)
    low, high = np.percentile(chunks, [settings.percentile, 100 - settings.percentile], axis=(0, 1))
    space = data.protocol.action
    opens_upward = all((part.open or 0) >= (part.closed or 0) for part in space.assumed_parts)
    form = ActionFormat(
        convention=space.convention,
        horizon=settings.horizon,
        slots=1,
        low=low.tolist(),
        high=high.tolist(),
        gripper=Gripper(threshold=settings.gripper_threshold, open=1 if opens_upward else -1),
    )
    normalised = normalise(chunks, form)
    tokenizer: ActionTokenizer
    if settings.tokenizer == "fast":
        tokenizer = _fit_fast(normalised, settings)
        slots = 1 + max(len(tokenizer.encode(chunk)) for chunk in normalised)
    else:
        tokenizer = DctSlotTokenizer.fit(normalised, settings.frequencies, settings.scale)
        slots = len(tokenizer.slots)
    if not slots:
        raise UsageError("The actions in the data never vary, so there is nothing to learn. Name other data.")
    return _FittedActions(form.model_copy(update={"slots": slots}), tokenizer)


def _sample_chunks(data: Demonstrations, horizon: int) -> NDArray[np.float32]:
    sample = []
    for trajectory in data.read((), evenly(len(data), _SAMPLED_TRAJECTORIES)):
        chunks = cut_windows(trajectory, horizon).chunks
        sample += list(chunks[evenly(len(chunks), _WINDOWS_PER_TRAJECTORY)].copy())
    if not sample:
        raise no_windows(horizon)
    return np.stack(sample)


def no_windows(horizon: int) -> UsageError:
    return UsageError(
        f"The data has no window of {horizon} expert actions between two frames. "
        "Collect it with less noise, and with a frame stride that divides the horizon."
    )


def _fit_fast(chunks: NDArray[np.float64], settings: Actions) -> FastTokenizer:
    from tokenizers.trainers import BpeTrainer

    coefficients = quantise(chunks, settings.scale)
    min_token = int(coefficients.min())
    bpe = tokenizers.Tokenizer(tokenizers.models.BPE())
    bpe.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    bpe.decoder = tokenizers.decoders.ByteLevel()
    trainer = BpeTrainer(
        vocab_size=settings.vocabulary,
        min_frequency=2,
        initial_alphabet=tokenizers.pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    bpe.train_from_iterator((spell(chunk, min_token) for chunk in coefficients), trainer)
    return FastTokenizer(bpe, settings.scale, min_token)
