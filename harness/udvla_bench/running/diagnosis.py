"""Whether a suite or a policy works on this machine, found out in child processes."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from udvla_bench.core import machine
from udvla_bench.core.errors import UsageError
from udvla_bench.core.finding import file_of
from udvla_bench.core.plugins import PolicyRequest
from udvla_bench.core.process import ProcessError, run_isolated
from udvla_bench.core.rollout import Rollout, make_episode
from udvla_bench.core.suite import Image, Installation, Suite
from udvla_bench.running.resources import Resources
from udvla_bench.running.settings import Placement, RunSettings


@dataclass(frozen=True)
class Diagnosis:
    problem: str | None
    """The cause and the remedy, or None if the suite works."""
    installation: Installation | None = None
    frames: Mapping[str, Image] = field(default_factory=dict)
    start_seconds: float = 0

    @property
    def warning(self) -> str | None:
        return cpu_rendering_warning(self.installation) if self.installation else None


def cpu_rendering_warning(installation: Installation) -> str | None:
    if not (installation.draws_in_software and machine.gpu_names()):
        return None
    return (
        f"Frames are drawn on the CPU ({installation.renderer}), though a GPU is visible. That is slow and "
        "may change scores, so runs are marked. Install the GPU's EGL and Vulkan drivers; in a container, "
        "set NVIDIA_DRIVER_CAPABILITIES=all."
    )


def validate_policy(request: PolicyRequest) -> bool:
    """Check its names and options, and return whether it takes a checkpoint.

    A user's file is imported apart, as two policies' neighbouring modules may share names.
    """
    if not file_of(request.policy):
        return _takes_checkpoint(request)
    try:
        return run_isolated(_takes_checkpoint, request, timeout_s=RunSettings().policy_timeout_s)
    except ProcessError as error:
        raise UsageError(f"{request.policy} failed to import: {error}") from None


def _takes_checkpoint(request: PolicyRequest) -> bool:
    return bool(getattr(request.choose().source, "takes_checkpoint", False))


def diagnose_policy(request: PolicyRequest, suite: Suite) -> Sequence[str]:
    """What the policy's own check finds, with no weights loaded. Raises `UsageError` with the remedy."""
    with (
        Resources(Placement()) as resources,
        resources.replicas(request, RunSettings().policy_timeout_s) as replicas,
    ):
        return replicas.check(suite.protocol)


def diagnose_suite(suite: Suite) -> Diagnosis:
    installation = None
    try:
        installation = suite.prepare()
        started = time.perf_counter()
        frames = dict(run_isolated(_first_frames, suite, timeout_s=600))
    except UsageError as error:
        return Diagnosis(str(error), installation)
    except ProcessError as error:
        return Diagnosis(f"The simulator did not start: {error}", installation)
    blank = [camera for camera, frame in frames.items() if not np.ptp(frame)]
    problem = f"The {blank[0]} camera draws one flat colour. Update the graphics driver." if blank else None
    return Diagnosis(problem, installation, frames, time.perf_counter() - started)


def _first_frames(suite: Suite) -> Mapping[str, Image]:
    simulator = suite.make_simulator(list(suite.protocol.cameras))
    Rollout(simulator, suite.protocol, make_episode(suite.tasks[0], 0))
    return simulator.observe().images
