"""`measure_speed`: times a policy without a simulator, and stores the figures."""

from pathlib import Path

from pydantic import PositiveInt

from udvla_bench.core.errors import UsageError
from udvla_bench.core.files import write_model
from udvla_bench.core.options import Label, Options, SomeOf
from udvla_bench.core.plugins import PolicyRequest
from udvla_bench.core.process import ProcessError
from udvla_bench.core.suite import Installation
from udvla_bench.records.amending import renamed
from udvla_bench.records.describing import describe_suite, make_header
from udvla_bench.records.folders import RUN_FOLDER
from udvla_bench.records.identity import compare_headers
from udvla_bench.records.location import new_folder
from udvla_bench.records.run import read_header
from udvla_bench.records.schema import HEADER_FILE, SPEED_FILE, RunHeader
from udvla_bench.records.timing import Timing
from udvla_bench.records.writer import RunWriter
from udvla_bench.running.settings import RunSettings
from udvla_bench.running.simulators import Simulators
from udvla_bench.running.timing.calls import time_batches
from udvla_bench.running.timing.observations import recorded_scenes, synthetic_scenes

_SYNTHETIC_NOTE = (
    "The frames are noise. Where a policy's work depends on what it sees, as with early stopping, "
    "time it on recorded frames with --data."
)


class SpeedSettings(Options):
    batch_sizes: SomeOf[PositiveInt] = (1, 4, 16)
    calls: PositiveInt | None = None
    """The number timed at each batch size: by default five or more, for two seconds or more."""
    data: Path | None = None
    """Demonstrations to take the frames from."""
    out: Path | None = None
    label: Label | None = None
    reuse: bool = False
    """Keep a timing of the same policy that `out` holds. Any that is not kept moves to superseded/."""


def measure_speed(simulators: Simulators, request: PolicyRequest, settings: SpeedSettings) -> Timing:
    """Time the policy on observations of the suite's shape. No simulator is started, or need be installed."""
    protocol, timeout_s = simulators.suite.protocol, RunSettings().policy_timeout_s
    out, root = settings.out and settings.out.expanduser(), Path("runs/speed")
    if out:
        RUN_FOLDER.refuse_other(out)
    scenes = recorded_scenes(settings.data, protocol) if settings.data else synthetic_scenes(protocol)
    with simulators.resources.replicas(request, timeout_s) as replicas:
        replicas.check(protocol)
        suite = describe_suite(simulators.choice, Installation())
        header = make_header(suite, replicas.load(protocol).record, label=settings.label)
        folder = out or new_folder(root, header)
        earlier = read_header(folder) if (folder / HEADER_FILE).exists() else None
        if isinstance(earlier, RunHeader):
            raise UsageError(f"{folder} holds a run of episodes. Choose another --out.")
        if earlier and settings.reuse and not compare_headers(earlier, header).all:
            write_model(folder / HEADER_FILE, earlier := renamed(earlier, settings.label, None))
            return Timing(folder, earlier)
        notes = [] if settings.data else [_SYNTHETIC_NOTE]
        try:
            speed = replicas.all[0].process.call(
                time_batches, scenes, settings.batch_sizes, settings.calls, notes
            )
        except ProcessError as error:
            raise UsageError(f"The policy failed, so nothing was recorded: {error}") from None
    with RunWriter(folder) as writer:
        if earlier:
            writer.set_aside()
        write_model(folder / SPEED_FILE, speed)
        write_model(folder / HEADER_FILE, header)
    return Timing(folder, header)
