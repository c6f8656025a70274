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


class Guess(NamedTuple):
    """What one pass says of some slots. Each is (batch, n), or (batch, n, width)."""

    slots: Tensor
    states: Tensor
    tokens: Tensor
    confidence: Tensor


class FullPass(NamedTuple):
    """What is kept of the last pass over all columns, for the passes over the action slots alone."""

    image_state: Tensor
    images: Guess | None

    def of_rows(self, rows: Tensor) -> "FullPass":
        return FullPass(self.image_state[rows], self.images and Guess(*(part[rows] for part in self.images)))


class Sequences(NamedTuple):
    """A batch in the middle of denoising."""

    prefix: Tensor
    """(batch, columns): all that stands before the slots."""
    state: Tensor
    """(batch, slots), with MASK where nothing is fixed yet."""
    segments: Tensor
    """(columns + slots,)."""
    full_pass: FullPass | None = None
    images_unchanged: bool = False
    """Whether it is known that another full pass would give the images what the last one did."""


class Step(NamedTuple):
    proposal: Tensor
    """A token for every open slot."""
    sequences: Sequences
    """With the least confident of them masked again."""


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
    refresh: int = 1
    """Every so many steps a pass is full. Between them only the action slots are computed again."""
    threshold: float | None = None
    """A slot this confident is fixed, whatever the schedule says."""

    def denoise(
        self, kv_cache: KVCache, sequences: Sequences, sampler: Sampler, wants_image: NDArray[np.bool_]
    ) -> Tensor:
        """The last proposal, (batch, size). A row that stops early may leave its image unfinished."""
        result = sequences.state.clone()
        rows = kv_cache.columns[: len(result)]
        needed = self._needed_slots(wants_image, result.device)
        for step in range(1, self.steps):
            proposal, sequences = self.step(kv_cache, sequences, sampler, step)
            if not self.early_stop:
                continue
            # The only waits for the device, and they come between steps.
            working = (self._open_slots(sequences.state, with_tail=False) & needed).any(1).nonzero()[:, 0]
            # An image stage keeps its finished rows, which no further step changes, for the action stage.
            if len(working) == 0 or (len(working) < len(rows) and self.actions is not None):
                result[rows] = proposal
                if len(working) == 0:
                    return result
                kv_cache.keep(working)
                sampler.keep(working)
                rows, needed = rows[working], needed[working]
                prefix, state, segments, full_pass, _ = sequences
                sequences = Sequences(
                    prefix[working], state[working], segments, full_pass and full_pass.of_rows(working)
                )
            sequences = sequences._replace(images_unchanged=self._are_images_unchanged(sequences))
        with_images = not self.early_stop or bool(wants_image[kv_cache.rows].any())
        result[rows] = self._propose(kv_cache, sequences, sampler, self.steps, with_images)[0]
        return result

    def step(self, kv_cache: KVCache, sequences: Sequences, sampler: Sampler, step: int) -> Step:
        proposal, confidence, is_open, full_pass = self._propose(kv_cache, sequences, sampler, step, True)
        scores = confidence.clamp(min=1e-20).log()
        scale = self.recipe.noise_scale(step, self.steps)
        if scale and (noise := sampler.gumbel(step)) is not None:
            scores += scale * noise
        scores = torch.where(is_open, scores, torch.inf)
        still_masked = self.recipe.still_masked(is_open.sum(1, keepdim=True), self.size, step, self.steps)
        masked = scores < scores.sort(1).values.gather(1, still_masked)
        if self.threshold is not None:
            masked &= confidence < self.threshold
        state = torch.where(masked, self.vocabulary.mask, proposal)
        return Step(proposal, Sequences(sequences.prefix, state, sequences.segments, full_pass))

    def _propose(
        self, kv_cache: KVCache, sequences: Sequences, sampler: Sampler, step: int, with_images: bool
    ) -> tuple[Tensor, Tensor, Tensor, FullPass]:
        """The proposal, each slot's confidence, which slots were open, and the last full pass."""
        state, kept = sequences.state, sequences.full_pass
        is_open = self._open_slots(state, self.recipe.decodes_tail)
        is_due = (step - 1) % self.refresh == 0
        images = self.images if with_images else None
        if kept is None or self.actions is None or (is_due and not sequences.images_unchanged):
            guesses = self._run(kv_cache, sequences, sampler, step, is_open, [images, self.actions])
            kept = FullPass(state[:, : self._first_action], guesses[0] if images else None)
        else:
            guesses = self._run(
                kv_cache, sequences, sampler, step, is_open, [self.actions], from_actions=True
            )
            if images and kept.images:
                if is_due:  # The states are those that a full pass would give, but each step draws anew.
                    redrawn = self._guess(
                        kv_cache, images, kept.images.slots, kept.images.states, sampler, step
                    )
                    kept = kept._replace(images=redrawn)
                guesses += filter(None, [kept.images])
        drawn, confidence = state.clone(), torch.zeros_like(state, dtype=torch.float32)
        for guess in guesses:
            drawn.scatter_(1, guess.slots, guess.tokens)
            confidence.scatter_(1, guess.slots, guess.confidence)
        return torch.where(is_open, drawn, state), confidence, is_open, kept

    def _run(
        self,
        kv_cache: KVCache,
        sequences: Sequences,
        sampler: Sampler,
        step: int,
        is_open: Tensor,
        wanted: list[Slots | None],
        *,
        from_actions: bool = False,
    ) -> list[Guess]:
        """One pass. With `from_actions`, every column before the action block keeps its keys and values."""
        parts, offset = [part for part in wanted if part is not None], sequences.prefix.shape[1]
        # Taking as many slots as the schedule could have left open needs no count from the device.
        picks = [_open_first(is_open, part, self._most_open[step - 1], kv_cache.columns) for part in parts]
        ids, visible_until = self.model_input(sequences)
        reusable = self._reusable_columns(visible_until, offset) if step == 1 else kv_cache.cached
        if from_actions:
            kv_cache.cached = offset + self._first_action
        states = kv_cache.run(ids, visible_until, torch.cat(picks, dim=1) + offset)
        kv_cache.cached = reusable
        pieces = zip(parts, picks, states.split([each.shape[1] for each in picks], dim=1), strict=True)
        return [self._guess(kv_cache, *piece, sampler, step) for piece in pieces]

    def _guess(
        self, kv_cache: KVCache, part: Slots, slots: Tensor, states: Tensor, sampler: Sampler, step: int
    ) -> Guess:
        logits = part.logits(kv_cache, states, slots)
        probabilities = logits.softmax(-1, dtype=torch.float32)
        index = sampler.draw(logits, probabilities, slots, step)
        if self.recipe.ranks_by_best:
            return Guess(slots, states, part.head.ids[index], probabilities.amax(-1))
        return Guess(slots, states, part.head.ids[index], probabilities.gather(2, index[..., None])[..., 0])

    def _are_images_unchanged(self, sequences: Sequences) -> bool:
        """Under these masks an image never sees an action, so only its own slots can change it."""
        if self.mask not in ("causal", "hybrid") or self.cache == "off" or not (self.images and self.actions):
            return False
        kept = sequences.full_pass
        return kept is not None and torch.equal(kept.image_state, sequences.state[:, : self._first_action])

    @property
    def _first_action(self) -> int:
        """The slot of BOA, whose state predicts the first action."""
        return self.size if self.actions is None else self.actions.start - 1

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
