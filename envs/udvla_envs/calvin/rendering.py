"""Checks that pybullet can draw with EGL, and on which device."""

import importlib.util
import os
from collections.abc import Mapping

from udvla_bench import UsageError
from udvla_bench.toolkit import ProcessError, run_isolated
from udvla_envs.egl import devices_by_gpu, renderer_name

DEVICE_VARIABLE = "EGL_VISIBLE_DEVICES"
"""Read by pybullet as one position in EGL's list of devices."""


def probe_egl() -> tuple[dict[int, int], str]:
    """EGL's devices by GPU, and the driver's name. A failed start ends the process, so a child tries."""
    try:
        return run_isolated(_start_egl)
    except ProcessError as error:
        cause = "; ".join([error.reason, *error.output.splitlines()[-1:]])
        raise UsageError(
            f"EGL did not start ({cause}). Install libegl1 with your GPU's EGL driver; in an NVIDIA "
            "container, set NVIDIA_DRIVER_CAPABILITIES=all. Without a GPU, install libegl-mesa0 and "
            "libgl1-mesa-dri. -S renderer=tiny needs neither, but its images can lower a policy's score."
        ) from None


def choose_device(devices: Mapping[int, int], gpu: int | None) -> None:
    """Have pybullet draw on `gpu`, unless the user chose a device or that GPU has no EGL driver.

    Without a `gpu` it is the first visible one: pybullet's own choice ignores CUDA_VISIBLE_DEVICES.
    """
    if (position := devices.get(gpu or 0)) is not None:
        os.environ.setdefault(DEVICE_VARIABLE, str(position))


def _start_egl() -> tuple[dict[int, int], str]:
    import pybullet

    devices = devices_by_gpu()
    choose_device(devices, gpu=None)
    pybullet.connect(pybullet.DIRECT)
    plugin = importlib.util.find_spec("eglRenderer")
    if plugin is None or pybullet.loadPlugin(plugin.origin, "_eglRendererPlugin") < 0:
        raise OSError("this build of pybullet has no working EGL plugin")
    pybullet.getCameraImage(8, 8)
    return devices, renderer_name()
