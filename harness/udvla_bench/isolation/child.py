"""The parent's end of a child process."""

import contextlib
import os
import pickle
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, Protocol, TypeVar

import cloudpickle

from udvla_bench.errors import UsageError

_TAIL_BYTES = 2000
T = TypeVar("T")


class ChildError(Exception):
    """The child raised, died or did not answer in time."""

    def __init__(self, reason: str, output: str = "") -> None:
        super().__init__(reason, output)
        self.reason = reason
        self.output = output

    def __str__(self) -> str:
        return f"{self.reason}\n{self.output}".strip()


class Host(Protocol):
    """A place where one object lives: a child process, a Ray actor or this process."""

    def build(self, factory: Callable[[], object], timeout_s: float | None = None) -> None: ...

    def call(self, method: str, *args: object, timeout_s: float | None = None) -> Any: ...

    def close(self) -> None:
        """End it at once. Safe from any thread, and more than once."""


class Child:
    """A fresh Python process that holds one object, and dies with its parent.

    It has no stdin, and its output goes to `log` or a temporary file. A `UsageError` that the object
    raises is raised here too. Any other failure is a `ChildError`.
    """

    def __init__(self, env: Mapping[str, str] | None = None, log: Path | None = None) -> None:
        self._output = log.open("a+b") if log else tempfile.TemporaryFile("a+b")  # noqa: SIM115
        self._output_start = self._output.tell()
        self._closing = threading.Lock()
        self._socket, far_socket = socket.socketpair()
        far_lifeline, self._lifeline = os.pipe()
        handles = (far_socket.fileno(), far_lifeline)
        with far_socket, open(far_lifeline, "rb"):  # noqa: PTH123
            self._process = subprocess.Popen(
                [sys.executable, "-u", str(Path(__file__).with_name("serve.py")), *map(str, handles)],
                stdin=subprocess.DEVNULL,
                stdout=self._output,
                stderr=subprocess.STDOUT,
                pass_fds=handles,
                env={**(env or {}), **os.environ},
            )
        self._replies = self._socket.makefile("rb")

    def build(self, factory: Callable[[], object], timeout_s: float | None = None) -> None:
        self._exchange((sys.path, cloudpickle.dumps(factory)), timeout_s)

    def call(self, method: str, *args: object, timeout_s: float | None = None) -> Any:
        return self._exchange((method, args), timeout_s)

    def close(self) -> None:
        with self._closing:
            if self._output.closed:
                return
            self._process.kill()
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
            os.close(self._lifeline)
            self._replies.close()
            self._socket.close()
            self._output.close()

    def __enter__(self) -> "Child":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _exchange(self, message: object, timeout_s: float | None) -> Any:
        request = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
        try:
            if timeout_s != self._socket.gettimeout():
                self._socket.settimeout(timeout_s)
            self._socket.sendall(request)
            status, value = pickle.load(self._replies)
        except TimeoutError:
            raise self._failure(f"no answer within {timeout_s:g} s") from None
        except (EOFError, OSError, ValueError, pickle.UnpicklingError):
            raise self._failure(self._describe_death()) from None
        if status == "refused":
            raise UsageError(value)
        if status == "raised":
            raise self._failure(value)
        return value

    def _describe_death(self) -> str:
        try:
            code = self._process.wait(timeout=5)
        except subprocess.TimeoutExpired:
            return "the process stopped answering"
        return (
            f"the process died: {signal.strsignal(-code)}" if code < 0 else f"the process exited with {code}"
        )

    def _failure(self, reason: str) -> ChildError:
        with self._closing:
            if self._output.closed:
                return ChildError(reason)
            end = self._output.seek(0, os.SEEK_END)
            self._output.seek(max(self._output_start, end - _TAIL_BYTES))
            return ChildError(reason, self._output.read().decode(errors="replace").strip())


def run_isolated(function: Callable[..., T], *args: object, timeout_s: float | None = 120) -> T:
    """Call `function` in a fresh child process, and return its result or raise as `Child` does."""
    with Child() as child:
        child.build(partial(partial, function, *args), timeout_s)
        return child.call("__call__", timeout_s=timeout_s)
