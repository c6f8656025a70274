import sys
import time
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from udvla_bench.cli import arguments


def nightly(
    file: arguments.StudyFile,
    baseline: Annotated[Path, Option(help="The study's records, as `study --results` wrote them.")],
    out: Annotated[Path, Option(help="Tonight's folder. Its name seeds the order of the episodes.")],
    budget: Annotated[str, Option(help="The command ends inside this time.")] = "6h",
    checkpoint: arguments.StudyCheckpoint = None,
    speed_tolerance: arguments.SpeedTolerance = None,
    workers: arguments.Workers = None,
    gpus: arguments.Gpus = None,
    ray_address: arguments.RayAddress = None,
) -> None:
    """Gate a study against its baseline inside a time budget. It exits as `gate` does."""
    given, started = dict(locals()), time.monotonic()
    from udvla_bench.analysis.gate import SPEED_TOLERANCE, check_tolerance
    from udvla_bench.reporting.render import print_tables, write_text
    from udvla_bench.running.deadline import Deadline
    from udvla_bench.running.resources import Resources
    from udvla_bench.running.settings import Budget, Placement, Reuse
    from udvla_bench.studies.file import read_study
    from udvla_bench.studies.nightly import Nightly
    from udvla_bench.studies.runner import StudyRunner

    deadline = Deadline(started + (arguments.pick(Budget, given, "nightly").budget or 0))
    check_tolerance(tolerance := SPEED_TOLERANCE if speed_tolerance is None else speed_tolerance)
    study = read_study(file).with_default_checkpoint(checkpoint)
    placement = arguments.pick(Placement, {**given, "workers": workers or study.workers}, "nightly")
    with redirect_stdout(sys.stderr), Resources(placement, isolate_policies=True) as resources:
        verdict = Nightly(StudyRunner(study, out, resources, Reuse()), baseline, deadline).run(tolerance)
    print_tables(verdict.tables())
    write_text(out / "gate.md", verdict.markdown())
    write_text(out / "gate.xml", verdict.junit())
    raise Exit(verdict.exit_code)
