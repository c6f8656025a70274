"""The stored format of `speed.json`, which stands beside a `run.json` that plans no episodes."""

import json
from pathlib import Path
from typing import Literal

from pydantic import Field, PositiveInt, ValidationError

from udvla_bench.errors import UsageError, refuse_newer_format
from udvla_bench.options import describe_problems
from udvla_bench.suite import Frozen

FORMAT_VERSION = 1
SPEED_FILE = "speed.json"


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


def read_speed(folder: Path) -> SpeedRecord | None:
    """None if the folder holds no timings. Raises `UsageError` if they are damaged or too new."""
    path = folder / SPEED_FILE
    if not path.exists():
        return None
    try:
        fields = json.loads(path.read_bytes())
        refuse_newer_format(path, fields, FORMAT_VERSION)
        return SpeedRecord.model_validate(fields)
    except (ValueError, RecursionError) as error:
        problem = describe_problems(error) if isinstance(error, ValidationError) else error
        raise UsageError(f"{path} is damaged: {problem}. Delete it and run `speed` again.") from None
