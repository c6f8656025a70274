"""What this machine has: cores, memory and GPUs, within the limits set on this process."""

import os
import platform
import re
import shutil
import subprocess
from functools import cache
from pathlib import Path

import psutil

_CGROUPS = Path("/sys/fs/cgroup")


def core_count() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    limits = _cgroup_limits("", "cpu.max") + _cgroup_limits("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")
    return max(1, min([cores, *(quota // period for quota, period in limits)]))


def free_memory_gb() -> float:
    own = psutil.Process().memory_info().rss
    limits = _cgroup_limits("", "memory.max") + _cgroup_limits("memory", "memory.limit_in_bytes")
    return min([psutil.virtual_memory().available, *(limit - own for (limit,) in limits)]) / 1e9


def cpu_name() -> str:
    found = re.search(r"^model name\s*: (.*)$", _read(Path("/proc/cpuinfo")), re.MULTILINE)
    return found[1] if found else platform.machine()


@cache
def gpu_names() -> tuple[str, ...]:
    """The visible NVIDIA GPUs and MIG slices, found without importing torch."""
    gpus = _list_gpus()
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is None:
        return tuple(name for index, _, name in gpus if index)
    names = []
    for wanted in map(str.strip, visible.split(",")):
        is_uuid = wanted.startswith(("GPU-", "MIG-"))
        matches = [
            name for index, uuid, name in gpus if (uuid.startswith(wanted) if is_uuid else wanted == index)
        ]
        if not wanted or len(matches) != 1:
            break  # CUDA too ignores all that follows an entry that names no device.
        names += matches
    return tuple(names)


def _list_gpus() -> list[tuple[str, str, str]]:
    """Index, UUID and name. A MIG slice has no index."""
    if not shutil.which("nvidia-smi"):
        return []
    listing = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True, check=False).stdout
    gpus, parent = [], ""
    for line in listing.splitlines():
        if gpu := re.fullmatch(r"GPU (\d+): (.+) \(UUID: (\S+)\)", line):
            gpus.append((gpu[1], gpu[3], parent := gpu[2]))
        elif part := re.fullmatch(r"\s+(MIG \S+)\s+Device\s+\d+: \(UUID: (\S+)\)", line):
            gpus.append(("", part[2], f"{parent} {part[1]}"))
    return gpus


def _cgroup_limits(controller: str, *files: str) -> list[list[int]]:
    """The numbers in `files` for each limited group, from this process's own up to the root.

    `controller` names a hierarchy of cgroup v1, or is empty for v2.
    """
    limits = []
    for line in _read(Path("/proc/self/cgroup")).splitlines():
        _, controllers, path = line.split(":", 2)
        if controller in controllers.split(","):
            own = Path(path.lstrip("/"))
            for group in (own, *own.parents):
                words = " ".join(_read(_CGROUPS / controller / group / file) for file in files).split()
                if words and all(map(str.isdigit, words)):  # no limit reads "max" or -1
                    limits.append([int(word) for word in words])
    return limits


def _read(path: Path) -> str:
    return path.read_text() if path.exists() else ""
