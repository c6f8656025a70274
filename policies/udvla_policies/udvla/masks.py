"""The attention masks, for training and decoding alike.

Each mask sorts positions into groups. A query sees every key up to itself, and the later keys of its
own group; group 0 is plainly causal. PAD is never seen. `ids` are (batch, length), and `segments`
holds a `layout.Segment` for each position, in any shape that broadcasts to that.
"""

import torch
from torch import Tensor

from udvla_policies.udvla.layout import Segment
from udvla_policies.udvla.metadata import MaskName, Vocabulary


def visibility(mask: MaskName, ids: Tensor, segments: Tensor, vocabulary: Vocabulary) -> Tensor:
    """(batch, 1, query, key) booleans, as `LlamaModel` takes for `attention_mask` under SDPA."""
    groups = _groups(mask, ids, segments, vocabulary)
    columns = torch.arange(ids.shape[1], device=ids.device)
    together = (groups[:, :, None] == groups[:, None, :]) & (groups[:, :, None] > 0)
    seen = (together | (columns[:, None] >= columns)) & (ids != vocabulary.pad)[:, None, :]
    # A leading PAD would see nothing, which some attention kernels turn into NaN.
    return (seen | (~seen.any(-1, keepdim=True) & (columns[:, None] == columns)))[:, None]


def visible_until(mask: MaskName, ids: Tensor, segments: Tensor, vocabulary: Vocabulary) -> Tensor:
    """For each query, the column after the last that it sees: `visibility` without the square.

    This says everything while each group is one unbroken run, as it is in decoding.
    """
    groups = _groups(mask, ids, segments, vocabulary)
    length = ids.shape[1]
    ends_here = (groups == 0) | (groups != groups.roll(-1, dims=1))
    ends = torch.where(ends_here, torch.arange(1, length + 1, device=ids.device), length)
    return ends.flip(1).cummin(1).values.flip(1)


def positions(ids: Tensor, vocabulary: Vocabulary) -> Tensor:
    """`position_ids` that count from each row's BOS, whatever padding comes before it."""
    return ((ids != vocabulary.pad).cumsum(1) - 1).clamp(min=0)


def _groups(mask: MaskName, ids: Tensor, segments: Tensor, vocabulary: Vocabulary) -> Tensor:
    if mask == "causal":
        return torch.zeros_like(ids)
    if mask == "hybrid":
        groups = segments
    elif mask == "bidirectional":
        groups = (segments > Segment.TEXT).long()
    else:
        groups = _groups_from_markers(mask, ids, vocabulary)
    return torch.where(ids == vocabulary.pad, 0, groups)


def _groups_from_markers(mask: MaskName, ids: Tensor, vocabulary: Vocabulary) -> Tensor:
    """The authors' two masks, which follow the markers that are visible and so change with EOA."""
    opens = (ids == vocabulary.boi) | (ids == vocabulary.boa)
    closes = ids == vocabulary.eoi
    if vocabulary.eoa is not None:
        closes |= ids == vocabulary.eoa
    opened = opens.cumsum(1)
    inside = (opened > closes.cumsum(1)) | opens | closes
    if mask == "bidirectional_flag":
        return opened.clamp(max=3) * inside
    # Blocks that touch are one run, so the images and the actions all see each other.
    return ((~inside).cumsum(1) + 1) * inside
