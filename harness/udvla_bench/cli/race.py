import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from udvla_bench.cli import arguments
from udvla_bench.cli.app import stop_incomplete


def race(
    suite: arguments.SuiteName,
    policies: Annotated[
        list[str], Option("--policy", help="Once for each. It may have its own options: NAME,KEY=VALUE.")
    ],
    out: Annotated[Path, Option(help="The race's folder, with a run folder for each contestant.")],
    checkpoints: Annotated[
        list[str] | None, Option("--checkpoint", help="Once for each, or a pattern such as 'steps/*'.")
    ] = None,
    more: Annotated[
        list[str] | None,
        Argument(metavar="[CHECKPOINT]...", help="The rest of a pattern that the shell expanded."),
    ] = None,
    margin: Annotated[
        float | None, Option(help="End once any gap is shown to be smaller than this, in the score's unit.")
    ] = None,
    budget: arguments.Budget = None,
    policy_options: arguments.PolicyOptions = None,
    suite_options: arguments.SuiteOptions = None,
    policy_wrappers: arguments.PolicyWrappers = None,
    suite_wrappers: arguments.SuiteWrappers = None,
    tasks: arguments.Tasks = None,
    episodes: arguments.Episodes = None,
    episode_ids: arguments.EpisodeIds = None,
    repeats: arguments.Repeats = None,
    seed: Annotated[int | None, Option(help="Of the order, and the root of the policy seeds (0).")] = None,
    split: arguments.Split = None,
    take_turns: Annotated[bool, Option("--take-turns", help="Keep only one model loaded at a time.")] = False,
    block: Annotated[int | None, Option(help="Episodes between two looks (20, or 100 by turns).")] = None,
    resume_anyway: arguments.ResumeAnyway = False,
    fresh: arguments.Fresh = False,
    replace: arguments.Replace = False,
    workers: arguments.Workers = None,
    batch_size: arguments.BatchSize = None,
    gpus: arguments.Gpus = None,
    ray_address: arguments.RayAddress = None,
) -> None:
    """Find the best of several policies or checkpoints in as few episodes as it takes. It resumes."""
    given = dict(locals())
    from udvla_bench.reporting.render import print_tables
    from udvla_bench.reporting.tables.race import race_table
    from udvla_bench.studies.racing.contestants import gather_contestants
    from udvla_bench.studies.racing.race import Race, RaceSettings

    settings = arguments.pick(RaceSettings, given, "race")
    with redirect_stdout(sys.stderr), arguments.simulators(given, "race") as simulators:
        weights, options = [*(checkpoints or ()), *(more or ())], arguments.assignments(policy_options)
        contestants = gather_contestants(policies, weights, options, policy_wrappers or ())
        record = Race(simulators, contestants, settings).run()
    print_tables([race_table(record)])
    if record.ending == "incomplete":
        stop_incomplete("Errors stopped the race.")
