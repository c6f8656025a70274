"""Saves pybullet most of the work on its shadow map, which it would draw whole for each camera."""

from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import POINTER, byref, c_int, c_ubyte, c_uint

from udvla_envs.egl import gl_function, renderer_name

_GL_DEPTH_ATTACHMENT = 0x8D00
_GL_FRAMEBUFFER_ATTACHMENT_OBJECT_NAME = 0x8CD1
_GL_COLOR_ATTACHMENT1, _GL_RENDERBUFFER, _GL_R8 = 0x8CE1, 0x8D41, 0x8229
_FRAMEBUFFER_NAMES = range(1, 16)

# The map's 4096 pixels span 10 m each way from the origin. Its first 2560 reach 2.5 m past that point,
# which is beyond the table and the arm.
_CROPPED_PIXELS = 2560
_NEAR_METRES = 2.4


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
        self._attach_buffer = gl_function(
            "glNamedFramebufferRenderbuffer", None, c_uint, c_uint, c_uint, c_uint
        )
        self._forget_error = gl_function("glGetError", c_uint)
        # OpenGL leaves the rest of a cropped map undefined. Mesa keeps it, and a GPU clears it in no time.
        self._small_buffer = _new_buffer(_CROPPED_PIXELS) if "llvmpipe" in renderer_name() else 0
        self._was_near = False

    @contextmanager
    def redrawn(self, farthest_metres: float) -> Iterator[None]:
        """Only the part that can change, if no loose object is or just was far from the origin.

        A framebuffer is as large as its smallest attachment.
        """
        is_near = farthest_metres < _NEAR_METRES
        self._crop_to(self._small_buffer if is_near and self._was_near else 0)
        self._was_near = is_near
        try:
            yield
        finally:
            self._crop_to(0)

    @contextmanager
    def kept(self) -> Iterator[None]:
        """OpenGL ignores all clearing and drawing into a framebuffer that has no attachment."""
        self._attach(self._framebuffer, _GL_DEPTH_ATTACHMENT, 0, 0)
        try:
            yield
        finally:
            self._attach(self._framebuffer, _GL_DEPTH_ATTACHMENT, self._texture, 0)
            self._forget_error()

    def _crop_to(self, buffer: int) -> None:
        self._attach_buffer(self._framebuffer, _GL_COLOR_ATTACHMENT1, _GL_RENDERBUFFER, buffer)


def _new_buffer(side: int) -> int:
    buffer = c_uint()
    gl_function("glCreateRenderbuffers", None, c_int, POINTER(c_uint))(1, byref(buffer))
    gl_function("glNamedRenderbufferStorage", None, c_uint, c_uint, c_int, c_int)(buffer, _GL_R8, side, side)
    return buffer.value
