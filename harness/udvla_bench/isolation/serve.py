"""The child's end: builds one object and answers calls to it. Run as a script by `Child`."""

import contextlib
import faulthandler
import fcntl
import os
import pickle
import socket
import sys
import traceback
from typing import Any


def die_with_parent(lifeline: int) -> None:
    """Have the kernel signal this process group when the parent's end of the pipe closes.

    A watchdog thread would not do: a simulator that hangs in C never lets it run.
    """
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpid())
    fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)


def serve(connection: socket.socket) -> None:
    requests = connection.makefile("rb")
    sys.path[:], factory = pickle.load(requests)
    held: list[Any] = []
    connection.sendall(answer(lambda: held.append(pickle.loads(factory)())))
    while True:
        method, args = pickle.load(requests)
        connection.sendall(answer(getattr(held[0], method), *args))


def answer(function: Any, *args: object) -> bytes:
    from udvla_bench.errors import UsageError, describe_exception

    try:
        return pickle.dumps(("returned", function(*args)), pickle.HIGHEST_PROTOCOL)
    except UsageError as error:
        return pickle.dumps(("refused", str(error)))
    except Exception as error:
        with contextlib.suppress(OSError):
            traceback.print_exc()
        return pickle.dumps(("raised", describe_exception(error)))


if __name__ == "__main__":
    os.setpgid(0, 0)  # Ctrl-C is the parent's to handle. A new session would also escape `nice`.
    faulthandler.enable()
    socket_handle, lifeline_handle = map(int, sys.argv[1:])
    del sys.argv[1:]
    os.set_inheritable(socket_handle, False)
    die_with_parent(lifeline_handle)
    with contextlib.suppress(EOFError, ConnectionError):
        serve(socket.socket(fileno=socket_handle))
