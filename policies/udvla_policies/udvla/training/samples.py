"""From clean windows to what the model is shown and what it must predict."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from udvla_policies.udvla.layout import Ids, TokenLayout
from udvla_policies.udvla.metadata import Metadata
from udvla_policies.udvla.training.recipe import Recipe

NO_LABEL = -100
_LEAST_HIDDEN_SHARE = 0.1


class Batch(NamedTuple):
    ids: Ids
    labels: Ids
    """Not shifted: the true id of each position to predict, and NO_LABEL elsewhere."""
    segments: Ids


class BatchMaker:
    def __init__(self, recipe: Recipe, metadata: Metadata) -> None:
        self._recipe = recipe
        self._layout = TokenLayout(metadata)
        self._vocabulary = vocabulary = metadata.vocabulary
        self._markers = [vocabulary.boi, vocabulary.eoi, vocabulary.boa]

    def make(self, windows: Mapping[str, Ids], random: np.random.Generator) -> Batch:
        """`windows` holds the blocks `text`, `current`, `future` and `action`, each (batch, length)."""
        recipe = self._recipe
        prompt = np.concatenate([windows["text"], windows["current"]], axis=1)
        shown, labels = [prompt], [np.full_like(prompt, NO_LABEL)]
        blocks = [] if recipe.visual_target == "none" else [recipe.visual_target]
        for name in [*blocks, "action"] if recipe.stage == 2 else blocks:
            block = windows[name]
            # MASK in a clean block is the filler after EOA.
            real = block != self._vocabulary.mask
            content = real & ~np.isin(block, self._markers)
            whole = random.random((len(block), 1)) < recipe.masking.hide_all
            if recipe.objective == "diffusion":
                picked = _pick_cosine_share(real, random) & (content | recipe.masking.hide_markers)
                predicted = np.where(whole, content, picked)
                shown.append(np.where(predicted, self._vocabulary.mask, block))
            else:
                predicted = content
                shown.append(np.where(whole & (name != "action"), np.roll(block, 1, axis=0), block))
            labels.append(np.where(predicted, block, NO_LABEL))
        ids = np.concatenate(shown, axis=1)
        segments = self._layout.segments(prompt.shape[1])[: ids.shape[1]]
        return Batch(ids, np.concatenate(labels, axis=1), segments)


def _pick_cosine_share(real: NDArray[np.bool_], random: np.random.Generator) -> NDArray[np.bool_]:
    """In each row, a random max(0.1, cos(u pi / 2)) of the real positions, for u uniform from 0 to 1."""
    shares = np.maximum(np.cos(random.random((len(real), 1)) * np.pi / 2), _LEAST_HIDDEN_SHARE)
    ranks = np.where(real, random.random(real.shape), 2).argsort(axis=1).argsort(axis=1)
    return ranks < np.round(shares * real.sum(axis=1, keepdims=True))
