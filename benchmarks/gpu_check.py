"""On a CUDA GPU: the equality tests, the 8B's numbers, then every decoder's speed beside the plain loop.

The weights are random and the lengths CALVIN's. It needs 45 GB of GPU memory by calculation, and writes its
records under results/gpu/.
"""

import argparse
import io
import statistics
import subprocess
import sys
import time
from contextlib import redirect_stdout
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from benchmarks.plain_decoding import PlainDecoder
from benchmarks.reporting import print_figure, print_ratio
from udvla_bench import Simulators, render_report
from udvla_bench.core.plugins import PolicyRequest
from udvla_bench.records.timing import Timing
from udvla_bench.running.timing.measuring import SpeedSettings, measure_speed
from udvla_bench.toolkit import core_count
from udvla_policies.udvla import masks
from udvla_policies.udvla.inference.backbone import Backbone, KVCache
from udvla_policies.udvla.layout import TokenLayout
from udvla_policies.udvla.random_weights import random_llama, shape_config
from udvla_policies.udvla.released import released_description


class Setting(NamedTuple):
    label: str
    policy: str = "udvla"
    options: dict[str, object] = {}
    batch_sizes: tuple[int, ...] = (1,)
    target: float | None = None
    """Tokens/s on an H100, at batch 1."""


SETTINGS = {
    "jd3p-hybrid": Setting("JD3P, hybrid mask, prefix cache", options={"mask": "hybrid"}, target=500),
    "jd3p-released": Setting("JD3P, released mask, lossless", batch_sizes=(1, 4), target=290),
    "jd3p-early-stop": Setting(
        "JD3P, released mask, early stopping", options={"early_stop": True}, batch_sizes=(2,)
    ),
    "jd3p-released-prefix": Setting("JD3P, released mask, prefix cache", options={"cache": "prefix"}),
    "jd3p-refresh": Setting("JD3P, released mask, refresh=8", options={"refresh": 8}),
    "independent": Setting("Independent diffusion, hybrid mask", "udvla-independent", {"mask": "hybrid"}),
    "ar": Setting("AR", "udvla-ar", batch_sizes=(1, 8), target=150),
    "jacobi": Setting("Jacobi", "udvla-jacobi"),
    "jd3p-hybrid-fp8": Setting("JD3P, hybrid mask, FP8", options={"mask": "hybrid", "precision": "fp8"}),
}
LAYOUT = TokenLayout(released_description("calvin"))
CALLS = 3
MOST_ERROR = 0.1
"""Between two orders of bf16 arithmetic through 32 layers. Unrelated states are about 1.4 apart."""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("results/gpu"))
    out = parser.parse_args().out
    if not torch.cuda.is_available():
        print(f"Skipped: torch {torch.__version__} sees no CUDA device.")
        return
    started = time.perf_counter()
    tests = run_equality_tests()
    model = random_llama(shape_config("8b"), "cuda", torch.bfloat16)
    plain_tokens_per_s = time_plain_loop(model)
    error = check_numbers(model, Backbone(model, compiled=True))
    del model
    timings = {name: time_setting(out / name, setting, "random:8b") for name, setting in SETTINGS.items()}
    with redirect_stdout(io.StringIO()) as verdicts:
        print(f"GPU equality tests: {tests}")
        print_figure("The 8B's final states against transformers'", error, "relative error", under=MOST_ERROR)
        print_verdicts(timings, plain_tokens_per_s)
        print_figure("The whole check", (time.perf_counter() - started) / 60, "minutes")
    summary = f"{render_report(list(timings.values()), 'markdown')}\n```\n{verdicts.getvalue()}```\n"
    (out / "summary.md").write_text(summary, "utf-8")
    print(summary)


def run_equality_tests() -> str:
    """pytest's last line. Most of the time is compilation, which several processes share out."""
    command = [sys.executable, "-m", "pytest", "-q", "-m", "gpu", "-n", str(min(8, core_count()))]
    tests = subprocess.run([*command, "tests/udvla/test_compiled_path.py"], capture_output=True, text=True)
    print(tests.stdout, tests.stderr, flush=True)
    if tests.returncode:
        sys.exit("The GPU equality tests failed, so nothing was timed.")
    return tests.stdout.splitlines()[-1]


def random_prompts(text_lengths: list[int]) -> np.ndarray:
    rng, rows = np.random.default_rng(0), len(text_lengths)
    codes = {name: rng.integers(32768, size=(rows, *camera.grid)) for name, camera in LAYOUT.cameras.items()}
    return LAYOUT.prompts([rng.integers(150_000, size=length).tolist() for length in text_lengths], codes)


@torch.inference_mode()
def check_numbers(model: torch.nn.Module, backbone: Backbone) -> float:
    """The relative error of a first denoising pass over two rows of different lengths.

    Exits if it is large.
    """
    prompts, vocabulary = random_prompts([7, 12]), LAYOUT.vocabulary
    rows = np.hstack([prompts, np.tile(LAYOUT.blank_region("released"), (2, 1))])
    ids, segments = (
        torch.tensor(each, device=backbone.device) for each in (rows, LAYOUT.segments(len(prompts.T)))
    )
    seen, positions = (
        masks.visibility("released", ids, segments, vocabulary),
        masks.positions(ids, vocabulary),
    )
    expected = model.model(
        input_ids=ids, attention_mask=seen, position_ids=positions
    ).last_hidden_state.float()
    kv_cache = KVCache(backbone, (prompts != vocabulary.pad).argmax(1), ids.shape[1])
    slots = kv_cache.columns[-LAYOUT.region_length :]
    states = kv_cache.run(
        ids, masks.visible_until("released", ids, segments, vocabulary), slots.expand(2, -1)
    )
    error = float((states - expected[:, slots - 1]).norm() / expected[:, slots - 1].norm())
    if not error < MOST_ERROR:
        sys.exit(f"The fast path is {error:.3g} away from transformers' Llama, so nothing was timed.")
    return error


def time_plain_loop(model: torch.nn.Module) -> float:
    """Tokens/s under the released mask and recipe."""
    plain, (prompt,) = PlainDecoder(model, LAYOUT, "released", "released"), random_prompts([7])

    def seconds(steps: int) -> float:
        started = time.perf_counter()
        plain.joint(prompt, steps, sample=True).cpu()
        return time.perf_counter() - started

    seconds(steps=4)
    return LAYOUT.region_length / statistics.median(seconds(steps=72) for _ in range(CALLS))


def time_setting(folder: Path, setting: Setting, checkpoint: str) -> Timing:
    print(f"Timing {setting.label}", flush=True)
    speed = SpeedSettings(batch_sizes=setting.batch_sizes, calls=CALLS, out=folder, label=setting.label)
    with Simulators("calvin") as simulators:
        return measure_speed(simulators, PolicyRequest(setting.policy, checkpoint, setting.options), speed)


def print_verdicts(timings: dict[str, Timing], plain_tokens_per_s: float) -> None:
    rates = {name: timing.speed.single.tokens_per_s for name, timing in timings.items()}
    for name, setting in SETTINGS.items():
        if setting.target:
            print_figure(setting.label, rates[name], "tokens/s", at_least=setting.target)
    print_ratio(
        SETTINGS["jd3p-released"].label,
        ours=rates["jd3p-released"],
        peer=plain_tokens_per_s,
        unit="tokens/s",
        peer_name="the plain loop",
        target=2,
    )


if __name__ == "__main__":
    main()
