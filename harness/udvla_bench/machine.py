"""What this machine has: cores, memory and GPUs, within the limits set on this process."""

import os
import platform
import re
import shutil
import subprocess
from functools import cache
from pathlib import Path

import psutil


def core_count() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quotas = [int(quota) // int(period) for quota, period in _cgroup_limits("cpu.max")]
    return max(1, min([cores, *quotas]))


def free_memory_gb() -> float:
    own = psutil.Process().memory_info().rss
    allowed = [int(limit) - own for (limit,) in _cgroup_limits("memory.max")]
    return min([psutil.virtual_memory().available, *allowed]) / 1e9


def cpu_name() -> str:
    found = re.search(r"^model name\s*: (.*)$", _read(Path("/proc/cpuinfo")), re.MULTILINE)
    return found[1] if found else platform.machine()


@cache
def gpu_names() -> tuple[str, ...]:
    """The visible NVIDIA GPUs, found without importing torch."""
    if not shutil.which("nvidia-smi"):
        return ()
    query = ["nvidia-smi", "--query-gpu=index,uuid,name", "--format=csv,noheader"]
    listing = subprocess.run(query, capture_output=True, text=True, check=False)
    rows = [line.split(", ", 2) for line in listing.stdout.splitlines()] if listing.returncode == 0 else []
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is None:
        return tuple(name for _, _, name in rows)
    return tuple(name for wanted in visible.split(",") for *ids, name in rows if wanted.strip() in ids)


def _cgroup_limits(file: str) -> list[list[str]]:
    """The limits that a container or a SLURM job sets, on this process's group and those above it."""
    found = re.search(r"^0::/(.*)$", _read(Path("/proc/self/cgroup")), re.MULTILINE)
    groups = [Path(found[1]), *Path(found[1]).parents] if found else []
    limits = [_read("/sys/fs/cgroup" / group / file).split() for group in groups]
    return [limit for limit in limits if limit and limit[0] != "max"]


def _read(path: Path) -> str:
    return path.read_text() if path.exists() else ""
