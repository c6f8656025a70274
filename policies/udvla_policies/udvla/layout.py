"""Where each token of a sequence stands.

    PAD... BOS instruction | current image blocks | target image blocks | BOA actions [EOA filler...]
    \\______________ prompt ______________________/ \\_______________ region _______________________/

Rows are padded on the left, so that all but the text lines up across a batch. The token of
position i is predicted from the model's output at position i - 1.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum

import numpy as np
from numpy.typing import ArrayLike, NDArray

from udvla_policies.udvla.metadata import Camera, Metadata, RecipeName

Ids = NDArray[np.int64]


class Segment(IntEnum):
    PAD = -1
    TEXT = 0
    CURRENT = 1
    TARGET = 2
    ACTION = 3


@dataclass(frozen=True, eq=False)
class Span:
    """Slots `start` to `stop` of the region, and the ids that they may take."""

    start: int
    stop: int
    choices: Ids


class TokenLayout:
    def __init__(self, metadata: Metadata) -> None:
        self.vocabulary = metadata.vocabulary
        self.cameras = metadata.cameras
        self.code_slots: dict[str, slice] = {}
        """Where each camera's codes stand within the image blocks."""
        blocks: list[int] = []
        for name, camera in self.cameras.items():
            opening, closing = self._frame(camera)
            start, count = len(blocks) + len(opening), camera.grid[0] * camera.grid[1]
            self.code_slots[name] = slice(start, start + count)
            blocks += opening + [self.vocabulary.mask] * count + closing
        self._blank_images = np.array(blocks, dtype=np.int64)
        self.image_length = len(blocks)
        self.target_length = 0 if metadata.visual_target == "none" else self.image_length
        self.action_length = 1 + metadata.actions.slots
        self.region_length = self.target_length + self.action_length

    def _frame(self, camera: Camera) -> tuple[list[int], list[int]]:
        vocabulary, text = self.vocabulary, self.vocabulary.size_text
        if text is None:
            return [vocabulary.boi], [vocabulary.eoi]
        size = [
            text.times if sign == "*" else text.zero + int(sign) for sign in "1*{}*{}".format(*camera.grid)
        ]
        return [vocabulary.boi, *size, text.img], [text.eof, vocabulary.eoi]

    def image_blocks(self, codes: Mapping[str, NDArray[np.integer]]) -> Ids:
        """(batch, image_length) ids, from each camera's codes, (batch, rows, columns) or flattened."""
        batch = len(next(iter(codes.values())))
        blocks = np.tile(self._blank_images, (batch, 1))
        image = self.vocabulary.image
        for name, slots in self.code_slots.items():
            blocks[:, slots] = image.first + image.step * codes[name].reshape(batch, -1).astype(np.int64)
        return blocks

    def first_codes(self) -> Ids:
        """With `codes_per_slot`, the first code of each slot of the image blocks, and -1 at markers."""
        count = self.vocabulary.codes_per_slot
        assert count
        slots = np.concatenate(
            [np.arange(self.image_length)[self.code_slots[name]] for name in sorted(self.cameras)]
        )
        firsts = np.full(self.image_length, -1)
        firsts[slots] = count * np.arange(len(slots))
        return firsts

    def prompts(
        self, texts: Sequence[Sequence[int]], codes: Mapping[str, NDArray[np.integer]], text_multiple: int = 1
    ) -> Ids:
        """(batch, length) ids. BOS and the text are padded to a multiple of `text_multiple`."""
        width = -(-(1 + max(map(len, texts))) // text_multiple) * text_multiple
        padded = [
            [self.vocabulary.pad] * (width - 1 - len(text)) + [self.vocabulary.bos, *text] for text in texts
        ]
        return np.concatenate([np.array(padded, dtype=np.int64), self.image_blocks(codes)], axis=1)

    def action_block(self, codes: ArrayLike, filler: int | None = None) -> Ids:
        """(action_length,) ids: BOA, one chunk's codes, EOA if there is one, then `filler` or MASK."""
        vocabulary = self.vocabulary
        ids = vocabulary.action.first + vocabulary.action.step * np.asarray(codes, dtype=np.int64)
        used = [vocabulary.boa, *ids.tolist()] + ([] if vocabulary.eoa is None else [vocabulary.eoa])
        spare = self.action_length - len(used)
        if spare < 0:
            raise ValueError(f"{len(ids)} action tokens do not fit in {self.action_length - 1} slots")
        return np.array(used + [vocabulary.mask if filler is None else filler] * spare, dtype=np.int64)

    def segments(self, prompt_length: int) -> Ids:
        """The `Segment` of each column of prompt and region. The masks find PAD from the ids."""
        lengths = [
            prompt_length - self.image_length,
            self.image_length,
            self.target_length,
            self.action_length,
        ]
        return np.repeat([Segment.TEXT, Segment.CURRENT, Segment.TARGET, Segment.ACTION], lengths)

    def blank_region(self, recipe: RecipeName) -> Ids:
        """The region before decoding. The released recipe also generates the size text, IMG and EOF."""
        vocabulary, images = self.vocabulary, self._blank_images[: self.target_length]
        if recipe == "released":
            images = np.where(np.isin(images, [vocabulary.boi, vocabulary.eoi]), images, vocabulary.mask)
        return np.concatenate([images, [vocabulary.boa], [vocabulary.mask] * (self.action_length - 1)])

    def image_span(self, recipe: RecipeName) -> Span:
        extra = self.vocabulary.extra_image_ids if recipe == "released" else ()
        return Span(1, self.target_length - 1, np.sort([*self.vocabulary.image.ids, *extra]))

    def action_span(self, recipe: RecipeName) -> Span:
        extra = self.vocabulary.extra_action_ids if recipe == "released" else ()
        end = () if self.vocabulary.eoa is None else (self.vocabulary.eoa,)
        choices = np.sort([*self.vocabulary.action.ids, *extra, *end])
        return Span(self.target_length + 1, self.region_length, choices)

    def read_action_codes(self, region: Ids) -> list[int]:
        """The codes between BOA and the first EOA of one decoded region."""
        ids, action = region[self.target_length + 1 :].tolist(), self.vocabulary.action
        if self.vocabulary.eoa in ids:
            ids = ids[: ids.index(self.vocabulary.eoa)]
        return [(token - action.first) * action.step for token in ids]

    def read_image_codes(self, region: Ids) -> dict[str, Ids]:
        """Each camera's (rows, columns) codes in one decoded region. A slot that holds no code reads as 0."""
        image = self.vocabulary.image
        codes = (region[: self.target_length] - image.first) * image.step
        codes = np.where((codes >= 0) & (codes < image.count), codes, 0)
        return {
            name: codes[slots].reshape(self.cameras[name].grid) for name, slots in self.code_slots.items()
        }
