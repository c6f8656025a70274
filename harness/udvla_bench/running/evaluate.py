"""`evaluate`, the Python form of `udvla-bench run`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from udvla_bench.analysis.run import Run
from udvla_bench.core.errors import UsageError
from udvla_bench.core.options import parse_options
from udvla_bench.core.plugins import PolicyLike, PolicyRequest, WrapperLike
from udvla_bench.core.suite import Suite
from udvla_bench.running.evaluation import Evaluation
from udvla_bench.running.settings import RunSettings
from udvla_bench.running.simulators import Simulators


def evaluate(
    suite: str | Suite[Any] | Simulators,
    policy: PolicyLike,
    *,
    checkpoint: str | Path | None = None,
    policy_options: Mapping[str, Any] | None = None,
    policy_wrappers: Sequence[WrapperLike] = (),
    suite_options: Mapping[str, Any] | None = None,
    suite_wrappers: Sequence[WrapperLike] = (),
    tasks: str | Sequence[str | int] | None = None,
    episodes: int | None = None,
    episode_ids: str | Sequence[int] | None = None,
    repeats: int | None = None,
    seed: int | None = None,
    out: str | Path | None = None,
    runs_dir: str | Path | None = None,
    label: str | None = None,
    split: str | None = None,
    resume_anyway: bool = False,
    fresh: bool = False,
    replace: bool = False,
    video: bool = False,
    video_limit: int | None = None,
    progress: bool = True,
    workers: int | None = None,
    batch_size: int | None = None,
    gpus: int | None = None,
    ray_address: str | None = None,
    retries: int | None = None,
    simulator_timeout_s: float | None = None,
    policy_timeout_s: float | None = None,
) -> Run:
    """Run a policy on a suite, or resume doing so, and return the complete run.

    `suite` is a name, a `Suite`, or `Simulators` that are already running. `policy` is a name,
    "path/to/file.py:name", a `Policy` class, or a function from one `Observation` to a (T, dim) array.
    The keywords are the options of `udvla-bench run`, and None takes the same default. Raises `UsageError`
    on bad input, before any episode, and `IncompleteRun` if any episode is left without a score.
    """
    given = {name: value for name, value in locals().items() if value is not None}
    settings = parse_options(
        RunSettings, {n: given[n] for n in RunSettings.model_fields if n in given}, "run"
    )
    request = PolicyRequest(
        policy, None if checkpoint is None else str(checkpoint), policy_options or {}, policy_wrappers
    )
    placement: dict[str, Any] = {"workers": workers, "gpus": gpus, "ray_address": ray_address}
    if not isinstance(suite, Simulators):
        running = Simulators(suite, suite_options=suite_options, suite_wrappers=suite_wrappers, **placement)
        with running, Evaluation(running, request, settings) as evaluation:
            return evaluation.complete()
    if suite_options or suite_wrappers or any(placement.values()):
        raise UsageError(
            "Give the suite's options and wrappers, workers, gpus and ray_address to Simulators."
        )
    with Evaluation(suite, request, settings) as evaluation:
        return evaluation.complete()
