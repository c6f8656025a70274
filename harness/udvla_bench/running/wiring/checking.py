"""Showing a policy the moments as they are and with each slip undone, and judging what it answers."""

import io
import itertools
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import PIL.Image

from udvla_bench.core.acting import call_policy
from udvla_bench.core.conventions import Floats, with_columns
from udvla_bench.core.errors import UsageError, describe_exception
from udvla_bench.core.images import fit_image
from udvla_bench.core.plugins import PolicyRequest
from udvla_bench.core.policy import Chunk, Observation
from udvla_bench.core.process import ProcessError
from udvla_bench.core.progress import Progress
from udvla_bench.core.suite import ActionSpace, Image
from udvla_bench.core.wrappers import PolicyWrapper
from udvla_bench.data.demonstrations.opening import open_demonstrations
from udvla_bench.running.policy_host import PolicyHost
from udvla_bench.running.settings import RunSettings
from udvla_bench.running.simulators import Simulators
from udvla_bench.running.wiring.agreement import JUDGEABLE, PartComparison, is_clearly_better
from udvla_bench.running.wiring.mending import ActionMend, ImageMend
from udvla_bench.running.wiring.moments import Moment, choose_moments, record_expert

MOMENTS = 64
_BEYOND_DOUBT = 0.85
"""At this agreement no other reading of the images could be clearly better, so none is tried."""
_SHOWN, _TILE = 6, 192
_IMAGE_SLIPS = (
    ImageMend(turn=180),
    ImageMend(flip="vertical"),
    ImageMend(flip="horizontal"),
    ImageMend(turn=90),
    ImageMend(turn=270),
    ImageMend(bgr=True),
    ImageMend(swap=True),
)
_rollout_numbers = itertools.count()


@dataclass(frozen=True)
class Reading:
    """The policy's answers to the moments under one treatment of the images."""

    images: ImageMend | None
    parts: list[PartComparison]

    @property
    def judged(self) -> list[PartComparison]:
        return [each for each in self.parts if each.is_judged]

    @property
    def motion_losses(self) -> Floats:
        """Of the first judged part, mended: the one that images bear on most."""
        return self.judged[0].losses(self.judged[0].mend)


@dataclass(frozen=True)
class WiringReport:
    as_given: Reading
    best: Reading
    picture: bytes | None
    """A PNG of what the policy saw, a row for each camera."""

    @property
    def mends(self) -> list[ImageMend | ActionMend]:
        return [mend for mend in (self.best.images, *(each.mend for each in self.best.judged)) if mend]

    @property
    def is_too_weak(self) -> bool:
        return 1 - float(self.best.motion_losses.mean()) < JUDGEABLE


def check_wiring(
    simulators: Simulators, request: PolicyRequest, data: Path | None = None, count: int = MOMENTS
) -> WiringReport:
    """Against the suite's expert or, with no simulator, against the demonstrations in `data`."""
    protocol, timeout_s = simulators.suite.protocol, RunSettings().policy_timeout_s
    with (
        simulators.resources.replicas(request, timeout_s) as replicas,
        tempfile.TemporaryDirectory() as folder,
    ):
        replicas.check(protocol)
        demonstrations = open_demonstrations(data) if data else record_expert(simulators, count, Path(folder))
        cameras = replicas.load(protocol).needs.cameras_of(protocol)
        if missing := set(cameras) - demonstrations.cameras.keys():
            raise UsageError(
                f"The policy needs the camera {min(missing)}, which --data lacks. Leave --data out."
            )
        moments, process = choose_moments(demonstrations, protocol, count), replicas.all[0].process
        sizes = {name: protocol.cameras[name] for name in cameras}

        def read(slip: ImageMend | None) -> Reading:
            try:
                chunks = [process.call(_answer, each, sizes, slip, timeout_s=timeout_s) for each in moments]
            except ProcessError as error:
                raise UsageError(f"The policy failed: {error}") from None
            return Reading(slip, _compare(moments, chunks, protocol.action))

        best = as_given = read(None)
        if not as_given.judged:
            raise UsageError("The expert hardly moves in these moments. Name other --data.")
        slips = [slip for slip in _IMAGE_SLIPS if _applies(slip, list(sizes.values()))]
        if 1 - as_given.motion_losses.mean() < _BEYOND_DOUBT:
            with Progress("Trying slips", len(slips)) as progress:
                for slip in slips:
                    best = _better(best, read(slip), as_given)
                    progress.advance()
        shown = moments[:: max(1, len(moments) // _SHOWN)][:_SHOWN]
        seen = [process.call(_seen, moment, sizes, timeout_s=timeout_s) for moment in shown]
    return WiringReport(as_given, best, _picture(seen) if cameras else None)


def _applies(slip: ImageMend, sizes: list[tuple[int, int]]) -> bool:
    """A quarter turn would change the shape of a frame that is not square."""
    is_square = all(height == width for height, width in sizes)
    return len(sizes) > slip.swap and (is_square or slip.turn % 180 == 0)


def _better(best: Reading, tried: Reading, as_given: Reading) -> Reading:
    is_clear = is_clearly_better(tried.motion_losses, as_given.motion_losses)
    return tried if is_clear and tried.motion_losses.mean() < best.motion_losses.mean() else best


def _compare(moments: Sequence[Moment], chunks: Sequence[Floats], space: ActionSpace) -> list[PartComparison]:
    """A change is averaged over the first steps, which evens out their jitter. A target is taken as it is."""
    comparisons = []
    for part, columns in with_columns(space.assumed_parts):
        pairs = []
        for moment, chunk in zip(moments, chunks, strict=True):
            steps = min(len(chunk), len(moment.actions)) if part.relative else 1
            pairs.append([actions[:steps, columns].mean(0) for actions in (chunk, moment.actions)])
        given, expected = np.array(pairs, float).swapaxes(0, 1)
        usual_range = float(np.subtract(space.high, space.low)[columns].mean())
        comparisons.append(PartComparison(part, given, expected, usual_range))
    return comparisons


def _observation(moment: Moment, sizes: dict[str, tuple[int, int]]) -> Observation:
    """Each moment is the start of an episode of its own."""
    images = {name: fit_image(moment.view.images[name], size).copy() for name, size in sizes.items()}
    state, rollout = moment.view.state.copy(), next(_rollout_numbers)
    return Observation(images, moment.instruction, state, rollout=rollout, expert_action=moment.actions[0])


def _answer(
    host: PolicyHost, moment: Moment, sizes: dict[str, tuple[int, int]], slip: ImageMend | None
) -> Floats:
    policy, observation = host.policy, _observation(moment, sizes)
    shown = replace(
        observation,
        images=slip.apply(observation.images) if slip else observation.images,
        expert_action=observation.expert_action if policy.needs.expert else None,
    )
    (result,) = call_policy(policy, [shown], policy.setup.protocol.action.size)
    policy.end_rollout(shown.rollout)
    if not isinstance(result, Chunk):
        raise UsageError(f"The policy failed: {describe_exception(result)}")
    return np.asarray(result.actions, float)


def _seen(host: PolicyHost, moment: Moment, sizes: dict[str, tuple[int, int]]) -> list[Image]:
    """The frames as they reach the policy itself, through all of its wrappers."""
    policy, observation = host.policy, _observation(moment, sizes)
    while isinstance(policy, PolicyWrapper):
        observation, policy = policy.observation(observation), policy.policy
    host.policy.end_rollout(observation.rollout)
    return [observation.images[name] for name in policy.needs.cameras_of(policy.setup.protocol)]


def _picture(seen: Sequence[Sequence[Image]]) -> bytes:
    columns = [np.vstack([fit_image(image, (_TILE, _TILE)) for image in images]) for images in seen]
    output = io.BytesIO()
    PIL.Image.fromarray(np.hstack(columns)).save(output, "PNG")
    return output.getvalue()
