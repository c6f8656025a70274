from pathlib import Path
from typing import Annotated

from typer import Argument, Option


def export(
    source: Annotated[Path, Argument(help="A run folder, or demonstrations.")],
    out: Annotated[Path, Option(help="A new folder for the data set.")],
    failures: Annotated[bool, Option("--failures", help="Of a run: also the subtasks that failed.")] = False,
    videos: Annotated[bool, Option(help="Store frames as video, which is lossy, or else as PNG.")] = True,
    workers: Annotated[int | None, Option(min=1, help="Simulators that draw a run's frames.")] = None,
) -> None:
    """Write a run's rollouts, or demonstrations, as a LeRobot data set."""
    from udvla_bench.toolkit import say
    from udvla_policies.lerobot.writing import export_dataset

    count = export_dataset(source, out, failures=failures, videos=videos, workers=workers)
    say(f"Wrote {count} episodes to {out}.")
