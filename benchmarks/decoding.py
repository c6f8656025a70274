"""UD-VLA's decoders on the CPU beside plain loops over the same weights, at CALVIN's lengths.

The model has width 256 and 4 layers. With the real vocabulary its logits dominate, and with a small
one its backbone does, as at 8B. Times are process CPU time on one thread. Nothing stops early.
"""

import time
from collections.abc import Callable

import numpy as np
import torch

from benchmarks.plain_decoding import PlainDecoder
from benchmarks.reporting import print_figure, print_ratio
from udvla_policies.udvla.decoding.decoders import (
    DECODERS,
    Decoded,
    DecodingSettings,
    JointDiffusion,
    Request,
)
from udvla_policies.udvla.decoding.denoising import Sequences
from udvla_policies.udvla.decoding.sampling import Sampler
from udvla_policies.udvla.inference.backbone import Backbone, KVCache
from udvla_policies.udvla.layout import TokenLayout
from udvla_policies.udvla.metadata import Metadata, SizeText, Vocabulary
from udvla_policies.udvla.random_weights import random_llama, shape_config
from udvla_policies.udvla.released import released_description
from udvla_policies.udvla.weights import empty_llama


class Contest:
    """One model and one prompt, for our decoders and their peers."""

    def __init__(self, metadata: Metadata) -> None:
        self.layout, rng = TokenLayout(metadata), np.random.default_rng(0)
        self.model = random_llama(shape_config("small", metadata.vocabulary.size))
        self._backbone = Backbone(self.model)
        count = metadata.vocabulary.image.count
        codes = {
            name: rng.integers(count, size=(1, *each.grid)) for name, each in self.layout.cameras.items()
        }
        self.prompts = self.layout.prompts([list(range(9))], codes)

    def ours(self, name: str, **settings: object) -> Decoded:
        decoder = DECODERS[name](self._backbone, self.layout, DecodingSettings(early_stop=False, **settings))
        return decoder.decode(Request(self.prompts, lambda: [np.random.default_rng(0)], np.array([False])))

    def rate(self, decode: Callable[[], object]) -> float:
        started = time.process_time()
        decode()
        return self.layout.region_length / (time.process_time() - started)


def against_full_logits(steps: int) -> None:
    contest = Contest(released_description("calvin"))
    plain = PlainDecoder(contest.model, contest.layout, "released", "released")
    settings = {"mask": "released", "recipe": "released", "sampling": "random"}
    contest.ours("jd3p", steps=1, **settings)
    print_ratio(
        f"JD3P as released, real vocabulary, {steps} steps",
        ours=contest.rate(lambda: contest.ours("jd3p", steps=steps, **settings)),
        peer=contest.rate(lambda: plain.joint(contest.prompts[0], steps, sample=True)),
        unit="tokens/s",
        peer_name="the plain full-logits loop",
        target=12,
    )


def cheaper_against_lossless(refresh: int = 8) -> None:
    contest, settings = (
        Contest(released_description("calvin")),
        released_description("calvin").decoding.model_dump(),
    )
    print_ratio(
        f"JD3P as released, real vocabulary, 72 steps, refresh={refresh}",
        ours=contest.rate(lambda: contest.ours("jd3p", mask="released", refresh=refresh, **settings)),
        peer=contest.rate(lambda: contest.ours("jd3p", mask="released", **settings)),
        unit="tokens/s",
        peer_name="our lossless path",
        target=3,
    )
    fewer = flops_at_8b(contest, **settings) / flops_at_8b(contest, refresh=refresh, **settings)
    print_figure(f"At the 8B's shape, refresh={refresh} takes fewer FLOPs by", fewer, "times", at_least=5)


def flops_at_8b(contest: Contest, **settings: object) -> int:
    """The decoder's own count, over tensors that have shapes and no storage."""
    backbone, layout = Backbone(empty_llama(shape_config("8b")).to("meta")), contest.layout
    stage = JointDiffusion(backbone, layout, DecodingSettings(mask="released", cache="off", **settings)).stage
    parts = contest.prompts, layout.blank_region("released")[None], layout.segments(contest.prompts.shape[1])
    sequences = Sequences(*(torch.tensor(part, device="meta") for part in parts))
    kv_cache = KVCache(backbone, np.zeros(1, np.int64), len(sequences.segments))
    with torch.inference_mode():
        for step in range(1, stage.steps + 1):
            sequences = stage.step(kv_cache, sequences, Sampler(), step).sequences
    return kv_cache.flops


def against_uncached(contest: Contest, steps: int) -> None:
    plain, regions = PlainDecoder(contest.model, contest.layout, "hybrid", "released"), []
    print_ratio(
        f"JD3P, hybrid mask, small vocabulary, {steps} steps",
        ours=contest.rate(
            lambda: regions.append(
                contest.ours("jd3p", mask="hybrid", recipe="released", steps=steps).regions[0]
            )
        ),
        peer=contest.rate(lambda: regions.append(plain.joint(contest.prompts[0], steps).numpy())),
        unit="tokens/s",
        peer_name="the plain uncached loop",
        target=2,
    )
    print(f"  equal tokens: {(regions[0] == regions[1]).sum()} of {contest.layout.region_length}")


def against_generate(contest: Contest) -> None:
    prompts, length = torch.tensor(contest.prompts), contest.layout.region_length

    def generate(tokens: int) -> None:
        options = {"do_sample": False, "eos_token_id": None, "pad_token_id": contest.layout.vocabulary.pad}
        output = contest.model.generate(
            prompts, attention_mask=torch.ones_like(prompts), max_new_tokens=tokens, **options
        )
        assert output.shape[1] == prompts.shape[1] + tokens

    generate(2)
    print_ratio(
        "AR, small vocabulary",
        ours=contest.rate(lambda: contest.ours("ar", mask="causal")),
        peer=contest.rate(lambda: generate(length)),
        unit="tokens/s",
        peer_name="transformers' generate",
        target=1,
    )


def main(full_logits_steps: int = 4, uncached_steps: int = 72) -> None:
    torch.set_num_threads(1)
    against_full_logits(full_logits_steps)
    cheaper_against_lossless()
    vocabulary = Vocabulary.compact(32, 512, 256, eoa=True)
    framed = vocabulary.model_copy(update={"size_text": SizeText(times=10, zero=0, img=11, eof=12)})
    contest = Contest(released_description("calvin").model_copy(update={"vocabulary": framed}))
    against_uncached(contest, uncached_steps)
    against_generate(contest)


if __name__ == "__main__":
    main()
