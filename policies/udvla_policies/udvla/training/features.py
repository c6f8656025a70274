"""What each image and action code stands for, as a few numbers that a linear map can make use of."""

import numpy as np
import torch
from scipy.fft import dct
from torch import Tensor

from udvla_policies.udvla.tokenization.dct_slots import DctSlotTokenizer
from udvla_policies.udvla.tokenization.learned import CODES_PER_TOKEN, numbers_of_codes
from udvla_policies.udvla.tokenization.patches import PatchTokenizer
from udvla_policies.udvla.training.fitting import Encoding

_COMPONENTS = 48
_IMAGE_FREQUENCIES = 4
_LEVEL_FREQUENCIES = 8
_POSITION_SIZE = 0.5


def code_features(encoding: Encoding) -> Tensor:
    """(vocabulary, features), with zeros for words and markers. Emu3's codes have no such features."""
    vocabulary, tokenizers = encoding.metadata.vocabulary, encoding.tokenizers
    ids = list(vocabulary.image.ids)
    if isinstance(tokenizers.vision, PatchTokenizer):
        blocks = list(map(_patch_features, tokenizers.vision.codebooks.values()))
    else:
        blocks = [_learned_features()] * (len(ids) // CODES_PER_TOKEN)
    if isinstance(tokenizers.action, DctSlotTokenizer):
        ids += vocabulary.action.ids
        blocks.append(_unit_rows(_cosines(tokenizers.action.size, _LEVEL_FREQUENCIES).T))
    coded = torch.block_diag(*blocks)
    return torch.zeros(vocabulary.size, coded.shape[1]).index_copy(0, torch.tensor(ids), coded)


def _patch_features(codebook: Tensor) -> Tensor:
    """Each entry's look, its position, and what it adds to the low frequencies of the whole image.

    Summed over an image, the last part says where each colour is, which a model otherwise takes
    long to work out from looks and positions.
    """
    rows, columns, entries, side, _, _ = codebook.shape
    pixels = codebook.float()
    flat = pixels.reshape(rows * columns * entries, -1)
    left, strengths, _ = torch.linalg.svd(flat - flat.mean(0), full_matrices=False)
    looks = (left * strengths.sqrt())[:, :_COMPONENTS]
    down, across = (
        _cosines(count * side, _IMAGE_FREQUENCIES).view(-1, count, side) for count in (rows, columns)
    )
    spectrum = torch.einsum("ari,bcj,rceijk->rceabk", down, across, pixels).reshape(len(flat), -1)
    position = torch.eye(rows * columns).repeat_interleave(entries, dim=0)
    return torch.cat([_unit_rows(looks), _POSITION_SIZE * position, _unit_rows(spectrum)], dim=1)


def _learned_features() -> Tensor:
    """Those of one token's codes: its numbers, their squares, and a constant that tells its position."""
    numbers = numbers_of_codes()
    squares = numbers.square() - numbers.square().mean()
    return torch.cat([_unit_rows(numbers), squares, torch.full((len(numbers), 1), _POSITION_SIZE)], dim=1)


def _cosines(length: int, count: int) -> Tensor:
    return torch.tensor(dct(np.eye(length), axis=0, norm="ortho")[:count], dtype=torch.float32)


def _unit_rows(features: Tensor) -> Tensor:
    """Scaled so that the rows' mean square length is 1."""
    return features / features.square().sum(1).mean().sqrt().clamp(min=1e-9)
