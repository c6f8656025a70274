from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

from udvla_bench.cli import arguments
from udvla_bench.entry_points import installed
from udvla_bench.errors import ExitCode, UsageError

if TYPE_CHECKING:
    from udvla_bench.diagnosis import Diagnosis


def doctor(
    suites: Annotated[
        list[str] | None, Option("--suite", help="Check this suite, and exit with 2 if it does not work.")
    ] = None,
    suite_options: arguments.SuiteOptions = None,
    frames: Annotated[Path | None, Option(help="Save each camera's first frame in this folder.")] = None,
) -> None:
    """Build each simulator, and say what works and how to fix what does not."""
    from udvla_bench import machine
    from udvla_bench.diagnosis import diagnose

    options = arguments.parse_assignments(suite_options)
    if options and not suites:
        raise UsageError("-S sets the options of one suite. Name it with --suite.")
    gpus = ", ".join(machine.gpu_names()) or "no NVIDIA GPU"
    print(f"machine: {machine.core_count()} cores, {machine.free_memory_gb():.0f} GB free, {gpus}")
    working = True
    for name in suites or installed("suite"):
        diagnosis = diagnose(name, options)
        _print_diagnosis(name, diagnosis)
        if frames:
            _save_frames(name, diagnosis, frames)
        working &= diagnosis.problem is None
    if suites and not working:
        raise Exit(ExitCode.BAD_INPUT)


def _print_diagnosis(name: str, diagnosis: "Diagnosis") -> None:
    print(
        f"{name}: {'NOT READY' if diagnosis.problem else f'ready, starts in {diagnosis.start_seconds:.1f} s'}"
    )
    if found := diagnosis.installation:
        print(f"  installed: {', '.join(' '.join(pair) for pair in found.versions.items()) or 'built in'}")
        print(f"  renderer: {found.renderer}")
        if found.caveats:
            print(f"  scores are not comparable with published ones: {', '.join(found.caveats)}")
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
