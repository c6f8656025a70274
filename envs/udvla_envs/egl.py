"""Asks libEGL which of its devices is which GPU: the two lists are not in the same order."""

import ctypes
from ctypes import POINTER, byref, c_char_p, c_int, c_ssize_t, c_uint, c_void_p
from typing import Any

_MAX_DEVICES = 32
_EGL_CUDA_DEVICE_NV = 0x323A
_GL_RENDERER = 0x1F01


def devices_by_gpu() -> dict[int, int]:
    """EGL's position for each visible CUDA device that has one. This starts the drivers."""
    list_devices = gl_function("eglQueryDevicesEXT", c_uint, c_int, POINTER(c_void_p), POINTER(c_int))
    query = gl_function("eglQueryDeviceAttribEXT", c_uint, c_void_p, c_int, POINTER(c_ssize_t))
    devices, count, gpu = (c_void_p * _MAX_DEVICES)(), c_int(), c_ssize_t()
    list_devices(_MAX_DEVICES, devices, byref(count))
    positions: dict[int, int] = {}
    for position in range(count.value):
        if query(devices[position], _EGL_CUDA_DEVICE_NV, byref(gpu)):
            positions.setdefault(gpu.value, position)
    # Other vendors' devices refuse the query, and the next user of EGL would take that error for its own.
    gl_function("eglGetError", c_int)()
    return positions


def renderer_name() -> str:
    """That of the current context."""
    return gl_function("glGetString", c_char_p, c_uint)(_GL_RENDERER).decode()


def gl_function(name: str, result: Any, *arguments: Any) -> Any:
    """An EGL or OpenGL function with these ctypes. Raises `OSError` without it, or without libEGL."""
    locate = ctypes.CDLL("libEGL.so.1").eglGetProcAddress
    locate.restype = c_void_p
    address = locate(name.encode())
    if not address:
        raise OSError(f"libEGL has no {name}")
    return ctypes.CFUNCTYPE(result, *arguments)(address)
