"""The `udvla-bench` program: finds commands, and turns errors into messages and exit codes."""

import os
import re
import shlex
import signal
import sys
import threading
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any, NoReturn

import typer

from udvla_bench.entry_points import installed, load_entry_point
from udvla_bench.errors import ExitCode, UsageError


def main() -> None:
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
    app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
    app.callback()(_program)
    commands = installed("command")
    for name in [name for name in sys.argv[1:2] if name in commands] or commands:
        app.command(name)(_guarded(_load_command(name)))
    app(prog_name="udvla-bench")


def stop_incomplete(message: str) -> NoReturn:
    """Say why work is left and how to resume it, and exit with 3."""
    command = shlex.join(["udvla-bench", *map(_without_secret, sys.argv[1:])])
    print(f"{message}\nTo resume, run the same command again:\n  {command}", file=sys.stderr, flush=True)
    if any(thread.name == "policy" for thread in threading.enumerate()):
        # A normal exit would abort, or never end, while that thread is inside native code.
        sys.stdout.flush()
        os._exit(ExitCode.INCOMPLETE)
    raise typer.Exit(ExitCode.INCOMPLETE)


def _without_secret(word: str) -> str:
    return re.sub(r"((?:key|token|password|secret)=|://[^?]*\?).*", r"\1...", word, flags=re.IGNORECASE)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(version("udvla-bench"))
        raise typer.Exit


def _program(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Evaluate vision-language-action policies on CALVIN, LIBERO and SimplerEnv, and write the tables."""


def _load_command(name: str) -> Callable[..., Any]:
    try:
        return load_entry_point("command", name)
    except UsageError as error:
        problem = error

    def broken() -> None:
        """Failed to import. Run it to see why."""
        raise problem

    return broken


def _guarded(command: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(command)
    def guarded(*args: Any, **kwargs: Any) -> None:
        try:
            command(*args, **kwargs)
        except BrokenPipeError:
            raise  # The reader of stdout has left, which typer takes quietly.
        except (UsageError, OSError) as error:
            print(f"Error: {error}", file=sys.stderr)
            raise typer.Exit(ExitCode.BAD_INPUT) from None
        except KeyboardInterrupt:
            stop_incomplete("Interrupted. What was finished is saved.")

    return guarded
