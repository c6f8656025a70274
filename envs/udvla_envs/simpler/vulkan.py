"""Asks SAPIEN which Vulkan device it draws on. Each probe runs in a process of its own."""

import os
import re
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from udvla_bench import UsageError
from udvla_bench.toolkit import ProcessError, run_isolated

_REMEDY = (
    "On a GPU machine, install libvulkan1 and the GPU's Vulkan driver (in an NVIDIA container, set "
    "NVIDIA_DRIVER_CAPABILITIES=all). Without a GPU, for tests only, use Mesa 26.2 or later:\n"
    "  micromamba create -y -p ~/lavapipe -c conda-forge mesa-lavapipe=26.2.3\n"
    "  export VK_ICD_FILENAMES=~/lavapipe/share/vulkan/icd.d/lvp_icd.x86_64.json"
)


@dataclass(frozen=True)
class VulkanDevice:
    name: str
    cuda: bool
    """Whether the driver can place the renderer on a chosen CUDA device."""


def find_device(probe: Callable[..., VulkanDevice], *args: object) -> VulkanDevice:
    try:
        return run_isolated(probe, *args)
    except ProcessError as error:
        raise UsageError(
            f"SAPIEN cannot start its Vulkan renderer, which WidowX always needs: {error}\n{_REMEDY}"
        ) from None


def probe_ms3() -> VulkanDevice:
    import sapien

    device = sapien.render.RenderSystem().device
    return VulkanDevice(device.name, device.is_cuda())


def probe_ms2(stages: Sequence[Path]) -> VulkanDevice:
    import sapien.core as sapien

    # SAPIEN 2 names its device only in its log, and without a driver it only logs that too.
    sapien.SapienRenderer.set_log_level("info")
    with tempfile.TemporaryFile("w+") as log:
        stderr = os.dup(2)
        os.dup2(log.fileno(), 2)
        try:
            sapien.SapienRenderer(offscreen_only=True)
        finally:
            os.dup2(stderr, 2)
        log.seek(0)
        device = parse_ms2_log(log.read())
    # It caches each stage's collision mesh beside the stage. Written now, no worker reads half a cache.
    engine = sapien.Engine()
    scene = engine.create_scene()
    for stage in stages:
        builder = scene.create_actor_builder()
        builder.add_nonconvex_collision_from_file(str(stage))
        builder.build_static()
    return device


def parse_ms2_log(log: str) -> VulkanDevice:
    """The picked row of the table headed: Id, name, Present, Supported, PciBus, CudaId, RayTracing."""
    picked = re.search(r"Vulkan picked device: (\d+)", log)
    row = picked and re.search(
        rf"^ *{picked[1]} +(.+?) +[01] +1 +\w+ +(No Device|\d+) +[01]$", log, re.MULTILINE
    )
    if not row:
        raise RuntimeError(f"no device was picked\n{log}")
    return VulkanDevice(row[1], cuda=row[2] != "No Device")
