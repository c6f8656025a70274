"""The options that several commands share."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

from typer import Option

from udvla_bench.errors import UsageError

SuiteName = Annotated[str, Option("--suite", help="A suite from `udvla-bench list`, or FILE.py:NAME.")]
PolicyName = Annotated[str, Option("--policy", help="A policy from `udvla-bench list`, or FILE.py:NAME.")]
Checkpoint = Annotated[
    str | None, Option("--checkpoint", help="A folder or Hub id. By default the policy's own for the suite.")
]
PolicyOptions = Annotated[list[str] | None, Option("-P", metavar="KEY=VALUE", help="A policy option.")]
SuiteOptions = Annotated[list[str] | None, Option("-S", metavar="KEY=VALUE", help="A suite option.")]
Out = Annotated[Path | None, Option("--out", help="The run folder. By default one under runs/.")]
Workers = Annotated[
    int | None, Option("--workers", help="Simulator processes. By default as many as cores and memory allow.")
]
Gpus = Annotated[int | None, Option("--gpus", help="Load a replica of the policy on each of N GPUs.")]
RayAddress = Annotated[str | None, Option("--ray-address", help="Run on this Ray cluster.")]


def parse_assignments(assignments: Iterable[str] | None) -> dict[str, str]:
    """Turn the KEY=VALUE words of -P and -S into a mapping."""
    values: dict[str, str] = {}
    for assignment in assignments or ():
        key, equals, value = assignment.partition("=")
        key = key.strip().replace("-", "_")
        if not (key and equals):
            raise UsageError("Each -P and -S takes one KEY=VALUE, without spaces, as in -P steps=36.")
        if values.setdefault(key, value.strip()) != value.strip():
            raise UsageError(f"The option {key} is given twice, with different values. Keep one.")
    return values
