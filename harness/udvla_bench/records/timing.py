"""A folder that `speed` wrote: `speed.json`, beside a `run.json` that says what was timed."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

from pydantic import Field, PositiveInt

from udvla_bench.core.files import read_model
from udvla_bench.core.options import Frozen
from udvla_bench.records.schema import SPEED_FILE, Header

FORMAT_VERSION = 1


class DeviceLimits(Frozen):
    """Measured just after the timing, by a large matrix product and a large copy."""

    matmul_tflops: float
    memory_gb_per_s: float


class BatchSpeed(Frozen):
    batch_size: PositiveInt
    latencies_ms: tuple[float, ...] = Field(min_length=1)
    """Each timed call of the policy, from observations to actions."""
    median_ms: float
    p95_ms: float
    chunks_per_s: float
    tokens_per_chunk: float | None = None
    tokens_per_s: float | None = None
    """Over the decoding time, where the policy reports that apart from its tokenizers'."""
    forward_passes: float | None = None
    """For one chunk."""
    peak_memory_gb: float
    """Allocated on the GPU, or else resident in the process."""
    share_of_limit: float | None = None
    """The least time that the device's limits allow for the policy's work, over its decoding time."""
    limited_by: Literal["matmul", "memory"] | None = None


class SpeedRecord(Frozen):
    format_version: int = FORMAT_VERSION
    device: str
    limits: DeviceLimits | None = None
    notes: tuple[str, ...] = ()
    batches: tuple[BatchSpeed, ...] = Field(min_length=1)
    """By rising batch size."""

    @property
    def single(self) -> BatchSpeed:
        """The smallest batch, which is normally of one."""
        return self.batches[0]


@dataclass(frozen=True)
class Timing:
    """A policy timed without a simulator."""

    folder: Path
    header: Header

    @cached_property
    def speed(self) -> SpeedRecord:
        return read_model(SpeedRecord, self.folder / SPEED_FILE, "Run `speed` again.", newest=FORMAT_VERSION)
