import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

from typer import Option

from udvla_bench.cli import arguments
from udvla_bench.core.entry_points import built_in
from udvla_bench.core.progress import say


def speed(
    policy: arguments.PolicyName,
    suite: Annotated[
        str | None, Option(help="Gives the cameras and lengths. By default the first listed.")
    ] = None,
    checkpoint: arguments.Checkpoint = None,
    policy_options: arguments.PolicyOptions = None,
    suite_options: arguments.SuiteOptions = None,
    policy_wrappers: arguments.PolicyWrappers = None,
    batch_sizes: Annotated[
        str, Option("--batch-sizes", "--batch-size", help="Separated by commas.")
    ] = "1,4,16",
    calls: Annotated[int | None, Option(help="Timed calls at each size. By default 5 or more.")] = None,
    data: Annotated[
        Path | None, Option(help="Demonstrations to take frames from, in place of noise.")
    ] = None,
    out: arguments.Out = None,
    label: arguments.Label = None,
) -> None:
    """Time a policy without a simulator."""
    given = {**locals(), "suite": suite or built_in("suite")[0], "batch_sizes": batch_sizes.replace(" ", ",")}

    from udvla_bench.reporting.report import print_report
    from udvla_bench.running.timing.measuring import SpeedSettings, measure_speed

    settings = arguments.pick(SpeedSettings, given, "speed")
    with redirect_stdout(sys.stderr), arguments.simulators(given, "speed") as simulators:
        timing = measure_speed(simulators, arguments.policy_request(given), settings)
    say(f"Run folder: {timing.folder}")
    print_report([timing])
