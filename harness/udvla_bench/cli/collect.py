from pathlib import Path
from typing import Annotated

from typer import Option

from udvla_bench.cli import arguments
from udvla_bench.cli.app import stop_incomplete
from udvla_bench.core.errors import one_line
from udvla_bench.core.progress import say


def collect(
    suite: arguments.SuiteName,
    episodes: Annotated[int, Option(help="Episodes of each task, or chains.")],
    out: Annotated[Path, Option(help="The folder to record into.")],
    suite_options: arguments.SuiteOptions = None,
    tasks: arguments.Tasks = None,
    cameras: Annotated[str | None, Option(help="Cameras to record, separated by commas (all).")] = None,
    first_episode: Annotated[int | None, Option(help="The number of the first episode (0).")] = None,
    noise: Annotated[float | None, Option(help="The chance of a burst after each expert step (0.1).")] = None,
    max_burst: Annotated[int | None, Option(help="The longest burst, in steps (3).")] = None,
    noise_mix: Annotated[
        str | None, Option(help="How random each action value is in a burst, as in 1,1,1,0,0,0,0.")
    ] = None,
    overrun: Annotated[int | None, Option(help="Further expert steps after each success (0).")] = None,
    frame_stride: Annotated[int | None, Option(help="Draw only every Nth frame (1).")] = None,
    split: arguments.Split = None,
    workers: arguments.Workers = None,
    resume_anyway: arguments.ResumeAnyway = False,
    fresh: arguments.Fresh = False,
    replace: arguments.Replace = False,
) -> None:
    """Record a suite's expert, with noise, from starts that are never evaluated. The same command resumes."""
    given = {**locals(), "suite_options": arguments.assignments(suite_options)}

    from udvla_bench.core.process import ProcessError
    from udvla_bench.data.demonstrations.settings import Collection
    from udvla_bench.data.demonstrations.stored import read_manifest
    from udvla_bench.running import collecting

    settings = arguments.pick(Collection, given, "collect")
    try:
        data = collecting.collect(
            settings, out, workers=workers, resume_anyway=resume_anyway, fresh=fresh, replace=replace
        )
    except ProcessError as error:
        stop_incomplete(f"The simulator failed twice on {error}")
    files = data.files
    print(
        f"{one_line(str(out))}: {len(data)} solved subtasks in {len(files)} episodes, "
        f"{sum(f.steps for f in files)} steps, {sum(f.size for f in files) / 1e6:.1f} MB, fingerprint "
        f"{data.fingerprint}"
    )
    if (held := len(read_manifest(data.folder).files)) > len(files):
        say(f"The folder holds {held} episodes in all, and `train --data` reads every one.")
