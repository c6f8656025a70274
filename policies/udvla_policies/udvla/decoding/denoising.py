"""The mask-predict loop of both recipes, over the whole region or one part of it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from udvla_policies.udvla import masks
from udvla_policies.udvla.decoding.recipes import DenoisingRules
from udvla_policies.udvla.decoding.sampling import Sampler
from udvla_policies.udvla.inference.backbone import Head, KVCache
from udvla_policies.udvla.metadata import MaskName, Vocabulary

CacheMode = Literal["exact", "prefix", "off"]


class Slots(NamedTuple):
    """Positions `start` to `stop`, which take the ids of `head`."""

    start: int
    stop: int
    head: Head
    barred: Tensor | None = None
    """(stop - start, ids of the head): the ids that each position may not take, where they differ."""

    def logits(self, kv_cache: KVCache, states: Tensor, positions: Tensor) -> Tensor:
        logits = kv_cache.logits(states, self.head)
        if self.barred is None:
            return logits
        return logits.masked_fill_(self.barred[positions - self.start], -torch.inf)

    def moved(self, by: int) -> "Slots":
        return self._replace(start=self.start + by, stop=self.stop + by)

    def part(self, positions: slice) -> "Slots":
        start, stop = positions.start, positions.stop
        barred = None if self.barred is None else self.barred[start - self.start : stop - self.start]
        return Slots(start, stop, self.head, barred)


class Sequences(NamedTuple):
    """A batch in the middle of denoising."""

    prefix: Tensor
    """(batch, columns): all that stands before the slots."""
    state: Tensor
    """(batch, slots), with MASK where nothing is fixed yet."""
    segments: Tensor
    """(columns + slots,)."""


@dataclass(frozen=True)
class DenoisingStage:
    """One stage of `steps` steps. Its `images` and `actions` count from the first of its `size` slots."""

    vocabulary: Vocabulary
    mask: MaskName
    recipe: DenoisingRules
    steps: int
    size: int
    images: Slots | None
    actions: Slots | None
    cache: CacheMode
    early_stop: bool

    def denoise(
        self, kv_cache: KVCache, sequences: Sequences, sampler: Sampler, wants_image: NDArray[np.bool_]
    ) -> Tensor:
        """The last proposal, (batch, size). A row that stops early may leave its image unfinished."""
        result = sequences.state.clone()
        rows = kv_cache.columns[: len(result)]
        needed = self._needed_slots(wants_image, result.device)
        for step in range(1, self.steps):
            proposal, state = self.step(kv_cache, sequences, sampler, step)
            sequences = sequences._replace(state=state)
            if not self.early_stop:
                continue
            # The only wait for the device, and it comes between steps.
            working = (self._open_slots(state, with_tail=False) & needed).any(1).nonzero()[:, 0]
            # An image stage keeps its finished rows, which no further step changes, for the action stage.
            if len(working) == 0 or (len(working) < len(rows) and self.actions is not None):
                result[rows] = proposal
                if len(working) == 0:
                    return result
                kv_cache.keep(working)
                sampler.keep(working)
                rows, needed = rows[working], needed[working]
                sequences = Sequences(sequences.prefix[working], state[working], sequences.segments)
        with_images = not self.early_stop or bool(wants_image[kv_cache.rows].any())
        result[rows] = self._propose(kv_cache, sequences, sampler, self.steps, with_images)[0]
        return result

    def step(
        self, kv_cache: KVCache, sequences: Sequences, sampler: Sampler, step: int
    ) -> tuple[Tensor, Tensor]:
        """A token for every open slot, and the state in which the least confident are masked again."""
        proposal, confidence, is_open = self._propose(kv_cache, sequences, sampler, step, with_images=True)
        scores = confidence.clamp(min=1e-20).log()
        scale = self.recipe.noise_scale(step, self.steps)
        if scale and (noise := sampler.gumbel(step)) is not None:
            scores += scale * noise
        scores = torch.where(is_open, scores, torch.inf)
        still_masked = self.recipe.still_masked(is_open.sum(1, keepdim=True), self.size, step, self.steps)
        cut = scores.sort(1).values.gather(1, still_masked)
        return proposal, torch.where(scores < cut, self.vocabulary.mask, proposal)

    def _propose(
        self, kv_cache: KVCache, sequences: Sequences, sampler: Sampler, step: int, with_images: bool
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The proposal, each slot's confidence, and which slots were open."""
        state, offset = sequences.state, sequences.prefix.shape[1]
        is_open = self._open_slots(state, self.recipe.decodes_tail)
        parts = [part for part in (self.images if with_images else None, self.actions) if part is not None]
        # Taking as many slots as the schedule could have left open needs no count from the device.
        picks = [_open_first(is_open, part, self._most_open[step - 1], kv_cache.columns) for part in parts]
        ids, visible_until = self.model_input(sequences)
        reusable = self._reusable_columns(visible_until, offset) if step == 1 else kv_cache.cached
        states = kv_cache.run(ids, visible_until, torch.cat(picks, dim=1) + offset)
        kv_cache.cached = reusable
        drawn, confidence = state.clone(), torch.zeros_like(state, dtype=torch.float32)
        for part, slots, own in zip(
            parts, picks, states.split([p.shape[1] for p in picks], dim=1), strict=True
        ):
            logits = part.logits(kv_cache, own, slots)
            probabilities = logits.softmax(-1, dtype=torch.float32)
            index = sampler.draw(logits, probabilities, slots, step)
            drawn.scatter_(1, slots, part.head.ids[index])
            if self.recipe.ranks_by_best:
                confidence.scatter_(1, slots, probabilities.amax(-1))
            else:
                confidence.scatter_(1, slots, probabilities.gather(2, index[..., None])[..., 0])
        return torch.where(is_open, drawn, state), confidence, is_open

    def model_input(self, sequences: Sequences) -> tuple[Tensor, Tensor]:
        """The whole rows as the model sees them, and the column at which each token's attention ends."""
        shown = sequences.state
        if self.vocabulary.eoa is not None:
            filler = self.vocabulary.pad if self.recipe.pads_tail else self.vocabulary.mask
            shown = torch.where(after_first(shown, self.vocabulary.eoa), filler, shown)
        ids = torch.cat([sequences.prefix, shown], dim=1)
        return ids, masks.visible_until(self.mask, ids, sequences.segments, self.vocabulary)

    def _reusable_columns(self, visible_until: Tensor, offset: int) -> int:
        """Exactly reusable are the columns that see no slot, as nothing that they see will change."""
        if self.cache == "exact":
            return int((visible_until[:, :offset] <= offset).sum(1).min())
        return offset if self.cache == "prefix" else 0

    def _open_slots(self, state: Tensor, with_tail: bool) -> Tensor:
        masked = state == self.vocabulary.mask
        if with_tail or self.vocabulary.eoa is None:
            return masked
        return masked & ~after_first(state, self.vocabulary.eoa)

    def _needed_slots(self, wants_image: NDArray[np.bool_], device: torch.device) -> Tensor:
        is_action = np.arange(self.size) >= (self.size if self.actions is None else self.actions.start)
        return torch.as_tensor(wants_image[:, None] | is_action, device=device)

    @cached_property
    def _most_open(self) -> list[int]:
        """For each step, a bound on the slots that are open before it."""
        counts = [self.size]
        for step in range(1, self.steps):
            counts.append(
                int(self.recipe.still_masked(torch.tensor(counts[-1]), self.size, step, self.steps))
            )
        return [max(1, count) for count in counts]


def after_first(ids: Tensor, token: int) -> Tensor:
    """Which positions of each row come after its first `token`."""
    found = ids == token
    return found.cumsum(1) > found


def _open_first(is_open: Tensor, part: Slots, most: int, numbers: Tensor) -> Tensor:
    """(batch, n) slots of `part` that include all of its open ones, if there are `most` or fewer."""
    if most >= part.stop - part.start:
        return numbers[part.start : part.stop].expand(len(is_open), -1)
    return is_open[:, part.start : part.stop].float().topk(most, sorted=False).indices + part.start
