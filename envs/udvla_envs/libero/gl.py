"""A headless OpenGL context, and the choice of the library that provides it."""

import atexit
import importlib
import os
from functools import cache
from typing import Any

from udvla_bench import UsageError
from udvla_bench.toolkit import ProcessError, run_isolated
from udvla_envs.egl import devices_by_gpu
from udvla_envs.libero.upstream import environment

_SYSTEM_PACKAGES = {"egl": "libegl1 libgl1-mesa-dri", "osmesa": "libosmesa6"}
_PROBE_SCENE = """
<mujoco>
  <visual><quality shadowsize="0"/></visual>
  <worldbody><geom size="0.2"/></worldbody>
</mujoco>"""


def choose_backend(asked: str) -> tuple[str, str]:
    """The first backend that draws a test scene, and its name for the device. A bad driver can crash."""
    backends = [asked]
    if asked == "auto":
        backends = sorted(_SYSTEM_PACKAGES, key=lambda name: name != os.environ.get("MUJOCO_GL"))
    failures = []
    for backend in backends:
        try:
            return backend, run_isolated(_probe, backend)
        except ProcessError as error:
            remedy = f"apt-get install {_SYSTEM_PACKAGES[backend]}"
            failures.append(f"{backend} failed ({error.reason.splitlines()[0]}), and needs: {remedy}")
    raise UsageError(f"No renderer works for LIBERO. {'. '.join(failures)}.")


@cache
def shared_context(backend: str, gpu: int | None) -> Any:
    """The one context of this process. It outlives every scene, so that none is freed into another's."""
    with environment(MUJOCO_GL=backend, PYOPENGL_PLATFORM=backend):
        library = importlib.import_module(f"mujoco.{backend}")
    device = os.environ.get("MUJOCO_EGL_DEVICE_ID")
    if backend == "egl" and (gpu is not None or device is None):
        position = devices_by_gpu().get(gpu or 0)
        device = device if position is None else str(position)
    with environment(MUJOCO_EGL_DEVICE_ID=device):
        context = library.GLContext(1, 1)
    atexit.register(context.free)
    return context


def _probe(backend: str) -> str:
    shared_context(backend, None)

    import mujoco
    from OpenGL import GL

    model = mujoco.MjModel.from_xml_string(_PROBE_SCENE)
    data = mujoco.MjData(model)
    mujoco.mj_forward(model, data)
    with mujoco.Renderer(model, 32, 32) as renderer:
        renderer.update_scene(data)
        if not renderer.render().any():
            raise RuntimeError("it draws black frames")
        return GL.glGetString(GL.GL_RENDERER).decode()
