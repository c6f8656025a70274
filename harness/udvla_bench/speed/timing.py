"""`measure_speed`: times a policy's calls, warm and synchronised, and writes them as a run folder."""

import itertools
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from udvla_bench.errors import ChangedRun, UsageError, describe_exception
from udvla_bench.plugins import PolicyLike, choose_policy, load_suite, short_name
from udvla_bench.policy import Observation, Policy
from udvla_bench.records.identity import describe_policy, describe_suite, identity_changes, make_header
from udvla_bench.records.location import default_folder
from udvla_bench.records.run import Run, read_header
from udvla_bench.records.schema import HEADER_FILE, Plan, RunHeader
from udvla_bench.records.speed import SPEED_FILE, BatchSpeed, DeviceLimits, SpeedRecord, read_speed
from udvla_bench.records.writer import RunWriter, write_atomically
from udvla_bench.running.acting import call_policy
from udvla_bench.speed import device
from udvla_bench.speed.observations import Scene, observations, recorded_scenes, synthetic_scenes
from udvla_bench.suite import Installation

DEFAULT_BATCH_SIZES = (1, 4, 16)
_WARM_UP_CALLS = 2
_FEWEST_CALLS, _MOST_CALLS, _ENOUGH_SECONDS = 5, 200, 2.0
_SYNTHETIC_NOTE = (
    "The frames are noise. Where a policy's work depends on what it sees, as with early stopping or "
    "Jacobi iteration, time it on recorded frames with --data."
)


@dataclass
class _Timed:
    batch_size: int
    seconds: list[float] = field(default_factory=list)
    stats: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))
    """Sums of `Chunk.stats`."""
    peak_memory_gb: float = 0.0


def measure_speed(
    suite: str,
    policy: PolicyLike,
    *,
    checkpoint: str | None = None,
    policy_options: Mapping[str, Any] | None = None,
    suite_options: Mapping[str, Any] | None = None,
    batch_sizes: Sequence[int] = DEFAULT_BATCH_SIZES,
    calls: int | None = None,
    data: Path | None = None,
    out: Path | None = None,
    label: str | None = None,
    reuse: bool = False,
) -> Run:
    """Time `policy` on observations of the suite's shape. `records.speed.read_speed` reads the figures.

    `calls` is the number timed at each batch size: by default five or more, for two seconds or more.
    `data` names demonstrations to take the frames from. With `reuse`, timings of the same policy that
    `out` already holds are kept.
    """
    if not batch_sizes or min(batch_sizes) < 1 or (calls is not None and calls < 1):
        raise UsageError("Batch sizes and --calls must be 1 or more.")
    loaded_suite, choice = (
        load_suite(suite, suite_options),
        choose_policy(policy, checkpoint, policy_options or {}),
    )
    protocol, earlier = loaded_suite.protocol, _earlier_header(out)
    scenes = recorded_scenes(data, protocol) if data else synthetic_scenes(protocol)
    with closing(choice.load(protocol, gpu=None)) as loaded:
        suite_record = describe_suite(short_name(suite), loaded_suite, Installation())
        header = make_header(suite_record, describe_policy(choice, loaded), Plan(episodes={}), label=label)
        folder = Path(out or default_folder(Path("runs/speed"), header, filmed=False, resumable=False))
        if earlier and (changes := identity_changes(earlier, header)):
            raise ChangedRun(folder, changes)
        if earlier and reuse and read_speed(folder):
            return Run(folder, earlier)
        with RunWriter(folder):
            record = _time_batches(
                loaded, scenes, batch_sizes, calls, notes=[] if data else [_SYNTHETIC_NOTE]
            )
            for name, content in ((SPEED_FILE, record), (HEADER_FILE, header)):
                write_atomically(folder / name, content.model_dump_json(indent=1).encode() + b"\n")
    return Run(folder, header)


def _earlier_header(out: Path | None) -> RunHeader | None:
    if out is None or not Path(out, HEADER_FILE).exists():
        return None
    header = read_header(Path(out))
    if header.plan.size:
        raise UsageError(f"{out} holds a run of episodes. Choose another --out.")
    return header


def _time_batches(
    policy: Policy, scenes: list[Scene], batch_sizes: Sequence[int], calls: int | None, notes: list[str]
) -> SpeedRecord:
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
    results = call_policy(policy, batch, len(policy.setup.protocol.action.low))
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
