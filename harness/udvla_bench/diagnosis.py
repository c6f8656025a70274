"""Whether a suite works on this machine, found by building its simulator in a child process."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from udvla_bench.errors import UsageError
from udvla_bench.isolation.child import ChildError, run_isolated
from udvla_bench.plugins import load_suite
from udvla_bench.running.planning import make_episode
from udvla_bench.running.rollout import Rollout
from udvla_bench.suite import Image, Installation, Suite


@dataclass(frozen=True)
class Diagnosis:
    problem: str | None
    """The cause and the remedy, or None if the suite works."""
    installation: Installation | None = None
    frames: Mapping[str, Image] = field(default_factory=dict)
    start_seconds: float = 0


def diagnose(name: str, options: Mapping[str, Any]) -> Diagnosis:
    """Raises `UsageError` only for an unknown suite or option."""
    suite = load_suite(name, options)
    installation = None
    try:
        installation = suite.prepare()
        started = time.perf_counter()
        frames = dict(run_isolated(_first_frames, suite, timeout_s=600))
    except UsageError as error:
        return Diagnosis(str(error), installation)
    except ChildError as error:
        return Diagnosis(f"The simulator did not start: {error}", installation)
    blank = [camera for camera, frame in frames.items() if not np.ptp(frame)]
    problem = f"The {blank[0]} camera draws one flat colour. Update the graphics driver." if blank else None
    return Diagnosis(problem, installation, frames, time.perf_counter() - started)


def _first_frames(suite: Suite) -> Mapping[str, Image]:
    simulator = suite.make_simulator(list(suite.protocol.cameras))
    Rollout(simulator, suite.protocol, make_episode(suite.tasks[0], 0))
    return simulator.observe().images
