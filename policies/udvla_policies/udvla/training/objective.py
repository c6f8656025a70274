"""The loss: shifted cross-entropy at the labelled positions, with a lower weight for image codes."""

import torch
from torch import Tensor, nn
from transformers import LlamaForCausalLM

from udvla_policies.udvla.description import CodeRange, Description
from udvla_policies.udvla.masks import positions, visibility
from udvla_policies.udvla.training.recipe import Loss
from udvla_policies.udvla.training.samples import NO_LABEL


class Objective(nn.Module):
    def __init__(self, llama: LlamaForCausalLM, description: Description, settings: Loss) -> None:
        super().__init__()
        self.llama = llama
        self._mask, self._vocabulary, self._settings = description.mask, description.vocabulary, settings

    def forward(self, ids: Tensor, labels: Tensor, segments: Tensor) -> Tensor:
        """The summed losses of the image codes and of the other labels, (2,). See `mean`."""
        hidden = self.llama.model(
            input_ids=ids,
            attention_mask=visibility(self._mask, ids, segments, self._vocabulary),
            position_ids=positions(ids, self._vocabulary),
            use_cache=False,
        ).last_hidden_state
        labelled = labels[:, 1:] != NO_LABEL
        targets = labels[:, 1:][labelled]
        log_probabilities = self.llama.lm_head(hidden[:, :-1][labelled]).float().log_softmax(-1)
        losses = self._cross_entropy(log_probabilities, targets)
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

    def _cross_entropy(self, log_probabilities: Tensor, targets: Tensor) -> Tensor:
        width, codes = self._settings.action_smoothing, self._vocabulary.action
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
