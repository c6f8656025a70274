"""An episode's video, and its sheet of predicted frames."""

import io
import tempfile
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path

import imageio.v2 as imageio
import numpy as np
from PIL import Image as Picture
from PIL import ImageDraw, ImageFont

from udvla_bench.core.suite import Image

_FRAME_HEIGHT = 384
_CAPTION_HEIGHT = 48
_FONT_SIZE = 16
_TILE_HEIGHT = 128
_SHEET_COLUMNS = 8
_LABEL_WIDTH = 88
_BACKGROUND = (24, 26, 32)


class VideoWriter:
    def __init__(self, fps: float, chain_length: int) -> None:
        self._chain_length = chain_length
        self._font = ImageFont.load_default(_FONT_SIZE)
        self._folder = tempfile.TemporaryDirectory()
        self._path = Path(self._folder.name, "episode.mp4")
        self._writer = imageio.get_writer(
            self._path,
            fps=fps,
            codec="libx264",
            macro_block_size=2,
            quality=None,
            output_params=["-preset", "veryfast", "-crf", "23", "-movflags", "+faststart"],
        )
        self._pairs: list[tuple[list[Image], list[Image]]] = []

    def add_frame(self, images: Mapping[str, Image], instruction: str, done: int) -> None:
        views = _side_by_side(list(images.values()), _FRAME_HEIGHT)
        frame = Picture.new("RGB", (views.width, _FRAME_HEIGHT + _CAPTION_HEIGHT), _BACKGROUND)
        frame.paste(views)
        caption = f"{done}/{self._chain_length} done   {instruction}"
        lines = textwrap.fill(caption, 2 * views.width // _FONT_SIZE - 2, max_lines=2)
        middle = _FRAME_HEIGHT + _CAPTION_HEIGHT // 2
        ImageDraw.Draw(frame).text((8, middle), lines, "white", self._font, anchor="lm")
        self._writer.append_data(np.asarray(frame))

    def add_prediction(self, predicted: Mapping[str, Image], actual: Mapping[str, Image]) -> None:
        if cameras := [camera for camera in predicted if camera in actual]:
            self._pairs.append(([predicted[name] for name in cameras], [actual[name] for name in cameras]))

    def finish(self) -> bytes:
        """The video as MP4."""
        self._writer.close()
        with self._folder:
            return self._path.read_bytes()

    def discard(self) -> None:
        self._writer.close()
        self._folder.cleanup()

    def predictions(self) -> bytes | None:
        """A PNG of predictions from across the episode, each above what then happened."""
        if not self._pairs:
            return None
        columns = np.linspace(0, len(self._pairs) - 1, min(_SHEET_COLUMNS, len(self._pairs))).round()
        predicted = [image for column in columns for image in self._pairs[int(column)][0]]
        actual = [image for column in columns for image in self._pairs[int(column)][1]]
        bottom = _side_by_side(actual, _TILE_HEIGHT)
        top = _side_by_side(predicted, _TILE_HEIGHT).resize(bottom.size)
        sheet = io.BytesIO()
        picture = Picture.new("RGB", (_LABEL_WIDTH + bottom.width, 2 * _TILE_HEIGHT), _BACKGROUND)
        for number, (label, row) in enumerate({"Predicted": top, "Real": bottom}.items()):
            picture.paste(row, (_LABEL_WIDTH, number * _TILE_HEIGHT))
            ImageDraw.Draw(picture).text((8, (number + 0.5) * _TILE_HEIGHT), label, "white", self._font, "lm")
        picture.save(sheet, "PNG")
        return sheet.getvalue()


def _side_by_side(images: Sequence[Image], height: int) -> Picture.Image:
    tiles = []
    for image in images:
        even_width = 2 * round(image.shape[1] * height / image.shape[0] / 2)
        tile = Picture.fromarray(image).resize((even_width, height), Picture.Resampling.BILINEAR)
        tiles.append(np.asarray(tile))
    return Picture.fromarray(np.hstack(tiles))
