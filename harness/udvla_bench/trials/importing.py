"""Writing trials as run folders, one for each policy."""

import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from udvla_bench.errors import UsageError, unknown_name
from udvla_bench.hashing import fingerprint
from udvla_bench.plugins import load_suite
from udvla_bench.records.run import Run, load_run
from udvla_bench.records.schema import (
    EpisodeRecord,
    Plan,
    PolicyRecord,
    RunHeader,
    SuiteRecord,
)
from udvla_bench.records.writer import RunWriter, file_stem
from udvla_bench.suite import ActionSpace, Protocol, Suite, Task
from udvla_bench.tables.layouts import LAYOUTS
from udvla_bench.trials.reading import COLUMNS, Trial, TrialFile, bad_line, read_trials

CAVEAT = "imported trials"
MAX_CHAIN_LENGTH = 100
OWN_VERSION = 0
"""The protocol version of an experiment that only its trials define."""
MAX_POLICIES = 1000

TaskFinder = Callable[[Trial], Task]


def import_trials(
    path: str | Path,
    out: str | Path,
    *,
    label: str | None = None,
    benchmark: str | None = None,
    chain_length: int | None = None,
    suite: str | None = None,
    suite_options: Mapping[str, Any] | None = None,
    split: str | None = None,
    notify: Callable[[str], object] = warnings.warn,
) -> list[Run]:
    """Write a CSV's trials as the run `out` or, for several policies, a run for each inside it.

    With `suite` they are that suite's episodes; without, an experiment named `benchmark`. `notify` is told
    of columns that were not read. Nothing is overwritten, and a bad row writes nothing.
    """
    path = Path(path)
    if suite and (benchmark or chain_length):
        raise UsageError("--suite already gives the benchmark and its chain length. Drop the others.")
    if suite_options and not suite:
        raise UsageError("-S sets an option of a suite. Name it with --suite.")
    if chain_length is not None and not 1 <= chain_length <= MAX_CHAIN_LENGTH:
        raise UsageError(f"--chain-length must be from 1 to {MAX_CHAIN_LENGTH}.")
    if benchmark in LAYOUTS:
        raise UsageError(
            f"{benchmark} is a built-in benchmark. Use --suite for its episodes, or another name."
        )
    if suite:
        known = load_suite(suite, suite_options)
        file = read_trials(path, known.protocol.chain_length, needs_task=len(known.tasks) > 1)
        record, find_task = _known_benchmark(suite, known)
    else:
        file = read_trials(path, chain_length or 1, needs_task=(chain_length or 1) == 1)
        record, find_task = _own_benchmark(file, benchmark or "Trials", chain_length or 1)
    if file.ignored_columns:
        notify(
            f"Columns not read: {', '.join(map(repr, file.ignored_columns))}. Known: {', '.join(COLUMNS)}."
        )
    return _write_runs(file, record, find_task, Path(out), label or path.stem, split)


def _own_benchmark(file: TrialFile, benchmark: str, chain_length: int) -> tuple[SuiteRecord, TaskFinder]:
    """A suite made of the file's own tasks."""
    keys = dict.fromkeys((trial.group, trial.task) for trial in file.trials)
    uses = Counter(task for _, task in keys)
    tasks = {
        (group, task): Task(
            name=f"{group}: {task}".strip(": ") if uses[task] > 1 else task or "chain",
            id=number,
            group=group or benchmark,
            episodes=1,
        )
        for number, (group, task) in enumerate(keys)
    }
    protocol = Protocol(
        benchmark=benchmark,
        version=OWN_VERSION,
        chain_length=chain_length,
        step_limits={},
        cameras={},
        state=(),
        action=ActionSpace(convention="unknown", low=(), high=()),
        control_hz=0,
        settings={
            "task_list": fingerprint(sorted((group.casefold(), task.casefold()) for group, task in keys))
        },
    )
    suite = SuiteRecord(name=benchmark, protocol=protocol, tasks=tuple(tasks.values()), caveats=(CAVEAT,))
    return suite, lambda trial: tasks[trial.group, trial.task]


def _known_benchmark(name: str, suite: Suite) -> tuple[SuiteRecord, TaskFinder]:
    """One of our suites, whose tasks the file gives by name or id."""
    candidates = defaultdict(list)
    for task in suite.tasks:
        for key in {_plain(task.name), str(task.id), ""}:
            candidates[key].append(task)

    def find(trial: Trial) -> Task:
        named = candidates.get(_plain(trial.task), [])
        if not named:
            raise unknown_name("task", trial.task, [task.name for task in suite.tasks])
        tasks = named if len(named) == 1 else [task for task in named if task.group == _plain(trial.group)]
        if len(tasks) != 1:
            raise UsageError(
                f"task '{trial.task}' is in several groups. Name it, or its group in a 'group' column."
            )
        if (trial.episode or 0) >= tasks[0].episodes:
            raise UsageError(f"episodes of {tasks[0].name} run from 0 to {tasks[0].episodes - 1}.")
        return tasks[0]

    options = suite.options.model_dump(mode="json")
    tasks = tuple(suite.tasks)
    return SuiteRecord(
        name=name, options=options, protocol=suite.protocol, tasks=tasks, caveats=(CAVEAT,)
    ), find


def _write_runs(
    file: TrialFile, suite: SuiteRecord, find_task: TaskFinder, out: Path, label: str, split: str | None
) -> list[Run]:
    by_policy = defaultdict(list)
    for trial in file.trials:
        by_policy[trial.policy or label].append(trial)
    if len(by_policy) > MAX_POLICIES:
        raise UsageError(f"{file.path} names over {MAX_POLICIES} policies. Check its policy column.")
    runs: dict[Path, tuple[RunHeader, list[EpisodeRecord]]] = {}
    for policy, trials in by_policy.items():
        records = _records(file.path, trials, find_task)
        folder = out / file_stem(policy) if len(by_policy) > 1 else out
        runs[folder] = (
            _header(file.path, suite, PolicyRecord(name=policy, training_split=split), records),
            records,
        )
    for folder in runs:
        if folder.exists() and any(folder.iterdir()):
            raise UsageError(f"{folder} is not empty. Remove it, or choose another --out.")
    for folder, (header, records) in runs.items():
        with RunWriter(folder) as writer:
            writer.begin(header)
            for record in records:
                writer.append(record)
    return [load_run(folder) for folder in runs]


def _records(path: Path, trials: list[Trial], find_task: TaskFinder) -> list[EpisodeRecord]:
    repeats = {value: index for index, value in enumerate(sorted({trial.repeat or 0 for trial in trials}))}
    seen = Counter[tuple[str, int]]()
    lines: dict[tuple[str, int], dict[int, int]] = defaultdict(dict)
    records = []
    for trial in trials:
        try:
            task, repeat = find_task(trial).name, repeats[trial.repeat or 0]
        except UsageError as error:
            raise bad_line(path, trial.line, error) from None
        episode = seen[task, repeat] if trial.episode is None else trial.episode
        seen[task, repeat] += 1
        if (earlier := lines[task, episode].setdefault(repeat, trial.line)) != trial.line:
            remedy = (
                "Delete one, renumber it, or tell them apart in a 'repeat', 'setting' or 'policy' column."
            )
            raise bad_line(path, trial.line, f"{task}, episode {episode} is on line {earlier} too. {remedy}")
        records.append(
            EpisodeRecord(
                task=task,
                episode=episode,
                repeat=repeat,
                status="error" if trial.score is None else "scored",
                score=trial.score,
                steps=trial.steps or 0,
                metrics={} if trial.grasp is None else {"grasp": trial.grasp},
                error=f"marked as an error on line {trial.line} of {path.name}"
                if trial.score is None
                else None,
            )
        )
    for (task, episode), found in lines.items():
        if len(found) < len(repeats):
            problem = f"{task}, episode {episode} has {len(found)} of the {len(repeats)} repeats."
            raise bad_line(
                path, min(found.values()), f"{problem} Add the rest, as 'error' if they have no result."
            )
    return records


def _header(path: Path, suite: SuiteRecord, policy: PolicyRecord, records: list[EpisodeRecord]) -> RunHeader:
    episodes = defaultdict(list)
    for record in records:
        if record.repeat == 0:
            episodes[record.task].append(record.episode)
    if suite.protocol.version == OWN_VERSION:
        sized = (
            task.model_copy(update={"episodes": len(episodes.get(task.name, [0]))}) for task in suite.tasks
        )
        suite = suite.model_copy(update={"tasks": tuple(sized)})
    elif over := [task for task in suite.tasks if len(episodes.get(task.name, ())) > task.episodes]:
        raise UsageError(
            f"{path} has more trials of {over[0].name} than its {over[0].episodes} episodes. "
            "Add a 'repeat' column."
        )
    return RunHeader(
        identity=fingerprint(policy.name, [record.model_dump() for record in records]),
        label=policy.name,
        created=datetime.now(timezone.utc),
        suite=suite,
        policy=policy,
        plan=Plan(
            episodes={task: tuple(sorted(ids)) for task, ids in episodes.items()},
            repeats=1 + max(record.repeat for record in records),
        ),
    )


def _plain(name: str) -> str:
    return name.casefold().replace(" ", "_")
