"""Resizing a frame without changing its proportions."""

import numpy as np
import PIL.Image

from udvla_bench.core.suite import Image


def fit_image(
    image: Image,
    size: tuple[int, int] | None,
    resampling: PIL.Image.Resampling = PIL.Image.Resampling.BILINEAR,
) -> Image:
    """Scale to fit (height, width), centred on black. None keeps the size."""
    if size is None or image.shape[:2] == size:
        return image
    shrink = max(image.shape[0] / size[0], image.shape[1] / size[1])
    height, width = (max(1, int(side / shrink)) for side in image.shape[:2])
    top, left = (size[0] - height) // 2, (size[1] - width) // 2
    fitted = np.zeros((*size, 3), dtype=np.uint8)
    scaled = PIL.Image.fromarray(image).resize((width, height), resampling)
    fitted[top : top + height, left : left + width] = np.asarray(scaled)
    return fitted
