"""The child's end: builds one object and answers calls to it. Run as a script by `ChildProcess`."""

import contextlib
import faulthandler
import fcntl
import os
import pickle
import signal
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
    requests, held = connection.makefile("rb"), None
    while True:
        kind, first, second = pickle.load(requests)
        if kind == "build":
            sys.path[:] = first
        from udvla_bench.core.errors import UsageError, describe_exception

        reply: tuple[str, Any] = "returned", None
        try:
            if kind == "build":
                held = pickle.loads(second)()
            else:
                reply = "returned", first(held, *second)
            message = pickle.dumps(reply, pickle.HIGHEST_PROTOCOL)
        except KeyboardInterrupt:
            message = pickle.dumps(("interrupted", None))
        except UsageError as error:
            message = pickle.dumps(("refused", str(error)))
        except (Exception, SystemExit) as error:
            message = pickle.dumps(("raised", (describe_exception(error), traceback.format_exc())))
        connection.sendall(message)


if __name__ == "__main__":
    os.setpgid(0, 0)  # Ctrl-C is the parent's to handle. A new session would also escape `nice`.
    faulthandler.enable()
    socket_handle, lifeline_handle = map(int, sys.argv[1:])
    del sys.argv[1:]
    os.set_inheritable(socket_handle, False)
    die_with_parent(lifeline_handle)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTTOU, signal.SIG_IGN)  # A background group may then print to any terminal.
    to_parent = socket.socket(fileno=socket_handle)
    # A forked helper that kept the socket open would hide this process's death from the parent.
    os.register_at_fork(after_in_child=lambda: os.dup2(os.open(os.devnull, os.O_RDWR), socket_handle))
    with contextlib.suppress(EOFError, ConnectionError):
        serve(to_parent)
