"""On a CUDA GPU: the equality tests, then every decoder's speed at the 8B shape beside the plain loop.

The weights are random and the lengths CALVIN's; the batch is of one, and nothing stops early. It needs
45 GB of GPU memory by calculation, and writes its records under results/gpu/.
"""

import argparse
import io
import shutil
import statistics
import subprocess
import sys
import time
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np
import torch

from benchmarks.plain_decoding import PlainDecoder
from benchmarks.reporting import print_figure, print_ratio
from udvla_bench import Run, core_count
from udvla_bench.records.speed import read_speed
from udvla_bench.speed.timing import measure_speed
from udvla_bench.tables.report import render_report
from udvla_policies.udvla.layout import Layout
from udvla_policies.udvla.random_weights import random_llama, shape_config
from udvla_policies.udvla.released import released_description

# Folder: label, policy, options, batch sizes, and the tokens/s aimed at on an H100.
ROWS = {
    "jd3p-hybrid": ("JD3P, hybrid mask, prefix cache", "udvla", {"mask": "hybrid"}, (1,), 500),
    "jd3p-released": ("JD3P, released mask, lossless", "udvla", {}, (1,), 290),
    "jd3p-released-prefix": ("JD3P, released mask, prefix cache", "udvla", {"cache": "prefix"}, (1,), None),
    "independent": (
        "Independent diffusion, hybrid mask",
        "udvla-independent",
        {"mask": "hybrid"},
        (1,),
        None,
    ),
    "ar": ("AR", "udvla-ar", {}, (1,), 150),
    "jacobi": ("Jacobi", "udvla-jacobi", {}, (1,), None),
    "jd3p-hybrid-fp8": (
        "JD3P, hybrid mask, FP8",
        "udvla",
        {"mask": "hybrid", "precision": "fp8"},
        (1,),
        None,
    ),
}
CALLS = 3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("results/gpu"))
    out = parser.parse_args().out
    if not torch.cuda.is_available():
        print(f"Skipped: torch {torch.__version__} sees no CUDA device.")
        return
    started = time.perf_counter()
    tests = run_equality_tests()
    plain_tokens_per_s = time_plain_loop()
    runs = {name: time_row(out / name, *row[:-1]) for name, row in ROWS.items()}
    with redirect_stdout(io.StringIO()) as verdicts:
        print(f"GPU equality tests: {tests}")
        print_verdicts(runs, plain_tokens_per_s)
        print_figure("The whole check", (time.perf_counter() - started) / 60, "minutes", under=10)
    summary = f"{render_report(list(runs.values()), 'markdown')}\n```\n{verdicts.getvalue()}```\n"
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


def time_plain_loop() -> float:
    """Tokens/s under the released mask and recipe."""
    layout, rng = Layout(released_description("calvin")), np.random.default_rng(0)
    plain = PlainDecoder(
        random_llama(shape_config("8b"), "cuda", torch.bfloat16), layout, "released", "released"
    )
    codes = {name: rng.integers(32768, size=(1, *camera.grid)) for name, camera in layout.cameras.items()}
    (prompt,) = layout.prompts([rng.integers(150_000, size=7).tolist()], codes)

    def seconds(steps: int) -> float:
        started = time.perf_counter()
        plain.joint(prompt, steps, sample=True).cpu()
        return time.perf_counter() - started

    seconds(steps=4)
    return layout.region_length / statistics.median(seconds(steps=72) for _ in range(CALLS))


def time_row(
    folder: Path, label: str, policy: str, options: dict[str, str], batch_sizes: tuple[int, ...]
) -> Run:
    print(f"Timing {label}", flush=True)
    shutil.rmtree(folder, ignore_errors=True)
    return measure_speed(
        "calvin",
        policy,
        checkpoint="random:8b",
        policy_options=options,
        batch_sizes=batch_sizes,
        calls=CALLS,
        out=folder,
        label=label,
    )


def print_verdicts(runs: dict[str, Run], plain_tokens_per_s: float) -> None:
    rates = {name: read_speed(run.folder).single.tokens_per_s for name, run in runs.items()}
    for name, (label, *_, target) in ROWS.items():
        if target:
            print_figure(label, rates[name], "tokens/s", at_least=target)
    print_ratio(
        ROWS["jd3p-released"][0],
        ours=rates["jd3p-released"],
        peer=plain_tokens_per_s,
        unit="tokens/s",
        peer_name="the plain loop",
        target=2,
    )


if __name__ == "__main__":
    main()
