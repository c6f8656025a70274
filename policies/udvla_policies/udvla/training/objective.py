"""The loss: shifted cross-entropy at the labelled positions, with a lower weight for image codes."""

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import LlamaForCausalLM

from udvla_policies.udvla.layout import Segment, TokenLayout
from udvla_policies.udvla.masks import positions, visibility
from udvla_policies.udvla.metadata import CodeRange, Metadata
from udvla_policies.udvla.training.recipe import Loss
from udvla_policies.udvla.training.samples import NO_LABEL


class Objective(nn.Module):
    def __init__(self, llama: LlamaForCausalLM, metadata: Metadata, settings: Loss) -> None:
        super().__init__()
        self.llama = llama
        self._mask, self._vocabulary, self._settings = metadata.mask, metadata.vocabulary, settings
        self._layout = TokenLayout(metadata)

    def forward(self, ids: Tensor, labels: Tensor, segments: Tensor) -> Tensor:
        """The summed losses of the image codes and of the other labels, (2,). See `mean`."""
        hidden = self.llama.model(
            input_ids=ids,
            attention_mask=visibility(self._mask, ids, segments, self._vocabulary),
            position_ids=positions(ids, self._vocabulary),
            use_cache=False,
        ).last_hidden_state
        if self._vocabulary.codes_per_slot:
            return self._slot_losses(hidden[:, :-1], labels[:, 1:], segments[1:])
        labelled = labels[:, 1:] != NO_LABEL
        targets = labels[:, 1:][labelled]
        log_probabilities = self.llama.lm_head(hidden[:, :-1][labelled]).float().log_softmax(-1)
        losses = self._cross_entropy(log_probabilities, targets, self._vocabulary.action)
        visual = _within(targets, self._vocabulary.image)
        return torch.stack([(losses * visual).sum(), (losses * ~visual).sum()])

    def count(self, labels: Tensor) -> Tensor:
        """How many labels each of the two sums covers."""
        visual = _within(labels, self._vocabulary.image).sum()
        return torch.stack([visual, (labels != NO_LABEL).sum() - visual])

    def mean(self, sums: Tensor, counts: Tensor) -> Tensor:
        """The weighted mean. With the whole batch's counts, the means of its pieces add up to the batch's."""
        weight = self._settings.image_weight
        return (weight * sums[0] + sums[1]) / (weight * counts[0] + counts[1]).clamp(min=weight)

    def _slot_losses(self, hidden: Tensor, labels: Tensor, segments: Tensor) -> Tensor:
        """As `forward`, but image codes compete only within their slot, and never with other ids."""
        image, count, table = (
            self._vocabulary.image,
            self._vocabulary.codes_per_slot,
            self.llama.lm_head.weight,
        )
        assert count
        before, codes, after = table.split([image.first, image.count, len(table) - image.first - image.count])
        visual = _within(labels, image)
        image_loss = hidden.new_zeros((), dtype=torch.float32)
        if self._layout.target_length:
            firsts = torch.as_tensor(self._layout.first_codes(), device=labels.device)
            columns = (segments == Segment.TARGET).nonzero()[:, 0][firsts.argsort()[-image.count // count :]]
            logits = hidden[:, columns].transpose(0, 1) @ codes.unflatten(0, (-1, count)).mT
            targets = torch.where(visual, (labels - image.first) % count, NO_LABEL)[:, columns].T
            image_loss = functional.cross_entropy(
                logits.flatten(0, 1).float(), targets.flatten(), reduction="sum"
            )
        other = (labels != NO_LABEL) & ~visual
        log_probabilities = (
            functional.linear(hidden[other], torch.cat([before, after])).float().log_softmax(-1)
        )
        targets = labels[other] - image.count * (labels[other] > image.first)
        action = self._vocabulary.action.model_copy(
            update={"first": self._vocabulary.action.first - image.count}
        )
        return torch.stack([image_loss, self._cross_entropy(log_probabilities, targets, action).sum()])

    def _cross_entropy(self, log_probabilities: Tensor, targets: Tensor, codes: CodeRange) -> Tensor:
        """`codes` are the columns of the action levels."""
        width = self._settings.action_smoothing
        if not width:
            return -log_probabilities.gather(1, targets[:, None])[:, 0]
        levels = torch.tensor(codes.ids, device=targets.device)
        is_level = _within(targets, codes)[:, None]
        shares = (-(((levels - targets[:, None]) / width) ** 2) / 2).softmax(-1)
        # A label that is no action level spreads its shares over copies of itself.
        columns = torch.where(is_level, levels, targets[:, None])
        return -(shares * log_probabilities.gather(1, columns)).sum(-1)


def _within(ids: Tensor, codes: CodeRange) -> Tensor:
    low, high = sorted((codes.first, codes.ids[-1]))
    return (ids >= low) & (ids <= high)
