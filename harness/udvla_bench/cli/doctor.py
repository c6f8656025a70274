from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

from udvla_bench.cli import arguments
from udvla_bench.core.entry_points import built_in, installed
from udvla_bench.core.errors import ExitCode, UsageError, printable

if TYPE_CHECKING:
    from udvla_bench.core.plugins import PolicyRequest
    from udvla_bench.core.suite import Suite
    from udvla_bench.running.diagnosis import Diagnosis


def doctor(
    suites: Annotated[
        list[str] | None, Option("--suite", help="Check this suite, and exit with 2 if it does not work.")
    ] = None,
    suite_options: arguments.SuiteOptions = None,
    policy: Annotated[
        str | None, Option(help="Check that this policy can run here too, without loading it.")
    ] = None,
    checkpoint: arguments.Checkpoint = None,
    policy_options: arguments.PolicyOptions = None,
    frames: Annotated[Path | None, Option(help="Save each camera's first frame in this folder.")] = None,
) -> None:
    """Build each simulator, and say what works and how to fix what does not."""
    given = dict(locals())

    from udvla_bench.core import machine
    from udvla_bench.core.plugins import load_suite
    from udvla_bench.running.diagnosis import diagnose_suite

    options = arguments.assignments(suite_options)
    if options and not suites:
        raise UsageError("-S sets the options of one suite. Name it with --suite.")
    if (checkpoint or policy_options) and not policy:
        raise UsageError("--checkpoint and -P go with a policy. Name it with --policy.")
    names = suites or (built_in("suite")[:1] if policy else _one_for_each_benchmark())
    loaded = {name: load_suite(name, options) for name in names}
    gpus = ", ".join(machine.gpu_names()) or "no NVIDIA GPU"
    print(
        f"machine: {machine.core_count()} cores, {machine.free_memory_gb():.0f} GB free, {gpus}", flush=True
    )
    working = True
    for name, suite in loaded.items():
        if policy:
            working &= _check_policy(arguments.policy_request(given), name, suite)
        diagnosis = diagnose_suite(suite)
        _print_diagnosis(name, diagnosis)
        if frames:
            _save_frames(name, diagnosis, frames)
        working &= diagnosis.problem is None
    if (suites or policy) and not working:
        raise Exit(ExitCode.BAD_INPUT)


def _one_for_each_benchmark() -> list[str]:
    """The suites of one benchmark share a simulator, so the one with its name stands for the others."""
    from udvla_bench.core.plugins import load_suite

    names = installed("suite")
    return [
        name
        for name in names
        if (benchmark := load_suite(name).protocol.benchmark) == name or benchmark not in names
    ]


def _check_policy(request: "PolicyRequest", suite_name: str, suite: "Suite") -> bool:
    from udvla_bench.running.diagnosis import diagnose_policy

    try:
        lines, is_ready = diagnose_policy(request, suite), True
    except UsageError as error:
        lines, is_ready = [str(error)], False
    title = f"{request.policy} on {suite_name}: {'ready' if is_ready else 'NOT READY'}"
    print(printable("\n  ".join([title, *lines])), flush=True)
    return is_ready


def _print_diagnosis(name: str, diagnosis: "Diagnosis") -> None:
    print(
        f"{name}: {'NOT READY' if diagnosis.problem else f'ready, starts in {diagnosis.start_seconds:.1f} s'}"
    )
    if found := diagnosis.installation:
        print(f"  installed: {', '.join(' '.join(pair) for pair in found.versions.items()) or 'built in'}")
        print(f"  renderer: {found.renderer}")
        if found.caveats:
            print(f"  scores are not comparable with published ones: {', '.join(found.caveats)}")
    if diagnosis.warning:
        print(f"  {diagnosis.warning}")
    if diagnosis.problem:
        print(f"  {diagnosis.problem}")
    print(end="", flush=True)


def _save_frames(name: str, diagnosis: "Diagnosis", folder: Path) -> None:
    from PIL import Image

    for camera, frame in diagnosis.frames.items():
        folder.mkdir(parents=True, exist_ok=True)
        path = folder / f"{Path(name).name}-{camera}.png"
        Image.fromarray(frame).save(path)
        print(f"  frame: {path}")
