"""The device that a policy in this process runs on: waiting for it, its memory, and its limits."""

import resource
import sys
import time
from collections.abc import Callable
from types import ModuleType

from udvla_bench.core import machine
from udvla_bench.records.timing import DeviceLimits


def _cuda() -> ModuleType | None:
    """torch.cuda, if the policy uses it. A policy without torch is spared the import."""
    torch = sys.modules.get("torch")
    return torch.cuda if torch and torch.cuda.is_initialized() and torch.cuda.memory_allocated() else None


def name() -> str:
    return cuda.get_device_name() if (cuda := _cuda()) else machine.cpu_name()


def synchronise() -> None:
    if cuda := _cuda():
        cuda.synchronize()


def reset_peak_memory() -> None:
    if cuda := _cuda():
        cuda.reset_peak_memory_stats()


def peak_memory_gb() -> float:
    if cuda := _cuda():
        return cuda.max_memory_allocated() / 1e9
    return (
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9
    )


def measure_limits(precision: object) -> DeviceLimits:
    """On random numbers, as zeros run faster. `precision` is "bf16", "fp8", or else taken as float32."""
    import torch

    device, side, copied_bytes = ("cuda", 8192, 1 << 29) if _cuda() else ("cpu", 1024, 1 << 27)
    dtype = torch.bfloat16 if precision == "bf16" else torch.float32
    left, right = torch.randn(2, side, side, device=device, dtype=dtype)
    if precision == "fp8":
        left, right, one = left.to(torch.float8_e4m3fn), right.to(torch.float8_e4m3fn), left.new_ones(())
        product_s = _best_time(lambda: torch._scaled_mm(left, right.t(), one, one, out_dtype=torch.bfloat16))
    else:
        product_s = _best_time(lambda: left @ right.t())
    source, target = torch.rand(2, copied_bytes // 4, device=device)
    copy_s = _best_time(lambda: target.copy_(source))
    return DeviceLimits(
        matmul_tflops=2 * side**3 / product_s / 1e12, memory_gb_per_s=2 * copied_bytes / copy_s / 1e9
    )


def _best_time(operation: Callable[[], object]) -> float:
    repeats = 10 if _cuda() else 1  # on a GPU, enough to hide the launch
    times = []
    for _ in range(5):
        synchronise()
        started = time.perf_counter()
        for _ in range(repeats):
            operation()
        synchronise()
        times.append((time.perf_counter() - started) / repeats)
    return min(times)
