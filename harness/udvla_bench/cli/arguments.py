"""The options that several commands share."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

from typer import Argument, Option

if TYPE_CHECKING:
    from udvla_bench.core.options import Options
    from udvla_bench.core.plugins import PolicyRequest
    from udvla_bench.running.simulators import Simulators

OptionsT = TypeVar("OptionsT", bound="Options")

SuiteName = Annotated[str, Option("--suite", help="A suite from `udvla-bench list`, or FILE.py:NAME.")]
PolicyName = Annotated[str, Option("--policy", help="A policy from `udvla-bench list`, or FILE.py:NAME.")]
Checkpoint = Annotated[
    str | None, Option("--checkpoint", help="A folder or Hub id. By default the policy's own for the suite.")
]
PolicyOptions = Annotated[list[str] | None, Option("-P", metavar="KEY=VALUE", help="A policy option.")]
SuiteOptions = Annotated[list[str] | None, Option("-S", metavar="KEY=VALUE", help="A suite option.")]
PolicyWrappers = Annotated[
    list[str] | None,
    Option("--policy-wrapper", metavar="NAME,KEY=VALUE", help="Wrap the policy, innermost first."),
]
SuiteWrappers = Annotated[
    list[str] | None,
    Option("--suite-wrapper", metavar="NAME,KEY=VALUE", help="Wrap the suite, innermost first."),
]
SuiteFile = Annotated[
    str | None, Option("--suite", help="FILE.py:NAME, for a run of a suite that is not installed.")
]
Tasks = Annotated[str | None, Option("--tasks", help="Task names or ids, separated by commas.")]
Episodes = Annotated[int | None, Option("--episodes", help="The first N episodes of each task, or chains.")]
EpisodeIds = Annotated[str | None, Option("--episode-ids", help="Episode ids, separated by commas.")]
Repeats = Annotated[int | None, Option("--repeats", help="Run every episode under N policy seeds.")]
BatchSize = Annotated[
    int | None, Option("--batch-size", help="At most N observations in a call of the policy.")
]
Budget = Annotated[str | None, Option("--budget", help="Stop playing after this long, as in 6h or 90m.")]
StudyFile = Annotated[Path, Argument(help="The study's TOML file.")]
StudyCheckpoint = Annotated[
    str | None, Option("--checkpoint", help="For the file's policies that name no weights.")
]
SpeedTolerance = Annotated[
    float | None, Option("--speed-tolerance", help="The share by which a policy may be slower (0.25).")
]
Out = Annotated[Path | None, Option("--out", help="The run folder. By default one under runs/.")]
Label = Annotated[str | None, Option("--label", help="The run's name in tables.")]
Split = Annotated[str | None, Option("--split", help="The name of the training data in tables.")]
Workers = Annotated[
    int | None, Option("--workers", help="Simulator processes. By default as many as cores and memory allow.")
]
Gpus = Annotated[int | None, Option("--gpus", help="Load a replica of the policy on each of N GPUs.")]
RayAddress = Annotated[str | None, Option("--ray-address", help="Run on this Ray cluster.")]
ResumeAnyway = Annotated[
    bool, Option("--resume-anyway", help="Continue stored work across a change that you know to be harmless.")
]
Fresh = Annotated[bool, Option("--fresh", help="Reuse nothing. Stored work is kept under superseded/.")]
Replace = Annotated[bool, Option("--replace", help="Delete stored work that cannot be continued.")]


def assignments(words: Iterable[str] | None) -> dict[str, str]:
    from udvla_bench.core.options import parse_assignments

    return parse_assignments(words)


def pick(model: type[OptionsT], given: Mapping[str, Any], command: str) -> OptionsT:
    """The settings among a command's parameters. Those that were not given take the model's defaults."""
    from udvla_bench.core.options import parse_options

    return parse_options(
        model, {name: given[name] for name in model.model_fields if given.get(name) is not None}, command
    )


def simulators(given: Mapping[str, Any], command: str) -> "Simulators":
    from udvla_bench.running.resources import Resources
    from udvla_bench.running.settings import Placement
    from udvla_bench.running.simulators import Simulators

    return Simulators(
        given["suite"],
        suite_options=assignments(given["suite_options"]),
        suite_wrappers=given.get("suite_wrappers") or (),
        resources=Resources(pick(Placement, given, command), isolate_policies=True),
    )


def policy_request(given: Mapping[str, Any]) -> "PolicyRequest":
    from udvla_bench.core.plugins import PolicyRequest

    options, wrappers = assignments(given["policy_options"]), given.get("policy_wrappers") or ()
    return PolicyRequest(given["policy"], given["checkpoint"], options, wrappers)
