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
    policy_wrappers: arguments.PolicyWrappers = None,
    suite_wrappers: arguments.SuiteWrappers = None,
    tasks: arguments.Tasks = None,
    episodes: arguments.Episodes = None,
    episode_ids: arguments.EpisodeIds = None,
    repeats: arguments.Repeats = None,
    seed: Annotated[int | None, Option(help="The root of the policy seeds (0).")] = None,
    out: arguments.Out = None,
    label: arguments.Label = None,
    split: arguments.Split = None,
    resume_anyway: arguments.ResumeAnyway = False,
    fresh: arguments.Fresh = False,
    replace: arguments.Replace = False,
    video: Annotated[bool, Option("--video", help="Film each episode, and save predicted frames.")] = False,
    video_limit: Annotated[int | None, Option(help="Film only the first N episodes of each task.")] = None,
    workers: arguments.Workers = None,
    batch_size: arguments.BatchSize = None,
    gpus: arguments.Gpus = None,
    ray_address: arguments.RayAddress = None,
    retries: Annotated[int | None, Option(help="Further attempts at an episode that errs (2).")] = None,
    simulator_timeout_s: Annotated[
        float | None, Option("--simulator-timeout", help="Seconds for a reset or a chunk (120).")
    ] = None,
    policy_timeout_s: Annotated[
        float | None, Option("--policy-timeout", help="Seconds for the policy to load or answer (900).")
    ] = None,
) -> None:
    """Evaluate a policy on a suite and print the table. The same command resumes."""
    given = dict(locals())

    from udvla_bench.reporting.report import print_report, store_report
    from udvla_bench.running.evaluation import Evaluation, IncompleteRun
    from udvla_bench.running.settings import RunSettings

    settings, request = arguments.pick(RunSettings, given, "run"), arguments.policy_request(given)
    try:
        with (
            redirect_stdout(sys.stderr),
            arguments.simulators(given, "run") as simulators,
            Evaluation(simulators, request, settings) as evaluation,
        ):
            result = evaluation.complete()
    except IncompleteRun as incomplete:
        print_report([incomplete.run])
        stop_incomplete(str(incomplete))
    print_report([result])
    store_report(result)
