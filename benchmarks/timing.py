"""Wall time of a call, and the program as a user starts it."""

import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path


def seconds(job: Callable[..., object], *arguments: object) -> float:
    started = time.perf_counter()
    job(*arguments)
    return time.perf_counter() - started


def udvla_bench(*words: str, cwd: Path | None = None) -> None:
    program = Path(sys.executable).with_name("udvla-bench")
    subprocess.run([program, *words], cwd=cwd, check=True, stdout=subprocess.DEVNULL)
