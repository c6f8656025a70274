"""Recording a suite's expert into a folder, or what is still missing from it."""

from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from rich.console import Console
from rich.progress import track

from udvla_bench.demonstrations.crew import Crew
from udvla_bench.demonstrations.dataset import Demonstrations
from udvla_bench.demonstrations.settings import Collection
from udvla_bench.demonstrations.stored import (
    EPISODES_FOLDER,
    MANIFEST_FILE,
    EpisodeFile,
    Manifest,
    Recipe,
    StoredDemonstrations,
    inspect_episode,
    is_present,
    read_manifest,
    write_manifest,
)
from udvla_bench.errors import UsageError, unknown_name
from udvla_bench.plugins import load_suite, short_name
from udvla_bench.records.writer import LOGS_FOLDER, file_stem
from udvla_bench.running.planning import make_episode, select_tasks
from udvla_bench.running.settings import MAX_WORKERS
from udvla_bench.suite import Episode, Suite

_ABSOLUTE_NOISE_MIX = 0.05


def collect(
    settings: Collection, out: str | Path, *, workers: int | None = None, replace: bool = False
) -> Demonstrations:
    """Make `out` hold the demonstrations that `settings` describes, recording only those it lacks.

    A folder that was recorded otherwise is refused, or with `replace` recorded anew. Raises
    `ChildError` if the simulator fails twice on an episode; what was finished is kept.
    """
    if workers is not None and not 1 <= workers <= MAX_WORKERS:
        raise UsageError(f"--workers must be from 1 to {MAX_WORKERS}.")
    out = Path(out).expanduser().absolute()
    suite = load_suite(settings.suite, settings.suite_options)
    recipe, episodes = _make_recipe(settings, suite), _plan(settings, suite)
    split = settings.split or f"{recipe.suite} expert"
    if _is_done(out, recipe, split, episodes):
        return StoredDemonstrations(out)
    installation = suite.prepare()
    recipe = recipe.model_copy(
        update={"versions": dict(installation.versions), "renderer": installation.renderer}
    )
    with _sole_writer(out):
        files = _kept_files(out, recipe, episodes, replace)
        write_manifest(out, Manifest(recipe=recipe, split=split, complete=False, files=tuple(files.values())))
        missing = {
            out / EPISODES_FOLDER / name: episode for name, episode in episodes.items() if name not in files
        }
        (out / EPISODES_FOLDER).mkdir(exist_ok=True)
        with closing(Crew(suite, recipe, workers, out / LOGS_FOLDER)) as crew:
            console = Console(stderr=True)
            for file in track(
                crew.record(missing), "Collecting", len(missing), console=console, transient=True
            ):
                files[file.name] = file
        if not any(file.trajectories for file in files.values()):
            raise UsageError("The expert solved no subtask. Lower the noise, or collect more episodes.")
        ordered = tuple(files[name] for name in episodes)
        write_manifest(out, Manifest(recipe=recipe, split=split, complete=True, files=ordered))
    return StoredDemonstrations(out)


def _make_recipe(settings: Collection, suite: Suite[Any]) -> Recipe:
    protocol = suite.protocol
    wanted = protocol.cameras if settings.cameras is None else settings.cameras
    for camera in wanted:
        if camera not in protocol.cameras:
            raise unknown_name("camera", camera, protocol.cameras)
    size = len(protocol.action.low)
    # An absolute target drawn from the whole workspace would fling the arm.
    translation = 1.0 if protocol.action.relative else _ABSOLUTE_NOISE_MIX
    mix = settings.noise_mix or tuple(translation * (index < min(3, size - 1)) for index in range(size))
    if len(mix) != size:
        raise UsageError(f"noise_mix has {len(mix)} values. Give one for each of an action's {size}.")
    return Recipe(
        suite=short_name(settings.suite),
        protocol=protocol,
        cameras=tuple(camera for camera in protocol.cameras if camera in wanted),
        noise_mix=mix,
        **settings.model_dump(include={"noise", "max_burst", "overrun", "frame_stride"}),
    )


def _plan(settings: Collection, suite: Suite[Any]) -> dict[str, Episode]:
    """The episodes by file name, with the tasks taking turns."""
    chosen = select_tasks(suite.tasks, settings.tasks)
    tasks = [task for task in chosen if suite.has_expert(task)]
    if not tasks:
        raise UsageError(
            f"{settings.suite} has no expert for these tasks. Choose another suite or other tasks."
        )
    if settings.tasks and len(tasks) < len(chosen):
        lacking = ", ".join(task.name for task in chosen if task not in tasks)
        raise UsageError(f"There is no expert for {lacking}. Leave that out of the tasks.")
    return {
        f"{file_stem(task.name)}-{number:06d}.npz": make_episode(task, number, training=True)
        for number in range(settings.first_episode, settings.first_episode + settings.episodes)
        for task in tasks
    }


def _is_done(out: Path, recipe: Recipe, split: str, episodes: Mapping[str, Episode]) -> bool:
    """Decided without the simulator, which a machine that only trains need not have."""
    if not (out / MANIFEST_FILE).exists():
        return False
    manifest = read_manifest(out)
    return (
        manifest.complete
        and manifest.split == split
        and _changes(manifest.recipe, recipe) <= {"versions", "renderer"}
        and [file.name for file in manifest.files] == list(episodes)
        and all(is_present(out, file) for file in manifest.files)
    )


def _changes(old: Recipe, new: Recipe) -> set[str]:
    return {name for name in Recipe.model_fields if getattr(old, name) != getattr(new, name)}


def _kept_files(
    out: Path, recipe: Recipe, episodes: Mapping[str, Episode], replace: bool
) -> dict[str, EpisodeFile]:
    """The wanted episodes that `out` holds whole already."""
    if not (out / MANIFEST_FILE).exists():
        if (out / EPISODES_FOLDER).exists():
            raise UsageError(
                f"{out} has episodes but no {MANIFEST_FILE}. Restore it, or choose another folder."
            )
        return {}
    manifest = read_manifest(out)
    if changes := _changes(manifest.recipe, recipe):
        if not replace:
            raise UsageError(
                f"{out} was collected with another {', '.join(sorted(changes))}. Undo that to resume it, "
                "choose another --out, or add --replace to delete its episodes."
            )
        for path in (out / EPISODES_FOLDER).glob("*.npz"):
            path.unlink()
        return {}
    listed = {file.name: file for file in manifest.files if is_present(out, file)}
    found = (listed.get(name) or inspect_episode(out / EPISODES_FOLDER / name) for name in episodes)
    return {file.name: file for file in found if file}


@contextmanager
def _sole_writer(out: Path) -> Iterator[None]:
    lock = FileLock(out / ".lock", blocking=False)
    try:
        out.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout:
        raise UsageError(f"Another process is collecting into {out}. Wait for it to finish.") from None
    except OSError as error:
        raise UsageError(f"Cannot write to {out}: {error.strerror}. Choose another folder.") from None
    try:
        yield
    finally:
        lock.release()
