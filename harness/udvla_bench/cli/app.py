"""The `udvla-bench` program: finds commands, and turns errors into messages and exit codes."""

import re
import shlex
import signal
import sys
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any, NoReturn

import typer

from udvla_bench.core.entry_points import installed, load_entry_point
from udvla_bench.core.errors import ExitCode, UsageError
from udvla_bench.core.progress import say

_SECRET = re.compile(
    r"((?:(?<![\w-])(?:key|token)|(?:api|access|auth|private|hf)[_-]?(?:key|token)|password|secret(?:_key)?)=|://[^?]*\?).*",
    re.IGNORECASE,
)


def main() -> None:
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    sys.stdout.reconfigure(encoding="utf-8", errors="replace")  # type: ignore[union-attr]
    app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
    app.callback()(_program)
    commands = installed("command")
    for name in [name for name in sys.argv[1:2] if name in commands] or commands:
        app.command(name)(_guarded(_load_command(name)))
    app(prog_name="udvla-bench")


def stop_incomplete(message: str) -> NoReturn:
    """Say why work is left and how to resume it, and exit with 3."""
    given = [word for word in sys.argv[1:] if word != "--fresh"]
    shown = [_SECRET.sub(r"\1...", word) for word in given]
    how = "run the same command again" if shown == given else "run this, with the secrets filled in"
    say(f"{message}\nTo resume, {how}:\n  {shlex.join(['udvla-bench', *shown])}")
    raise typer.Exit(ExitCode.INCOMPLETE)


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
    """Evaluate vision-language-action policies in simulation, and write the tables."""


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
            say(f"Error: {error}")
            raise typer.Exit(ExitCode.BAD_INPUT) from None
        except KeyboardInterrupt:
            stop_incomplete("Interrupted. What was finished is saved.")

    return guarded
