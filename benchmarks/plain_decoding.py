"""Decoding written as plainly as it can be: the peer of the benchmarks, and the reference of the tests.

Like the authors' loop, it takes one row at a time, runs the whole sequence through transformers'
Llama under a square mask at every step, and forms, restricts and samples the whole vocabulary's logits.
"""

import math

import torch
from torch import Tensor
from transformers import LlamaForCausalLM

from udvla_policies.udvla import masks
from udvla_policies.udvla.layout import Ids, TokenLayout
from udvla_policies.udvla.metadata import MaskName, RecipeName


class PlainDecoder:
    def __init__(
        self, model: LlamaForCausalLM, layout: TokenLayout, mask: MaskName, recipe: RecipeName
    ) -> None:
        self.model, self.layout, self.mask, self.recipe = model, layout, mask, recipe
        self.vocabulary = layout.vocabulary

    @torch.inference_mode()
    def joint(self, prompt: Ids, steps: int, sample: bool = False) -> Tensor:
        """The region after joint denoising. `prompt` has no padding."""
        prefix, region = self._tensor(prompt), self._tensor(self.layout.blank_region(self.recipe))
        return self._denoise(prefix, region, len(prompt), steps, sample, skip_tail=self.recipe == "paper")

    @torch.inference_mode()
    def independent(self, prompt: Ids, image_steps: int, action_steps: int) -> Tensor:
        prefix, region = self._tensor(prompt), self._tensor(self.layout.blank_region(self.recipe))
        image, actions = region[: self.layout.target_length], region[self.layout.target_length :]
        if len(image):
            image = self._denoise(prefix, image, len(prompt), image_steps, sample=False, skip_tail=False)
        prefix = torch.cat([prefix, image])
        actions = self._denoise(prefix, actions, len(prompt), action_steps, sample=False, skip_tail=True)
        return torch.cat([image, actions])

    @torch.inference_mode()
    def autoregressive(self, prompt: Ids) -> Tensor:
        """Greedy and uncached. The prompt is under the mask, and the rest is causal."""
        ids, length = self._tensor(prompt), len(prompt)
        among_prompt = self._visibility(ids, length)
        for slot, token in enumerate(self.layout.blank_region("paper")):
            if token == self.vocabulary.mask:
                seen = torch.ones(1, 1, len(ids), len(ids), dtype=torch.bool, device=ids.device).tril()
                seen[..., :length, :length] = among_prompt
                token = self._restrict(self._logits(ids, seen)[-1:], slot, "paper").argmax().item()
            ids = torch.cat([ids, ids.new_tensor([token])])
        return ids[length:]

    def _denoise(
        self, prefix: Tensor, state: Tensor, prompt_length: int, steps: int, sample: bool, skip_tail: bool
    ) -> Tensor:
        vocabulary, paper, heat = self.vocabulary, self.recipe == "paper", 1.0
        for step in range(1, steps + 1):
            shown, is_open = state.clone(), state == vocabulary.mask
            if vocabulary.eoa is not None and len(ends := (state == vocabulary.eoa).nonzero()):
                tail = slice(int(ends[0]) + 1, None)
                shown[tail] = vocabulary.pad if paper else vocabulary.mask
                is_open[tail] &= not skip_tail
            ids = torch.cat([prefix, shown])
            logits = self._logits(ids, self._visibility(ids, prompt_length))[len(prefix) - 1 : -1]
            probabilities = self._restrict(logits, len(prefix) - prompt_length, self.recipe).softmax(-1)
            drawn = torch.multinomial(probabilities, 1)[:, 0] if sample else probabilities.argmax(-1)
            proposal = torch.where(is_open, drawn, state)
            confidence = probabilities.amax(-1) if paper else probabilities.gather(1, drawn[:, None])[:, 0]
            scores = torch.where(is_open, confidence.clamp(min=1e-20).log(), torch.inf)
            heat *= 1 - step / steps
            if sample and not paper:
                scores -= heat * (-torch.rand_like(scores).clamp(min=1e-20).log()).log()
            cut = scores.sort().values[self._still_masked(int(is_open.sum()), len(state), step, steps)]
            state = torch.where(scores < cut, vocabulary.mask, proposal)
        return proposal

    def _still_masked(self, open_count: int, size: int, step: int, steps: int) -> int:
        if self.recipe == "paper":
            return math.floor(open_count * math.cos(math.pi / 2 * step / (steps + 1)))
        share = torch.cos(torch.tensor(step / steps) * math.pi / 2)
        return max(1, min(open_count - 1, math.floor(size * share)))

    def _visibility(self, ids: Tensor, prompt_length: int) -> Tensor:
        segments = self._tensor(self.layout.segments(prompt_length)[: len(ids)])
        return masks.visibility(self.mask, ids[None], segments, self.vocabulary)

    def _logits(self, ids: Tensor, seen: Tensor) -> Tensor:
        return self.model(input_ids=ids[None], attention_mask=seen, use_cache=False).logits[0].float()

    def _restrict(self, logits: Tensor, first_slot: int, recipe: RecipeName) -> Tensor:
        barred = torch.full_like(logits, -torch.inf)
        images = max(0, self.layout.target_length - first_slot)
        barred[:images, self._tensor(self.layout.image_span(recipe).choices)] = 0
        barred[images:, self._tensor(self.layout.action_span(recipe).choices)] = 0
        return logits.add_(barred)

    def _tensor(self, ids: Ids) -> Tensor:
        return torch.as_tensor(ids, device=self.model.device)
