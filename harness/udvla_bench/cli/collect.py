from pathlib import Path
from typing import Annotated

from typer import Option

from udvla_bench.cli import arguments
from udvla_bench.cli.app import stop_incomplete


def collect(
    suite: arguments.SuiteName,
    episodes: Annotated[int, Option(help="Episodes of each task, or chains.")],
    out: Annotated[Path, Option(help="The folder to record into.")],
    suite_options: arguments.SuiteOptions = None,
    tasks: Annotated[str | None, Option(help="Task names or ids, separated by commas.")] = None,
    cameras: Annotated[str | None, Option(help="Cameras to record, separated by commas (all).")] = None,
    first_episode: Annotated[int | None, Option(help="The number of the first episode (0).")] = None,
    noise: Annotated[float | None, Option(help="The chance of a burst after each expert step (0.1).")] = None,
    max_burst: Annotated[int | None, Option(help="The longest burst, in steps (3).")] = None,
    noise_mix: Annotated[
        str | None, Option(help="How random each action value is in a burst, as in 1,1,1,0,0,0,0.")
    ] = None,
    overrun: Annotated[int | None, Option(help="Further expert steps after each success (0).")] = None,
    frame_stride: Annotated[int | None, Option(help="Draw only every Nth frame (1).")] = None,
    split: Annotated[str | None, Option(help="The training split's name in tables, as in 'D->D'.")] = None,
    workers: arguments.Workers = None,
    replace: Annotated[
        bool, Option("--replace", help="Delete episodes recorded with other settings.")
    ] = False,
) -> None:
    """Record a suite's expert, with noise, from starts that are never evaluated. The same command resumes."""
    given = {**locals(), "suite_options": arguments.parse_assignments(suite_options)}

    from udvla_bench.demonstrations import collecting
    from udvla_bench.demonstrations.settings import Collection
    from udvla_bench.demonstrations.stored import read_manifest
    from udvla_bench.isolation.child import ChildError
    from udvla_bench.options import parse_options

    values = {name: given[name] for name in Collection.model_fields if given[name] is not None}
    settings = parse_options(Collection, values, "collect")
    try:
        data = collecting.collect(settings, out, workers=workers, replace=replace)
    except ChildError as error:
        stop_incomplete(f"The simulator failed twice on {error}")
    files = read_manifest(out.expanduser()).files
    print(
        f"{out}: {len(data)} solved subtasks in {len(files)} episodes, {sum(f.steps for f in files)} steps, "
        f"{sum(f.size for f in files) / 1e6:.1f} MB, fingerprint {data.fingerprint}"
    )
