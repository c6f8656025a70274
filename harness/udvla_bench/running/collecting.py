"""Recording a suite's expert into a folder, or what is still missing from it."""

import tempfile
from collections.abc import Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from udvla_bench.core.conventions import with_columns
from udvla_bench.core.errors import UsageError, unknown_name
from udvla_bench.core.files import file_stem, write_model
from udvla_bench.core.progress import Progress, say
from udvla_bench.core.rollout import make_episode
from udvla_bench.core.selection import select_tasks
from udvla_bench.core.suite import ActionSpace, Episode, Installation, Suite, Task
from udvla_bench.data.demonstrations.settings import Collection
from udvla_bench.data.demonstrations.stored import (
    DEMONSTRATIONS_FOLDER,
    EPISODES_FOLDER,
    FORMAT_VERSION,
    MANIFEST_FILE,
    EpisodeFile,
    Manifest,
    Recording,
    StoredDemonstrations,
    inspect_episode,
    is_present,
    read_manifest,
    same_arrays,
)
from udvla_bench.records.describing import describe_suite
from udvla_bench.records.folders import delete_replaced, set_aside
from udvla_bench.records.identity import Change, ChangedRun, differences
from udvla_bench.records.schema import Amendment, EpisodeKey
from udvla_bench.running.backlog import Backlog
from udvla_bench.running.demonstrating import demonstrate
from udvla_bench.running.pool import Slot
from udvla_bench.running.settings import Reuse
from udvla_bench.running.simulators import Simulators

_ABSOLUTE_NOISE_MIX = 0.05
_INSTALLED = {"versions", "renderer"}
_RECHECKED, _RECHECKED_WITHOUT_OPTIONS = 2, 6


def collect(
    settings: Collection,
    out: str | Path,
    *,
    workers: int | None = None,
    resume_anyway: bool = False,
    fresh: bool = False,
    replace: bool = False,
) -> StoredDemonstrations:
    """Make `out` hold the demonstrations that `settings` describes, recording only those it lacks.

    They are returned alone, even if the folder holds more. Other work in it is treated as by `evaluate`.
    Raises `ProcessError` if the simulator fails twice on an episode; what was finished is kept.
    """
    reuse = Reuse(resume_anyway=resume_anyway, fresh=fresh, replace=replace)
    with Simulators(settings.suite, suite_options=settings.suite_options, workers=workers) as simulators:
        return record_with(simulators, settings, Path(out), reuse)


def record_with(
    simulators: Simulators, settings: Collection, out: Path, reuse: Reuse | None = None
) -> StoredDemonstrations:
    """As `collect`, on simulators that are already there."""
    return _Collector(settings, out.expanduser().absolute(), simulators, reuse or Reuse()).run(list_all=True)


def collect_exactly(settings: Collection, out: Path, *, resume_anyway: bool = False) -> None:
    """For a training's data: the folder lists just these episodes, and other work moves to superseded/."""
    with Simulators(settings.suite, suite_options=settings.suite_options) as simulators:
        out = out.expanduser().absolute()
        try:
            _Collector(settings, out, simulators, Reuse(resume_anyway=resume_anyway)).run(list_all=False)
        except ChangedRun as changed:
            say(f"{out} is recorded again. Changed: {changed.changes}.")
            _Collector(settings, out, simulators, Reuse(fresh=True)).run(list_all=False)


class _Collector:
    def __init__(self, settings: Collection, out: Path, simulators: Simulators, reuse: Reuse) -> None:
        self._settings, self._out, self._simulators, self._reuse = settings, out, simulators, reuse
        self._recording = _make_recording(settings, simulators)
        self._places = {file_stem(task.name): place for place, task in enumerate(simulators.suite.tasks)}
        numbers = range(settings.first_episode, settings.first_episode + settings.episodes)
        tasks = _tasks_with_expert(settings, simulators.suite)
        self._names = [_file_name(task.name, number) for number in numbers for task in tasks]

    def run(self, *, list_all: bool) -> StoredDemonstrations:
        out = self._out
        DEMONSTRATIONS_FOLDER.refuse_other(out)
        stored = read_manifest(out) if (out / MANIFEST_FILE).exists() else None
        is_done = bool(stored and stored.complete and self._listed(stored).keys() >= set(self._names))
        if not is_done or self._reuse.fresh or self._simulator_is_here():
            installation = self._simulators.installation
            found = {"versions": dict(installation.versions), "renderer": installation.renderer}
            self._recording = self._recording.model_copy(update=found)
        with DEMONSTRATIONS_FOLDER.claim(out):
            manifest = self._continued(is_done) or Manifest(
                recipe=self._recording, split="", complete=False, files=()
            )
            split = self._settings.split or manifest.split or f"{self._recording.suite} expert"
            files = self._listed(manifest)
            if not manifest.complete:  # A complete set stays readable while it is extended.
                write_model(out / MANIFEST_FILE, manifest.model_copy(update={"split": split}))
            self._record_missing(files)
            if not any(files[name].trajectories for name in self._names):
                raise UsageError("The expert solved no subtask. Lower the noise, or collect more episodes.")
            asked = manifest.model_copy(
                update={"split": split, "complete": True, "files": tuple(files[name] for name in self._names)}
            )
            whole = asked.model_copy(
                update={"files": tuple(files[name] for name in sorted(files, key=self._order))}
            )
            if (final := whole if list_all else asked) != stored:
                write_model(out / MANIFEST_FILE, final)
            if self._reuse.replace:
                delete_replaced(out)
        return StoredDemonstrations(out, asked)

    def _simulator_is_here(self) -> bool:
        """A machine that only trains need not have it."""
        try:
            return bool(self._simulators.installation)
        except UsageError:
            return False

    def _listed(self, manifest: Manifest) -> dict[str, EpisodeFile]:
        return {file.name: file for file in manifest.files if is_present(self._out, file)}

    def _continued(self, is_done: bool) -> Manifest | None:
        """The manifest to build on, or None after moving what is there out of the way."""
        out, reuse = self._out, self._reuse
        if not (out / MANIFEST_FILE).exists():
            if any(out.glob(f"{EPISODES_FOLDER}/*.npz")):
                raise UsageError(
                    f"{out} has episodes but no {MANIFEST_FILE}. Restore it, or choose another folder."
                )
            return None
        if not reuse.fresh:
            try:
                return self._checked(read_manifest(out), is_done)
            except ChangedRun:
                if any(out.glob(f"{EPISODES_FOLDER}/*.npz")) and not reuse.replace:
                    raise
        set_aside([out / EPISODES_FOLDER, out / MANIFEST_FILE], out, "data", until_replaced=reuse.replace)
        return None

    def _checked(self, stored: Manifest, is_done: bool) -> Manifest:
        """Raises `ChangedRun` unless the stored episodes are shown to be those that would be recorded now."""
        old, new = stored.recipe, self._recording
        has_options = old.suite_options is not None
        if changes := list(differences(_asked_for(old, has_options), _asked_for(new, has_options))):
            raise ChangedRun(self._out, changes, may_continue=False)
        installed = list(differences(old.model_dump(include=_INSTALLED), new.model_dump(include=_INSTALLED)))
        edited = [Change("suite.code", old.code, new.code)] if old.release == new.release and old.code else []
        doubts: list[object] = [change for change in edited if change.old != change.new]
        if not is_done:  # Nothing is mixed where nothing is added, so the data may come from another machine.
            doubts += installed
        if not (doubts or installed):
            doubts += self._recheck(_RECHECKED if has_options else _RECHECKED_WITHOUT_OPTIONS)
        if doubts and not self._reuse.resume_anyway:
            raise ChangedRun(self._out, doubts, may_continue=True)
        if is_done:
            return stored
        noted = (
            [Amendment(change="continued after a change in " + "; ".join(map(str, doubts)))] if doubts else []
        )
        return Manifest(
            **{
                **dict(stored),
                "format_version": FORMAT_VERSION,
                "recipe": new,
                "amendments": (*stored.amendments, *noted),
            }
        )

    def _recheck(self, count: int) -> list[str]:
        """Record a few of the stored episodes again, and name those that come out otherwise."""
        paths = (self._out / EPISODES_FOLDER).glob("[!.]*.npz")
        names = sorted((path.name for path in paths), key=self._order)
        whole = (name for name in names if inspect_episode(self._out / EPISODES_FOLDER / name))
        with tempfile.TemporaryDirectory() as folder:
            again = self._record(list(islice(whole, count)), Path(folder), shown=False)
            return [
                f"{name} is not what the expert records now"
                for name in again
                if not same_arrays(self._out / EPISODES_FOLDER / name, Path(folder, name))
            ][:1]

    def _record_missing(self, files: dict[str, EpisodeFile]) -> None:
        folder = self._out / EPISODES_FOLDER
        folder.mkdir(exist_ok=True)
        unlisted = (inspect_episode(folder / name) for name in self._names if name not in files)
        files |= {file.name: file for file in unlisted if file}
        files |= self._record([name for name in self._names if name not in files], folder, shown=True)

    def _record(self, names: Sequence[str], folder: Path, *, shown: bool) -> dict[str, EpisodeFile]:
        simulators, files = self._simulators, {}
        episodes = {(episode.task.name, episode.id, 0): episode for episode in map(self._episode, names)}

        def record(slot: Slot, key: EpisodeKey) -> bool:
            path, recording = folder / _file_name(*key[:2]), self._recording
            files[path.name] = simulators.call_for_episode(
                slot, recording.cameras, demonstrate, episodes[key], recording, path
            )
            progress.advance()
            return True

        if episodes:
            with Progress("Collecting", len(episodes), shown=shown) as progress:
                simulators.run(
                    Backlog.of(episodes, record), min(simulators.default_workers, len(episodes)), self._out
                )
        return files

    def _episode(self, name: str) -> Episode:
        number, place = self._order(name)
        return make_episode(self._simulators.suite.tasks[place], number, training=True)

    def _order(self, name: str) -> tuple[int, int]:
        """The episode's number and its task's place, so that the tasks take turns."""
        stem, _, number = name.removesuffix(".npz").rpartition("-")
        if stem not in self._places or not number.isdigit():
            raise UsageError(
                f"{self._out / EPISODES_FOLDER / name} is no episode of this suite. Move it away."
            )
        return int(number), self._places[stem]


def _file_name(task: str, number: int) -> str:
    return f"{file_stem(task)}-{number:06d}.npz"


def _asked_for(recording: Recording, with_options: bool) -> Mapping[str, Any]:
    unasked = {"code", "release", *_INSTALLED} | (set() if with_options else {"suite_options"})
    return {**recording.model_dump(exclude=unasked), "protocol": recording.protocol.rules()}


def _make_recording(settings: Collection, simulators: Simulators) -> Recording:
    suite = describe_suite(simulators.choice, Installation())
    protocol = suite.protocol
    wanted = protocol.cameras if settings.cameras is None else settings.cameras
    if unknown := set(wanted) - set(protocol.cameras):
        raise unknown_name("camera", min(unknown), protocol.cameras)
    mix = settings.noise_mix or _translation_only(protocol.action)
    if len(mix) != protocol.action.size:
        raise UsageError(
            f"noise_mix has {len(mix)} values. Give one for each of an action's {protocol.action.size}."
        )
    return Recording(
        suite=suite.name,
        suite_options=suite.options,
        code=suite.code,
        release=suite.release,
        protocol=protocol,
        cameras=tuple(camera for camera in protocol.cameras if camera in wanted),
        noise_mix=mix,
        **settings.model_dump(include={"noise", "max_burst", "overrun", "frame_stride"}),
    )


def _translation_only(space: ActionSpace) -> tuple[float, ...]:
    """Without described parts, translation is taken to be the first three values before the gripper."""
    places = [columns for part, columns in with_columns(space.parts) if part.name == "position"]
    mix = np.zeros(space.size)
    for columns in places or [slice(min(3, space.size - 1))]:
        # An absolute target drawn from the whole workspace would fling the arm.
        mix[columns] = 1.0 if space.relative else _ABSOLUTE_NOISE_MIX
    return tuple(mix.tolist())


def _tasks_with_expert(settings: Collection, suite: Suite[Any]) -> list[Task]:
    chosen = select_tasks(suite.tasks, settings.tasks)
    tasks = [task for task in chosen if suite.has_expert(task)]
    if not tasks:
        raise UsageError(
            f"{settings.suite} has no expert for these tasks. Choose another suite or other tasks."
        )
    if settings.tasks and len(tasks) < len(chosen):
        lacking = ", ".join(task.name for task in chosen if task not in tasks)
        raise UsageError(f"There is no expert for {lacking}. Leave that out of the tasks.")
    return tasks
