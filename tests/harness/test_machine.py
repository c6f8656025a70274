"""The kernel's files and `nvidia-smi` are stood in for, in the formats that their documentation gives."""

from importlib import metadata
from types import SimpleNamespace

import pytest

from udvla_bench import UsageError, load_suite
from udvla_bench.core import machine

LISTING = """\
GPU 0: NVIDIA A100 (UUID: GPU-aaaa1111-0000)
  MIG 1g.5gb      Device  0: (UUID: MIG-cccc3333-0000)
GPU 1: NVIDIA H100 (UUID: GPU-bbbb2222-0000)
"""
CGROUPS = {
    "v1": {
        "/proc/self/cgroup": "4:memory:/slurm/job\n1:cpu,cpuacct:/slurm/job\n",
        "/sys/fs/cgroup/memory/slurm/memory.limit_in_bytes": "8000000000\n",
        "/sys/fs/cgroup/cpu/slurm/job/cpu.cfs_quota_us": "300000\n",
        "/sys/fs/cgroup/cpu/slurm/job/cpu.cfs_period_us": "100000\n",
        "/sys/fs/cgroup/cpu/cpu.cfs_quota_us": "-1\n",
        "/sys/fs/cgroup/cpu/cpu.cfs_period_us": "100000\n",
    },
    "v2": {
        "/proc/self/cgroup": "0::/pod/box\n",
        "/sys/fs/cgroup/pod/box/memory.max": "max\n",
        "/sys/fs/cgroup/pod/memory.max": "8000000000\n",
        "/sys/fs/cgroup/pod/box/cpu.max": "350000 100000\n",
    },
}


@pytest.mark.parametrize("version", CGROUPS)
def test_the_tightest_limit_on_the_way_to_the_root_counts(monkeypatch, version):
    monkeypatch.setattr(machine, "_read", lambda path: CGROUPS[version].get(str(path), ""))
    monkeypatch.setattr("os.sched_getaffinity", lambda _: set(range(64)))
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=500e9))
    assert machine.core_count() == 3 and 2 < machine.free_memory_gb() < 8


@pytest.mark.parametrize(
    ("visible", "names"),
    [
        ("1,0", ("NVIDIA H100", "NVIDIA A100")),
        ("GPU-bbbb", ("NVIDIA H100",)),
        ("MIG-cccc3333-0000", ("NVIDIA A100 MIG 1g.5gb",)),
        ("0,7,1", ("NVIDIA A100",)),
        ("GPU-", ()),
        ("", ()),
    ],
)
def test_visible_gpus_are_found_as_cuda_finds_them(monkeypatch, tmp_path, visible, names):
    (program := tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\nprintf '%s' '{LISTING}'\n")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert machine.gpu_names.__wrapped__() == names


def test_what_mujoco_4_leaves_behind_is_named_with_the_repair(monkeypatch, tmp_path):
    (left := tmp_path / "mujoco_core-4.0.0.dist-info").mkdir()
    (left / "METADATA").write_text("Name: mujoco-core\nVersion: 4.0.0\n")
    monkeypatch.syspath_prepend(tmp_path)
    repair = f"pip uninstall -y mujoco mujoco-core .* && pip install mujoco=={metadata.version('mujoco')}"
    with pytest.raises(UsageError, match=repair):
        load_suite("tabletop").prepare()
