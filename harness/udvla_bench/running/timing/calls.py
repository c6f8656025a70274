"""Timing a loaded policy's calls, warm and synchronised, in the policy's own process."""

import itertools
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from udvla_bench.core.acting import call_policy
from udvla_bench.core.errors import UsageError, describe_exception
from udvla_bench.core.policy import Observation, Policy
from udvla_bench.records.timing import BatchSpeed, DeviceLimits, SpeedRecord
from udvla_bench.running.policy_host import PolicyHost
from udvla_bench.running.timing import device
from udvla_bench.running.timing.observations import Scene, observations

_WARM_UP_CALLS = 2
_FEWEST_CALLS, _MOST_CALLS, _ENOUGH_SECONDS = 5, 200, 2.0


@dataclass
class _Timed:
    batch_size: int
    seconds: list[float] = field(default_factory=list)
    stats: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))
    """Sums of `Chunk.stats`."""
    peak_memory_gb: float = 0.0


def time_batches(
    host: PolicyHost, scenes: list[Scene], batch_sizes: Sequence[int], calls: int | None, notes: list[str]
) -> SpeedRecord:
    policy = host.policy
    if max(batch_sizes) > policy.max_batch:
        notes = [*notes, f"Batches stop at {policy.max_batch}, the most that the policy takes."]
    stream = observations(scenes, policy.setup.protocol, policy.needs)
    sizes = sorted({min(size, policy.max_batch) for size in batch_sizes})
    timings = [_time_calls(policy, stream, size, calls) for size in sizes]
    counts_work = any(timed.stats["flops"] or timed.stats["bytes_read"] for timed in timings)
    limits = device.measure_limits(policy.info.settings.get("precision")) if counts_work else None
    batches = tuple(_summary(timed, limits) for timed in timings)
    return SpeedRecord(device=device.name(), limits=limits, notes=tuple(notes), batches=batches)


def _time_calls(policy: Policy, stream: Iterator[Observation], size: int, calls: int | None) -> _Timed:
    device.reset_peak_memory()
    for _ in range(_WARM_UP_CALLS):
        _call(policy, stream, _Timed(size))
    timed = _Timed(size)
    while len(timed.seconds) < (calls or _MOST_CALLS):
        _call(policy, stream, timed)
        if calls is None and len(timed.seconds) >= _FEWEST_CALLS and sum(timed.seconds) >= _ENOUGH_SECONDS:
            break
    timed.peak_memory_gb = device.peak_memory_gb()
    return timed


def _call(policy: Policy, stream: Iterator[Observation], timed: _Timed) -> None:
    batch = list(itertools.islice(stream, timed.batch_size))
    device.synchronise()
    started = time.perf_counter()
    results = call_policy(policy, batch, policy.setup.protocol.action.size)
    device.synchronise()
    timed.seconds.append(time.perf_counter() - started)
    for observation, result in zip(batch, results, strict=True):
        policy.end_rollout(observation.rollout)
        if isinstance(result, Exception):
            raise UsageError(
                f"The policy failed, so nothing was recorded: {describe_exception(result)}. "
                "`udvla-bench run` keeps the traceback in its logs."
            ) from result
        for name, count in result.stats.items():
            timed.stats[name] += count


def _summary(timed: _Timed, limits: DeviceLimits | None) -> BatchSpeed:
    stats, chunks = timed.stats, timed.batch_size * len(timed.seconds)
    latencies_ms = np.round(1000 * np.array(timed.seconds), 4)
    decode_seconds = stats["decode_seconds"] or sum(timed.seconds)
    figures: dict[str, Any] = {}
    if "tokens" in stats:
        figures |= {
            "tokens_per_chunk": stats["tokens"] / chunks,
            "tokens_per_s": stats["tokens"] / decode_seconds,
        }
    if "forward_passes" in stats:
        figures["forward_passes"] = stats["forward_passes"] / chunks
    if limits:
        least_seconds, limited_by = max(
            (stats["flops"] / 1e12 / limits.matmul_tflops, "matmul"),
            (stats["bytes_read"] / 1e9 / limits.memory_gb_per_s, "memory"),
        )
        figures |= {"share_of_limit": least_seconds / decode_seconds, "limited_by": limited_by}
    return BatchSpeed(
        batch_size=timed.batch_size,
        latencies_ms=tuple(latencies_ms.tolist()),
        median_ms=float(np.median(latencies_ms)),
        p95_ms=float(np.percentile(latencies_ms, 95)),
        chunks_per_s=chunks / sum(timed.seconds),
        peak_memory_gb=timed.peak_memory_gb,
        **figures,
    )
