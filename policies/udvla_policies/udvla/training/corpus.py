"""The data as tokens: written once, in parts, and then read from disk a batch at a time."""

import io
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from filelock import FileLock, Timeout
from numpy.typing import NDArray

from udvla_bench import Trajectory, UsageError
from udvla_bench.toolkit import Demonstrations, Progress, write_atomically
from udvla_policies.udvla.actions import normalise
from udvla_policies.udvla.checkpoint import open_checkpoint, save_encoding
from udvla_policies.udvla.layout import TokenLayout
from udvla_policies.udvla.metadata import METADATA_FILE
from udvla_policies.udvla.tokenization.base import resize
from udvla_policies.udvla.training.augmentation import augment
from udvla_policies.udvla.training.fitting import Encoding, fit_encoding, no_windows
from udvla_policies.udvla.training.recipe import Augmentation, Recipe
from udvla_policies.udvla.training.windows import cut_windows

_PART_TRAJECTORIES = 256
_OPEN_PARTS = 200
_GOLDEN_RATIO = (5**0.5 - 1) / 2


def prepare_encoding(recipe: Recipe, data: Demonstrations, folder: Path, shown: bool) -> Encoding:
    """Fit the tokenizers into `folder`, unless another training has, and load them."""
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / "fitting.lock"):
        if not (folder / METADATA_FILE).exists():
            progress = Progress(
                "Fitting the encoder",
                recipe.encoder.steps if recipe.encoder else 0,
                shown=shown and bool(recipe.encoder),
            )
            with TemporaryDirectory() as scratch, progress:
                save_encoding(folder, *fit_encoding(recipe, data, Path(scratch), progress.advance))
    saved = open_checkpoint(str(folder), data.protocol.benchmark)
    return Encoding(saved.metadata, saved.load_tokenizers())


def tokenise(
    data: Demonstrations,
    encoding: Encoding,
    augmentation: Augmentation | None,
    folder: Path,
    shown: bool,
) -> list[Path]:
    """The files of all parts. Processes that call this together share the work, a part at a time."""
    starts = range(0, len(data), _PART_TRAJECTORIES)
    parts = {folder / f"windows-{start:08}.npy": slice(start, start + _PART_TRAJECTORIES) for start in starts}
    with Progress("Tokenising", len(parts), shown=shown) as progress:
        # The second round waits for the parts that others held, and writes any whose writer died.
        for patient in (False, True):
            for path, part in parts.items():
                with suppress(Timeout), FileLock(path.with_suffix(".lock"), blocking=patient):
                    if not path.exists():
                        _write_part(path, data, part, encoding, augmentation)
                if not patient:
                    progress.advance()
    return list(parts)


class Corpus:
    """Holds 8 bytes for each window in memory; the windows themselves stay on disk."""

    def __init__(self, parts: list[Path], emphasis: tuple[float, ...], encoding: Encoding) -> None:
        self._parts = parts
        self._pad = encoding.metadata.vocabulary.pad
        self._open = lru_cache(_OPEN_PARTS)(_open_part)
        lengths = [
            np.linalg.norm(self._open(path)["motion"][:, : len(emphasis)] * np.array(emphasis), axis=1)
            for path in parts
        ]
        self._starts = np.cumsum([0, *map(len, lengths)])
        self._cumulative = np.cumsum(1 + np.concatenate(lengths))
        if not len(self):
            raise no_windows(encoding.metadata.actions.horizon)

    def __len__(self) -> int:
        return len(self._cumulative)

    def draw(self, first: int, count: int, phase: float) -> dict[str, NDArray[np.int64]]:
        """The ids of draws `first` onward in the endless order that `phase`, from 0 to 1, selects.

        Stepping by the golden ratio visits the windows as evenly as shuffled epochs would, in
        proportion to their weights, and needs no state to resume from.
        """
        points = (phase + _GOLDEN_RATIO * np.arange(first, first + count)) % 1
        windows = np.searchsorted(self._cumulative, points * self._cumulative[-1])
        parts = np.searchsorted(self._starts, windows, side="right") - 1
        rows = [
            self._open(self._parts[part])[window - self._starts[part]]
            for part, window in zip(parts, windows, strict=True)
        ]
        texts = [row["text"][row["text"] != self._pad] for row in rows]
        blocks = {name: np.stack([row[name] for row in rows]) for name in ("current", "future", "action")}
        blocks["text"] = _pad_left(texts, self._pad)
        return {name: ids.astype(np.int64) for name, ids in blocks.items()}


def _write_part(
    path: Path, data: Demonstrations, part: slice, encoding: Encoding, augmentation: Augmentation | None
) -> None:
    layout, random = TokenLayout(encoding.metadata), np.random.default_rng(part.start)
    pieces = [
        piece
        for trajectory in data.read(list(layout.cameras), part)
        for piece in _encode(trajectory, encoding, layout, augmentation, random)
    ]
    columns = {
        name: np.concatenate([piece[name] for piece in pieces]) for name in pieces[0] if name != "text"
    }
    texts = _pad_left([piece["text"] for piece in pieces], layout.vocabulary.pad)
    columns["text"] = texts.repeat([len(piece["action"]) for piece in pieces], axis=0)
    fields = [
        (name, "f4" if name == "motion" else "i4", values.shape[1:]) for name, values in columns.items()
    ]
    content = io.BytesIO()
    np.save(content, np.rec.fromarrays(list(columns.values()), dtype=fields))
    write_atomically(path, content.getvalue())


def _encode(
    trajectory: Trajectory,
    encoding: Encoding,
    layout: TokenLayout,
    augmentation: Augmentation | None,
    random: np.random.Generator,
) -> Iterator[dict[str, NDArray]]:
    """The trajectory and then each changed copy: its `text`, and a row for each window of the rest."""
    metadata, tokenizers = encoding
    windows = cut_windows(trajectory, metadata.actions.horizon)
    chunks = normalise(windows.chunks, metadata.actions)
    codes = [tokenizers.action.encode(chunk) for chunk in chunks]
    room = metadata.actions.slots - (metadata.vocabulary.eoa is not None)
    fits = np.array([len(chunk) <= room for chunk in codes], dtype=bool)
    needed, order = np.unique([windows.current[fits], windows.future[fits]], return_inverse=True)
    current, future = order.reshape(2, -1)
    frames = {
        name: np.array([resize(image, camera.size) for image in trajectory.images[name][needed]])
        for name, camera in layout.cameras.items()
    }
    blocks = _image_blocks(frames, encoding, layout)
    actions = [layout.action_block(chunk) for chunk in codes if len(chunk) <= room]
    piece = {
        "text": np.array([metadata.vocabulary.bos, *tokenizers.text.encode(trajectory.instruction)]),
        "current": blocks[current],
        "future": blocks[future],
        "action": np.reshape(actions, (-1, layout.action_length)),
        "motion": chunks[fits].mean(axis=1),
    }
    yield piece
    if augmentation and fits.any():
        for _ in range(augmentation.copies):
            changed = {
                name: (255 * augment(images[current], name, augmentation, random)).round().byte().numpy()
                for name, images in frames.items()
            }
            yield piece | {"current": _image_blocks(changed, encoding, layout)}


def _image_blocks(
    frames: Mapping[str, NDArray[np.uint8]], encoding: Encoding, layout: TokenLayout
) -> NDArray:
    if not any(map(len, frames.values())):
        return np.zeros((0, layout.image_length), np.int64)
    encode = encoding.tokenizers.vision.encode_in_bulk
    return layout.image_blocks({name: encode(images, name) for name, images in frames.items()})


def _pad_left(texts: list[NDArray], pad: int) -> NDArray[np.int64]:
    padded = np.full((len(texts), max(map(len, texts))), pad)
    for row, text in zip(padded, texts, strict=True):
        row[len(row) - len(text) :] = text
    return padded


def _open_part(path: Path) -> NDArray[np.void]:
    try:
        return np.load(path, mmap_mode="r").view(np.ndarray)
    except (OSError, ValueError, EOFError) as error:
        raise UsageError(f"{path} is damaged ({error}). Delete it, and it will be written again.") from None
