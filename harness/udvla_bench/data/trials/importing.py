"""Writing trials as run folders, one for each policy."""

import re
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from udvla_bench.core.benchmark import benchmark_named, installed_benchmarks
from udvla_bench.core.errors import UsageError, one_line, unknown_name
from udvla_bench.core.files import file_stem
from udvla_bench.core.hashing import fingerprint
from udvla_bench.core.options import Label, Options, parse_options
from udvla_bench.core.plugins import load_suite
from udvla_bench.core.suite import ActionSpace, Protocol, Suite, Task
from udvla_bench.data.trials.harness_results import read_results
from udvla_bench.data.trials.reading import COLUMNS, Trial, TrialFile, bad_line, place_in, read_trials
from udvla_bench.records.schema import (
    EpisodeRecord,
    Plan,
    PolicyRecord,
    RunHeader,
    SuiteRecord,
)
from udvla_bench.records.writer import RunWriter

CAVEAT = "imported trials"
MAX_CHAIN_LENGTH = 100
OWN_VERSION = 0
"""The protocol version of an experiment that only its trials define."""
MAX_POLICIES = 1000

TaskFinder = Callable[[Trial], tuple[Task, int | None]]
"""A trial's task, and its episode where the file says."""


class _Names(Options):
    label: Label | None
    benchmark: Label | None
    split: Label | None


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
) -> list[Path]:
    """Write a file's trials as the run `out` or, for several policies, a run for each inside it.

    Returns the folders. With `suite` they are that suite's episodes; without, an experiment named
    `benchmark`. `notify` is told of doubtful cells. Nothing is overwritten, and a bad row writes nothing.
    """
    path = Path(path)
    parse_options(_Names, {"label": label, "benchmark": benchmark, "split": split}, "import")
    if suite and (benchmark or chain_length):
        raise UsageError("--suite already gives the benchmark and its chain length. Drop the others.")
    if suite_options and not suite:
        raise UsageError("-S sets an option of a suite. Name it with --suite.")
    if chain_length is not None and not 1 <= chain_length <= MAX_CHAIN_LENGTH:
        raise UsageError(f"--chain-length must be from 1 to {MAX_CHAIN_LENGTH}.")
    if benchmark in installed_benchmarks():
        raise UsageError(
            f"{benchmark} is an installed benchmark. Use --suite for its episodes, or another name."
        )
    if suite:
        known = load_suite(suite, suite_options)
        file = _read(path, known.protocol.chain_length, needs_task=len(known.tasks) > 1)
        record, find_task = _known_benchmark(suite, known)
    else:
        file = _read(path, chain_length or 1, needs_task=(chain_length or 1) == 1)
        record, find_task = _own_benchmark(file, benchmark or "Trials", chain_length or 1)
    if unscored := [trial for trial in file.trials if trial.error]:
        notify(
            f"{len(unscored)} trials count as errors and not as failures, such as "
            f"{place_in(path, unscored[0].line)}: {unscored[0].error}. If they ran to their end, remove that."
        )
    if file.ignored_columns:
        notify(
            f"Columns not read: {', '.join(map(repr, file.ignored_columns))}. Known: {', '.join(COLUMNS)}."
        )
    return _write_runs(file, record, find_task, Path(out), label, split)


def _read(path: Path, chain_length: int, *, needs_task: bool) -> TrialFile:
    if path.suffix.lower() == ".json":
        return read_results(path, chain_length)
    return read_trials(path, chain_length, needs_task=needs_task)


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
    return suite, lambda trial: (tasks[trial.group, trial.task], trial.episode)


def _known_benchmark(name: str, suite: Suite) -> tuple[SuiteRecord, TaskFinder]:
    """One of our suites, whose tasks the file gives by id, by our name or by another harness's."""
    candidates = defaultdict(list)
    for task in suite.tasks:
        for key in {*map(_plain, (task.name, *suite.other_names(task))), str(task.id), ""}:
            candidates[key].append(task)
    episode_name = benchmark_named(suite.protocol.benchmark).episode_name

    def find(trial: Trial) -> tuple[Task, int | None]:
        word, episode = _plain(trial.task), trial.episode
        if episode_name and (numbered := re.fullmatch(episode_name, word)):
            word, episode = "", int(numbered[1])
        tasks = candidates.get(word, [])
        if not tasks:
            raise unknown_name("task", trial.task, [task.name for task in suite.tasks])
        if (
            word.isdigit()
            and trial.group
            and _plain(trial.group) not in {_plain(task.group) for task in tasks}
        ):
            raise unknown_name("task group", trial.group, dict.fromkeys(task.group for task in suite.tasks))
        if len(tasks) > 1 and trial.group:
            tasks = [task for task in tasks if task.group == _plain(trial.group)]
        if len(tasks) > 1 and trial.task_id:
            tasks = [task for task in tasks if str(task.id) == trial.task_id]
        if len(tasks) != 1:
            raise UsageError(
                f"task '{trial.task}' is in several groups. Name it, or its group in a 'group' column."
            )
        if (episode or 0) >= tasks[0].episodes:
            raise UsageError(f"episodes of {tasks[0].name} run from 0 to {tasks[0].episodes - 1}.")
        return tasks[0], episode

    options = suite.options.model_dump(mode="json")
    tasks = tuple(suite.tasks)
    return SuiteRecord(
        name=name, options=options, protocol=suite.protocol, tasks=tasks, caveats=(CAVEAT,)
    ), find


def _write_runs(
    file: TrialFile,
    suite: SuiteRecord,
    find_task: TaskFinder,
    out: Path,
    label: str | None,
    split: str | None,
) -> list[Path]:
    by_policy = defaultdict(list)
    for trial in file.trials:
        by_policy[trial.policy or label or one_line(file.path.stem)].append(trial)
    if len(by_policy) > MAX_POLICIES:
        raise UsageError(f"{file.path} names over {MAX_POLICIES} policies. Check its policy column.")
    runs: dict[Path, tuple[RunHeader, list[EpisodeRecord]]] = {}
    recorded = {policy: _records(file.path, trials, find_task) for policy, trials in by_policy.items()}
    if suite.protocol.version == OWN_VERSION:
        suite = _sized(suite, recorded.values())
    for policy, trials in by_policy.items():
        records = recorded[policy]
        folder = out / file_stem(policy) if len(by_policy) > 1 else out
        # A file's name says too little to join its trials with those of another file of that name.
        origin = None if label or trials[0].policy else fingerprint(str(file.path.resolve()))
        described = PolicyRecord(name=policy, training_split=split, origin=origin)
        runs[folder] = _header(file.path, suite, described, records), records
    for folder in runs:
        if folder.exists() and any(folder.iterdir()):
            raise UsageError(f"{folder} is not empty. Remove it, or choose another --out.")
    for folder, (header, records) in runs.items():
        with RunWriter(folder) as writer:
            writer.begin(header)
            for record in records:
                writer.append(record)
    return list(runs)


def _sized(suite: SuiteRecord, runs: Iterable[list[EpisodeRecord]]) -> SuiteRecord:
    """Each task of a user's own experiment has as many episodes as the policy with the most trials of it."""
    sizes = Counter[str]()
    for records in runs:
        sizes |= Counter(record.task for record in records if record.repeat == 0)
    tasks = tuple(task.model_copy(update={"episodes": sizes[task.name]}) for task in suite.tasks)
    return suite.model_copy(update={"tasks": tasks})


def _records(path: Path, trials: list[Trial], find_task: TaskFinder) -> list[EpisodeRecord]:
    repeats = {value: index for index, value in enumerate(sorted({trial.repeat or 0 for trial in trials}))}
    seen = Counter[tuple[str, int]]()
    lines: dict[tuple[str, int], dict[int, int]] = defaultdict(dict)
    records = []
    for trial in trials:
        try:
            found_task, stated = find_task(trial)
        except UsageError as error:
            raise bad_line(path, trial.line, error) from None
        task, repeat = found_task.name, repeats[trial.repeat or 0]
        episode = seen[task, repeat] if stated is None else stated
        seen[task, repeat] += 1
        if (earlier := lines[task, episode].setdefault(repeat, trial.line)) != trial.line:
            remedy = (
                "Delete one, renumber it, or tell them apart in a 'repeat', 'setting' or 'policy' column."
            )
            raise bad_line(
                path, trial.line, f"{task}, episode {episode} is on {place_in(path, earlier)} too. {remedy}"
            )
        records.append(
            EpisodeRecord(
                task=task,
                episode=episode,
                repeat=repeat,
                status="error" if trial.score is None else "scored",
                score=trial.score,
                steps=trial.steps or 0,
                metrics={} if trial.grasp is None else {"grasp": trial.grasp},
                error=trial.error and one_line(f"{place_in(path, trial.line)} of {path.name}: {trial.error}"),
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
    if over := [task for task in suite.tasks if len(episodes.get(task.name, ())) > task.episodes]:
        raise UsageError(
            f"{path} has more trials of {over[0].name} than its {over[0].episodes} episodes. "
            "Add a 'repeat' column."
        )
    return RunHeader(
        identity=fingerprint(policy.name, [record.model_dump() for record in records]),
        label=policy.name,
        suite=suite,
        policy=policy,
        plan=Plan(
            episodes={task: tuple(sorted(ids)) for task, ids in episodes.items()},
            repeats=1 + max(record.repeat for record in records),
        ),
    )


def _plain(name: str) -> str:
    return name.casefold().replace(" ", "_").rstrip(".")
