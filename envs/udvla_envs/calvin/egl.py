"""What pybullet does not tell about EGL: which device is which GPU, and which driver draws."""

import ctypes
import os
from collections.abc import Mapping
from ctypes import POINTER, byref, c_char_p, c_int, c_ssize_t, c_uint, c_void_p
from typing import Any

DEVICE_VARIABLE = "EGL_VISIBLE_DEVICES"
"""Read by pybullet as one position in `eglQueryDevicesEXT`'s list, which is not in CUDA's order."""

_MAX_DEVICES = 32
_EGL_CUDA_DEVICE_NV = 0x323A
_GL_RENDERER = 0x1F01


def devices_by_gpu() -> dict[int, int]:
    """EGL's position for each visible CUDA device that has one. This starts the drivers."""
    list_devices = _function("eglQueryDevicesEXT", c_uint, c_int, POINTER(c_void_p), POINTER(c_int))
    query = _function("eglQueryDeviceAttribEXT", c_uint, c_void_p, c_int, POINTER(c_ssize_t))
    devices, count, gpu = (c_void_p * _MAX_DEVICES)(), c_int(), c_ssize_t()
    list_devices(_MAX_DEVICES, devices, byref(count))
    positions: dict[int, int] = {}
    for position in range(count.value):
        if query(devices[position], _EGL_CUDA_DEVICE_NV, byref(gpu)):
            positions.setdefault(gpu.value, position)
    # Other vendors' devices refuse the query, and pybullet would take that error for its own.
    _function("eglGetError", c_int)()
    return positions


def choose_device(devices: Mapping[int, int], gpu: int | None) -> None:
    """Have pybullet draw on `gpu`, unless the user chose a device or that GPU has no EGL driver.

    Without a `gpu` it is the first visible one: pybullet's own choice ignores CUDA_VISIBLE_DEVICES.
    """
    if (position := devices.get(gpu or 0)) is not None:
        os.environ.setdefault(DEVICE_VARIABLE, str(position))


def current_renderer() -> str:
    """The name of the driver behind the live context."""
    return _function("glGetString", c_char_p, c_uint)(_GL_RENDERER).decode()


def _function(name: str, result: Any, *arguments: Any) -> Any:
    locate = ctypes.CDLL("libEGL.so.1").eglGetProcAddress
    locate.restype = c_void_p
    address = locate(name.encode())
    if not address:
        raise OSError(f"libEGL has no {name}")
    return ctypes.CFUNCTYPE(result, *arguments)(address)
