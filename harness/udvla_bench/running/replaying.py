"""Applying a run's stored actions again, with no policy: to confirm its scores, or to film it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from udvla_bench.analysis.run import Run, open_run
from udvla_bench.core.entry_points import installed
from udvla_bench.core.errors import UsageError
from udvla_bench.core.options import parse_options
from udvla_bench.core.plugins import WrapperLike
from udvla_bench.core.policy import Needs, Observation
from udvla_bench.core.process import ProcessError
from udvla_bench.core.progress import Progress
from udvla_bench.core.rollout import make_episode
from udvla_bench.core.selection import Selection, select_tasks
from udvla_bench.core.suite import Episode
from udvla_bench.records.identity import differences
from udvla_bench.records.rollouts import RolloutRecord
from udvla_bench.records.run import media_name
from udvla_bench.records.schema import ROLLOUTS_FILE, EpisodeKey, EpisodeRecord
from udvla_bench.records.verification import note_verification
from udvla_bench.records.writer import store_media
from udvla_bench.running.attempt import outcome_departure
from udvla_bench.running.backlog import Backlog
from udvla_bench.running.pool import Slot
from udvla_bench.running.simulators import Simulators
from udvla_bench.running.worker import Outcome, Watching, Worker

_STATE_TOLERANCE = 1e-4


@dataclass(frozen=True)
class Verification:
    run: Run
    faults: Mapping[EpisodeKey, str]
    """Why each scored episode that is not confirmed is not."""
    notes: tuple[str, ...]
    """How this machine's simulator differs from the one that made the run."""

    @property
    def confirmed(self) -> int:
        return len(self.run.scored) - len(self.faults)


def verify_run(
    folder: str | Path,
    *,
    suite: str | None = None,
    suite_options: Mapping[str, Any] | None = None,
    suite_wrappers: Sequence[WrapperLike] | None = None,
    workers: int | None = None,
    progress: bool = True,
) -> Verification:
    """Replay every scored episode without drawing, and compare how it ends with the record.

    A suite or wrapper that came from a file must be named again: a record never chooses code to run.
    """
    run = open_with_rollouts(folder)
    with simulators_of(run, suite, suite_options, suite_wrappers, workers) as simulators:
        changes = differences(run.header.suite.versions, simulators.record.versions)
        notes = tuple(f"The simulator here differs in {change}." for change in changes)
        blind = Watching(Needs(cameras=()), filmed=False)
        faults = _replay_all(simulators, run, run.scored, blind, "Verifying", progress)
    if faults or run.complete:
        note_verification(run.folder, confirmed=not faults)
    return Verification(run, faults, notes)


def film_run(
    folder: str | Path,
    *,
    tasks: str | Sequence[str] | None = None,
    episode_ids: str | Sequence[int] | None = None,
    failures: int | None = None,
    suite: str | None = None,
    suite_options: Mapping[str, Any] | None = None,
    suite_wrappers: Sequence[WrapperLike] | None = None,
    workers: int | None = None,
    progress: bool = True,
) -> list[Path]:
    """Make videos of scored episodes under the run's videos/, and return their paths.

    `failures` takes that many of the chosen episodes that failed, the lowest scores first.
    """
    run = open_with_rollouts(folder)
    selection = parse_options(Selection, {"tasks": tasks, "episode_ids": episode_ids}, "film")
    names = {task.name for task in select_tasks(run.header.suite.tasks, selection.tasks)}
    ids = selection.episode_ids
    records = [
        record for record in run.scored if record.task in names and (ids is None or record.episode in ids)
    ]
    if absent := set(ids or ()) - {record.episode for record in records}:
        raise UsageError(f"{folder} has no scored episode {min(absent)}. Play it with `run --video`.")
    if failures is not None:
        failed = [record for record in records if record.score != run.header.suite.protocol.chain_length]
        records = sorted(failed, key=lambda record: (record.score, record.episode))[:failures]
    with simulators_of(run, suite, suite_options, suite_wrappers, workers) as simulators:
        film_episodes(
            simulators, run, [record for record in records if not _has_video(run, record)], progress
        )
    return [run.folder / media_name(record.key, ".mp4") for record in records]


def film_episodes(simulators: Simulators, run: Run, records: Sequence[EpisodeRecord], progress: bool) -> None:
    """Raises `UsageError` if any cannot be filmed as it happened, after filming the others."""
    watching = Watching(Needs(cameras=run.header.policy.cameras or ()), filmed=True)
    if faults := _replay_all(simulators, run, records, watching, "Filming", progress):
        (task, episode, _), reason = min(faults.items())
        raise UsageError(
            f"{len(faults)} episodes of {run.folder} cannot be filmed, such as {task} episode {episode}: "
            f"{reason}. Play them again with `run --video` into another folder."
        )


def _has_video(run: Run, record: EpisodeRecord) -> bool:
    return (run.folder / media_name(record.key, ".mp4")).exists()


def open_with_rollouts(folder: str | Path) -> Run:
    run = open_run(Path(folder))
    if not any(record.rollout_bytes for record in run.scored):
        raise UsageError(
            f"{folder} holds no scored episode with stored actions. Imported trials and runs of format 1 "
            "have none: play the episodes again with `run`."
        )
    if not (run.folder / ROLLOUTS_FILE).exists():
        raise UsageError(f"{folder} lacks {ROLLOUTS_FILE}, which holds the actions. Use a copy that has it.")
    return run


def simulators_of(
    run: Run,
    suite: str | None,
    options: Mapping[str, Any] | None,
    wrappers: Sequence[WrapperLike] | None,
    workers: int | None,
) -> Simulators:
    recorded = run.header.suite
    if suite is None and recorded.name not in installed("suite"):
        raise UsageError(
            f"The suite {recorded.name} is not installed. Name its file with --suite FILE.py:NAME."
        )
    if wrappers is None:
        if unknown := [
            each.name for each in recorded.wrappers if each.name not in installed("suite wrapper")
        ]:
            raise UsageError(
                f"The wrapper {unknown[0]} is not installed. Name all of them with --suite-wrapper."
            )
        wrappers = [(each.name, each.options) for each in recorded.wrappers]
    simulators = Simulators(
        suite or recorded.name,
        suite_options={**recorded.options, **(options or {})},
        suite_wrappers=wrappers,
        workers=workers,
    )
    present = simulators.suite
    changes = [*differences(recorded.protocol.rules(), present.protocol.rules())]
    changes += differences({"tasks": recorded.tasks}, {"tasks": tuple(present.tasks)})
    if changes:
        raise UsageError(
            f"The suite here differs from that of {run.folder} in {changes[0]}. "
            "Use the release and the suite that made the run."
        )
    return simulators


def _replay_all(
    simulators: Simulators,
    run: Run,
    records: Sequence[EpisodeRecord],
    watching: Watching,
    title: str,
    shown: bool,
) -> dict[EpisodeKey, str]:
    tasks = {task.name: task for task in run.header.suite.tasks}
    faults: dict[EpisodeKey, str] = {}
    cameras = watching.cameras(run.header.suite.protocol)

    def replay(slot: Slot, key: EpisodeKey) -> bool:
        record = by_key[key]
        try:
            if (stored := run.rollout(record)) is None:
                raise UsageError("its actions are not stored")
            episode = make_episode(tasks[record.task], record.episode)
            ending = simulators.call_for_episode(slot, cameras, _replay, episode, watching, stored)
        except (UsageError, ProcessError) as error:
            ending = error.args[0]
        if fault := outcome_departure(ending, record) if isinstance(ending, Outcome) else ending:
            faults[key] = fault
        elif isinstance(ending, Outcome) and ending.video:
            store_media(run.folder, key, ".mp4", ending.video)
        if isinstance(ending, Outcome):
            simulators.replace_if_leaking(slot, ending.memory_gb)
        progress.advance()
        return True

    by_key = {record.key: record for record in records}
    if records:
        with Progress(title, len(records), shown=shown) as progress:
            simulators.run(Backlog.of(by_key, replay), min(simulators.default_workers, len(records)))
    return faults


def _replay(worker: Worker, episode: Episode, watching: Watching, stored: RolloutRecord) -> Outcome | str:
    """In the worker's process: the outcome, or how the episode left its record before that."""
    message: Observation | Outcome = worker.start(episode, watching)
    for step, state, actions in zip(stored.call_steps, stored.states, stored.chunks(), strict=True):
        if not isinstance(message, Observation) or message.step != step or not len(actions):
            return f"a subtask ends elsewhere before step {step}"
        if not np.allclose(message.state, state, rtol=0, atol=_STATE_TOLERANCE):
            return f"the robot's state differs at step {step}"
        if not np.isfinite(actions).all():
            return f"its actions at step {step} are not finite"
        message = worker.play(actions, {})
    return message if isinstance(message, Outcome) else "it has not ended when its actions run out"
