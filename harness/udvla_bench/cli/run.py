import sys
from contextlib import redirect_stdout
from typing import Annotated

from typer import Option

from udvla_bench.cli import arguments
from udvla_bench.cli.app import stop_incomplete


def run(
    suite: arguments.SuiteName,
    policy: arguments.PolicyName,
    checkpoint: arguments.Checkpoint = None,
    policy_options: arguments.PolicyOptions = None,
    suite_options: arguments.SuiteOptions = None,
    tasks: Annotated[str | None, Option(help="Task names or ids, separated by commas.")] = None,
    episodes: Annotated[int | None, Option(help="The first N episodes of each task, or chains.")] = None,
    episode_ids: Annotated[str | None, Option(help="Episode ids, separated by commas.")] = None,
    repeats: Annotated[int | None, Option(help="Run every episode under N policy seeds.")] = None,
    seed: Annotated[int | None, Option(help="The root of the policy seeds (0).")] = None,
    out: arguments.Out = None,
    label: Annotated[str | None, Option(help="The run's name in tables.")] = None,
    video: Annotated[bool, Option("--video", help="Film each episode, and save predicted frames.")] = False,
    video_limit: Annotated[int | None, Option(help="Film only the first N episodes of each task.")] = None,
    workers: arguments.Workers = None,
    batch_size: Annotated[int | None, Option(help="At most N observations in a call of the policy.")] = None,
    gpus: arguments.Gpus = None,
    ray_address: arguments.RayAddress = None,
    retries: Annotated[int | None, Option(help="Further attempts at an episode that errs (2).")] = None,
    simulator_timeout_s: Annotated[
        float | None, Option("--simulator-timeout", help="Seconds for a reset or a chunk (120).")
    ] = None,
    policy_timeout_s: Annotated[
        float | None, Option("--policy-timeout", help="Seconds for a call of the policy (900).")
    ] = None,
) -> None:
    """Evaluate a policy on a suite and print the table. The same command resumes."""
    settings = {name: value for name, value in locals().items() if value is not None}
    settings["policy_options"] = arguments.parse_assignments(policy_options)
    settings["suite_options"] = arguments.parse_assignments(suite_options)

    from udvla_bench.records.writer import write_atomically
    from udvla_bench.running.evaluate import IncompleteRun, evaluate
    from udvla_bench.tables.report import print_report, render_report

    try:
        with redirect_stdout(sys.stderr):
            result = evaluate(**settings)
    except IncompleteRun as incomplete:
        print_report([incomplete.run])
        stop_incomplete(str(incomplete))
    print_report([result])
    write_atomically(result.folder / "report.md", render_report([result], "markdown").encode())
