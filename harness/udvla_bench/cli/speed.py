import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

from typer import Option

from udvla_bench.cli import arguments
from udvla_bench.errors import UsageError


def speed(
    policy: arguments.PolicyName,
    suite: arguments.SuiteName = "calvin",
    checkpoint: arguments.Checkpoint = None,
    policy_options: arguments.PolicyOptions = None,
    suite_options: arguments.SuiteOptions = None,
    batch_sizes: Annotated[
        str, Option("--batch-sizes", "--batch-size", help="Separated by commas.")
    ] = "1,4,16",
    calls: Annotated[int | None, Option(help="Timed calls at each size. By default 5 or more.")] = None,
    data: Annotated[
        Path | None, Option(help="Demonstrations to take frames from, in place of noise.")
    ] = None,
    out: arguments.Out = None,
    label: Annotated[str | None, Option(help="The run's name in tables.")] = None,
) -> None:
    """Time a policy without a simulator. For UD-VLA, --checkpoint random:8b needs no weights."""
    try:
        sizes = [int(size) for size in batch_sizes.replace(",", " ").split()]
    except ValueError:
        raise UsageError("--batch-sizes takes whole numbers, as in --batch-sizes 1,4,16.") from None

    from udvla_bench.speed.timing import measure_speed
    from udvla_bench.tables.report import print_report

    with redirect_stdout(sys.stderr):
        run = measure_speed(
            suite,
            policy,
            checkpoint=checkpoint,
            policy_options=arguments.parse_assignments(policy_options),
            suite_options=arguments.parse_assignments(suite_options),
            batch_sizes=sizes,
            calls=calls,
            data=data,
            out=out,
            label=label,
        )
        print(f"Run folder: {run.folder}")
    print_report([run])
