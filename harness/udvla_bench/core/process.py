"""An object in a child process, where a crash or a hang harms nothing else. This is the parent's end."""

import contextlib
import os
import pickle
import select
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import weakref
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import IO, Any, Protocol, TypeVar

import cloudpickle
import psutil

from udvla_bench.core.errors import UsageError, printable

_TAIL_BYTES = 2000
_BUSY_BYTES = 1 << 20
T = TypeVar("T")


class ProcessError(Exception):
    """The object raised, or its process died or did not answer in time."""

    def __init__(self, reason: str, output: str = "") -> None:
        super().__init__(reason, output)
        self.reason = reason
        self.output = output

    def __str__(self) -> str:
        return printable(f"{self.reason}\n{self.output}").strip()


class Process(Protocol):
    """A place where one object lives: a child process, a Ray actor or this process."""

    def build(self, factory: Callable[[], object], timeout_s: float | None = None) -> None:
        """Make the object, in place of any earlier one."""

    def call(
        self, method: Callable[..., T], *args: object, timeout_s: float | None = None, downloads: bool = False
    ) -> T:
        """`method(the object, *args)`. It must be a function that the other side can import.

        With `downloads`, the call may outlast `timeout_s` for as long as it keeps reading or writing data.
        """

    def new_output(self) -> bytes:
        """What the process has printed since this was last asked."""

    def close(self) -> None:
        """End it at once. Safe from any thread, and more than once."""


class ChildProcess:
    """A fresh Python process that holds one object, and dies with its parent.

    A `UsageError` or `KeyboardInterrupt` in the child is raised here too. Any other failure is a
    `ProcessError`.
    """

    def __init__(self, env: Mapping[str, str] | None = None, output: IO[bytes] | int | None = None) -> None:
        """`env` holds defaults for its environment. It prints to `output`, or else for `new_output`."""
        self._captured = tempfile.TemporaryFile("a+b", buffering=0)  # noqa: SIM115
        self._read_so_far = 0
        self._closing = threading.Lock()
        self._socket, far_socket = socket.socketpair()
        far_lifeline, lifeline = os.pipe()
        self._lifeline = kept_from_forks(os.fdopen(lifeline, "wb", buffering=0))
        handles = (far_socket.fileno(), far_lifeline)
        with far_socket, os.fdopen(far_lifeline, "rb"):
            self._process = subprocess.Popen(
                [sys.executable, "-u", str(Path(__file__).with_name("process_main.py")), *map(str, handles)],
                stdin=subprocess.DEVNULL,
                stdout=self._captured if output is None else output,
                stderr=subprocess.STDOUT,
                pass_fds=handles,
                env={**(env or {}), **os.environ},
            )
        self._replies = self._socket.makefile("rb")

    def build(self, factory: Callable[[], object], timeout_s: float | None = None) -> None:
        self._exchange(("build", sys.path, cloudpickle.dumps(factory)), timeout_s)

    def call(
        self, method: Callable[..., T], *args: object, timeout_s: float | None = None, downloads: bool = False
    ) -> T:
        return self._exchange(("call", method, args), timeout_s, downloads)

    def new_output(self) -> bytes:
        with self._closing:
            if self._captured.closed:
                return b""
            self._captured.seek(self._read_so_far)
            output = self._captured.read()
            self._read_so_far += len(output)
            return output

    def close(self) -> None:
        with self._closing:
            if self._captured.closed:
                return
            self._process.kill()
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
            for handle in (self._lifeline, self._replies, self._socket, self._captured):
                handle.close()

    def __enter__(self) -> "ChildProcess":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _exchange(self, message: object, timeout_s: float | None, downloads: bool = False) -> Any:
        request = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
        try:
            if timeout_s != self._socket.gettimeout():
                self._socket.settimeout(timeout_s)
            self._socket.sendall(request)
            if downloads and timeout_s:
                self._wait_while_busy(timeout_s)
            status, value = pickle.load(self._replies)
        except TimeoutError:
            raise self._failure(f"no answer within {timeout_s:g} s") from None
        except (EOFError, OSError, ValueError, pickle.UnpicklingError, psutil.Error):
            raise self._failure(self._describe_death()) from None
        if status == "interrupted":
            raise KeyboardInterrupt
        if status == "refused":
            raise UsageError(value)
        if status == "raised":
            raise self._failure(*value)
        return value

    def _wait_while_busy(self, timeout_s: float) -> None:
        poll, moved = select.poll(), self._bytes_moved()
        poll.register(self._socket, select.POLLIN)
        while not poll.poll(1000 * timeout_s):
            before, moved = moved, self._bytes_moved()
            if moved - before < _BUSY_BYTES:
                raise TimeoutError

    def _bytes_moved(self) -> int:
        counters = psutil.Process(self._process.pid).io_counters()
        return counters.read_chars + counters.write_chars

    def _describe_death(self) -> str:
        try:
            code = self._process.wait(timeout=5)
        except subprocess.TimeoutExpired:
            return "the process stopped answering"
        return (
            f"the process died: {signal.strsignal(-code)}" if code < 0 else f"the process exited with {code}"
        )

    def _failure(self, reason: str, traceback: str = "") -> ProcessError:
        with self._closing:
            tail = b""
            if not self._captured.closed:
                self._captured.seek(max(0, self._captured.seek(0, os.SEEK_END) - _TAIL_BYTES))
                tail = self._captured.read()
        return ProcessError(reason, f"{tail.decode(errors='replace')}{traceback}".strip())


def run_isolated(function: Callable[..., T], *args: object, timeout_s: float | None = 120) -> T:
    """Call `function` in a fresh child process, and return its result or raise as `ChildProcess` does."""
    with ChildProcess() as child:
        child.build(partial(partial, function, *args), timeout_s)
        return child.call(_invoke, timeout_s=timeout_s)


def _invoke(function: Callable[[], T]) -> T:
    return function()


_PRIVATE_FILES: "weakref.WeakSet[IO[bytes]]" = weakref.WeakSet()


def kept_from_forks(file: IO[bytes]) -> IO[bytes]:
    """A helper that a policy forks must not inherit this file: a lock or a lifeline would outlive us."""
    _PRIVATE_FILES.add(file)
    return file


def _close_private_files() -> None:
    for file in list(_PRIVATE_FILES):
        file.close()


os.register_at_fork(after_in_child=_close_private_files)
