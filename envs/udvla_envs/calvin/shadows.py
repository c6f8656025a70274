"""Lets the cameras of one moment share a shadow map, which pybullet would draw again for each."""

from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import POINTER, byref, c_int, c_ubyte, c_uint

from udvla_envs.egl import gl_function

_GL_DEPTH_ATTACHMENT = 0x8D00
_GL_FRAMEBUFFER_ATTACHMENT_OBJECT_NAME = 0x8CD1
_FRAMEBUFFER_NAMES = range(1, 16)


class ShadowMap:
    """That of the current EGL connection, which must have drawn once. It is the same for every camera."""

    def __init__(self) -> None:
        exists = gl_function("glIsFramebuffer", c_ubyte, c_uint)
        # The images go to the context's own surface, so the shadow map has the only framebuffer object.
        (self._framebuffer,) = filter(exists, _FRAMEBUFFER_NAMES)
        texture = c_int()
        query = gl_function(
            "glGetNamedFramebufferAttachmentParameteriv", None, c_uint, c_uint, c_uint, POINTER(c_int)
        )
        query(self._framebuffer, _GL_DEPTH_ATTACHMENT, _GL_FRAMEBUFFER_ATTACHMENT_OBJECT_NAME, byref(texture))
        self._texture = texture.value
        self._attach = gl_function("glNamedFramebufferTexture", None, c_uint, c_uint, c_uint, c_int)
        self._forget_error = gl_function("glGetError", c_uint)

    @contextmanager
    def kept(self) -> Iterator[None]:
        """OpenGL ignores all clearing and drawing into a framebuffer that has no attachment."""
        self._attach(self._framebuffer, _GL_DEPTH_ATTACHMENT, 0, 0)
        try:
            yield
        finally:
            self._attach(self._framebuffer, _GL_DEPTH_ATTACHMENT, self._texture, 0)
            self._forget_error()
