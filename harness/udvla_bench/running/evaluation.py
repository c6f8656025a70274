"""One policy's run on a suite: loaded, checked, with its folder open and ready to play episodes."""

import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from itertools import filterfalse
from pathlib import Path

import numpy as np

from udvla_bench.analysis.order import BLOCK, Order
from udvla_bench.analysis.run import Run
from udvla_bench.core.errors import UsageError
from udvla_bench.core.plugins import PolicyRequest
from udvla_bench.core.process import ProcessError
from udvla_bench.core.progress import Progress, say
from udvla_bench.records.describing import make_header
from udvla_bench.records.folders import delete_replaced
from udvla_bench.records.rollouts import RolloutRecord
from udvla_bench.records.run import RunRecord
from udvla_bench.records.schema import LOGS_FOLDER, EpisodeKey, EpisodeRecord, Plan, RunHeader, SuiteRecord
from udvla_bench.records.writer import RunWriter
from udvla_bench.running.attempt import Attempt
from udvla_bench.running.backlog import Backlog, by_task
from udvla_bench.running.deadline import Deadline
from udvla_bench.running.diagnosis import cpu_rendering_warning
from udvla_bench.running.policy_host import LoadedPolicy, PolicyError
from udvla_bench.running.pool import Slot
from udvla_bench.running.progress import RunProgress
from udvla_bench.running.rechecking import recheck
from udvla_bench.running.replaying import film_episodes
from udvla_bench.running.resuming import Resuming
from udvla_bench.running.settings import RunSettings
from udvla_bench.running.simulators import Simulators

BUDGET_ORDER = "budget"
"""The seed of the order in which a run with a time budget is played."""
_BLOCK_PER_WORKER = 4
_TIME_IS_UP = "The time is up."
CPU_RENDERING = "drawn on the CPU beside a GPU"
_ONE_AT_A_TIME = (
    "{} plays one episode at a time. If it keeps no state between calls, or keeps it by observation.rollout, "
    "go faster with `interleaves = True` on its class or function, or with -P concurrency=N for a server."
)


class IncompleteRun(Exception):
    """Some episodes have no score. What was finished is stored in `run`, and the same call resumes it."""

    def __init__(self, message: str, run: Run) -> None:
        super().__init__(message)
        self.run = run


class _Stopped(Exception):
    """No further episode can be played or stored."""


class Evaluation:
    """Entering it does all the checks, cheapest first, and raises `UsageError` before any episode."""

    def __init__(
        self,
        simulators: Simulators,
        request: PolicyRequest,
        settings: RunSettings,
        *,
        stops_early: bool = False,
        is_checked: bool = False,
    ) -> None:
        """With `is_checked`, this command has already seen the policy give the folder's episodes."""
        self._simulators, self._request, self._settings = simulators, request, settings
        self._stops_early, self._is_checked = stops_early, is_checked
        self.plan = Plan.of(simulators.suite.tasks, settings)
        self._cleanup = ExitStack()
        self._storing = threading.Lock()
        self._trouble: str | None = None

    def __enter__(self) -> "Evaluation":
        with self._cleanup:
            self._open()
            self._cleanup = self._cleanup.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._cleanup.__exit__(*exception)  # type: ignore[arg-type]

    @property
    def run(self) -> Run:
        """The folder as it is now, with the episodes that this command asked for."""
        return Run(self._folder, self._header).only(self.plan)

    @property
    def scored(self) -> int:
        return self._progress.scored

    @property
    def progress_bar(self) -> Progress:
        """To enter around calls of `play`."""
        return self._progress.bar

    @property
    def workers(self) -> int:
        return self._workers

    @property
    def trouble(self) -> str:
        """Why episodes were left without a score."""
        return f"{self._trouble}\nLogs are in {self._writer.folder / LOGS_FOLDER}."

    def complete(self, deadline: Deadline | None = None) -> Run:
        """Play all that is missing. Raises `IncompleteRun` if any episode is left without a score.

        With a `deadline` the order is shuffled, so that what is finished by then is a fair sample.
        """
        with self.progress_bar:
            if deadline is None:
                self.play()
            else:
                order = Order.shuffled(self.plan, self._simulators.suite.tasks, BUDGET_ORDER)
                for end in order.block_ends(max(BLOCK, _BLOCK_PER_WORKER * self._workers)):
                    if not self.play_all(order.keys(end), deadline.passed):
                        break
        if missing := self.plan.size - self.scored:
            raise IncompleteRun(
                f"{missing} of {self.plan.size} episodes have no score. {self.trouble}", self.run
            )
        if self._settings.replace:
            delete_replaced(self._folder)
        if self._settings.video or self._settings.video_limit:
            unfilmed = [
                record for record in self.run.scored if not record.video and self._is_filmed(record.key)
            ]
            film_episodes(self._simulators, self.run, unfilmed, self._settings.progress)
        return self.run

    def play(
        self, keys: Sequence[EpisodeKey] | None = None, until: Callable[[], bool] = lambda: False
    ) -> None:
        """Attempt those of `keys`, by default the whole plan, that have no score.

        `until` ends that at once.
        """
        untried, failed = {task: self.plan.keys_of(task) for task in self.plan.episodes}, set(self._failed)
        if keys is not None:
            untried, failed = by_task(keys), failed & set(keys)
        backlog = Backlog(
            {task: filterfalse(self._is_attempted, each) for task, each in untried.items()},
            sorted(failed),
            self._settings.retries,
            self._attempt,
        )

        def tick() -> None:
            self._writer.sync()
            self._progress.show()
            if until():
                raise _Stopped(_TIME_IS_UP)

        try:
            self._simulators.run(backlog, self._workers, self._folder, tick)
        except _Stopped as stop:
            self._trouble = str(stop)
        except OSError as error:
            self._trouble = f"Cannot write to {self._writer.folder}: {error.strerror}. Free some space there."
        finally:
            with self._storing:  # A slot that was closed just now may be in the middle of a line.
                self._progress.under_way.clear()

    def play_all(self, keys: Sequence[EpisodeKey], until: Callable[[], bool]) -> bool:
        """As `play`. Returns whether all of `keys` then have a score."""
        if missing := [key for key in keys if self.score_of(key) is None]:
            if until():
                self._trouble = _TIME_IS_UP
            else:
                self.play(missing, until)
        return all(self.score_of(key) is not None for key in missing)

    def score_of(self, key: EpisodeKey) -> int | None:
        task, episode, repeat = key
        score = int(self._scores[task][repeat, episode])
        return None if score < 0 else score

    def _is_attempted(self, key: EpisodeKey) -> bool:
        return key in self._failed or self.score_of(key) is not None

    def _note_score(self, record: EpisodeRecord) -> None:
        if record.score is not None:
            self._scores[record.task][record.repeat, record.episode] = record.score

    def _open(self) -> None:
        settings, simulators, protocol = self._settings, self._simulators, self._simulators.suite.protocol
        out, runs_dir = settings.out and settings.out.expanduser(), settings.runs_dir
        home = Path.cwd()
        # A folder that exists is locked first: its refusal should not wait for the weights to load.
        writer = self._open_writer(out) if out and out.exists() else None
        self._replicas = self._cleanup.enter_context(
            simulators.resources.replicas(self._request, settings.policy_timeout_s)
        )
        self._replicas.check(protocol)
        suite = simulators.record
        policy = self._replicas.load(protocol)
        self._check_expert(policy)
        header = self._make_header(suite, policy)
        if Path.cwd() != home:  # The policy, in this process, has changed the working folder.
            out, runs_dir = out and home / out, home / runs_dir
        resuming = Resuming(
            header, settings.model_copy(update={"runs_dir": runs_dir}), self._recheck, self._say
        )
        if out:
            self._writer = writer or self._open_writer(out)
            start = resuming.in_folder(self._writer)
        else:
            in_memory = not isinstance(self._request.policy, str)
            self._writer, start = resuming.in_default_folder(self._open_writer, in_memory=in_memory)
        self._writer.begin(start.header)
        self._header, self._folder = start.header, self._writer.path
        planned = (key for task in self.plan.episodes for key in self.plan.keys_of(task))
        earlier = [start.results[key] for key in planned if key in start.results] if start.results else []
        self._scores = {
            task: np.full((self.plan.repeats, 1 + max(ids)), -1, np.int16)
            for task, ids in self.plan.episodes.items()
        }
        for record in earlier:
            self._note_score(record)
        self._failed = {r.key: self._stored_rollout(r) for r in earlier if r.status == "error"}
        self._progress = RunProgress(protocol, self.plan.size, earlier, settings.progress)
        resumed = f" ({self._progress.scored} of {self.plan.size} episodes already scored)" if earlier else ""
        self._say(f"Run folder: {self._writer.folder}{resumed}")

    def _make_header(self, suite: SuiteRecord, policy: LoadedPolicy) -> RunHeader:
        settings, record = self._settings, policy.record
        if settings.split:
            if record.training_split not in (None, settings.split):
                raise UsageError(
                    f"The policy says that it was trained on {record.training_split}. Leave out --split, "
                    "and if that is wrong, correct the run with `udvla-bench amend`."
                )
            record = record.model_copy(update={"training_split": settings.split})
        if record.cameras and (warning := cpu_rendering_warning(self._simulators.installation)):
            self._say(warning)
            suite = suite.model_copy(update={"caveats": (*suite.caveats, CPU_RENDERING)})
        self._workers = self._count_workers(policy)
        batch_size = min(settings.batch_size or policy.default_batch, policy.max_batch, self._workers)
        for replica in self._replicas.all:
            replica.batch_size = batch_size
        header = make_header(suite, record, seed=settings.seed, label=settings.label)
        return RunHeader(
            **dict(header),
            plan=self.plan,
            stops_early=self._stops_early,
            workers=self._workers,
            batch_size=batch_size,
        )

    def _count_workers(self, policy: LoadedPolicy) -> int:
        copies, workers = len(self._replicas.all), min(self._simulators.default_workers, self.plan.size)
        if not policy.interleaves and workers > copies:
            self._say(_ONE_AT_A_TIME.format(policy.record.name))
            return copies
        if policy.useful_workers and not self._simulators.resources.placement.workers:
            return min(workers, copies * policy.useful_workers)
        return workers

    def _check_expert(self, policy: LoadedPolicy) -> None:
        suite = self._simulators.suite
        planned = (task for task in suite.tasks if task.name in self.plan.episodes and policy.needs.expert)
        if groups := dict.fromkeys(task.group for task in planned if not suite.has_expert(task)):
            raise UsageError(
                f"There is no scripted expert for {', '.join(groups)}. Choose another suite or policy."
            )

    def _open_writer(self, folder: Path) -> RunWriter:
        return self._cleanup.enter_context(RunWriter(folder))

    def _recheck(self, run: RunRecord, scored: Sequence[EpisodeRecord]) -> str | None:
        if self._is_checked:
            return None
        return recheck(run, scored, self._simulators, self._replicas, self._workers, self._settings)

    def _stored_rollout(self, record: EpisodeRecord) -> RolloutRecord | None:
        return RunRecord(self._folder, self._header).rollout(record)

    def _is_filmed(self, key: EpisodeKey) -> bool:
        (task, episode, repeat), limit = key, self._settings.video_limit
        return (
            self._settings.video
            if limit is None
            else repeat == 0 and episode in self.plan.episodes[task][:limit]
        )

    def _attempt(self, slot: Slot, key: EpisodeKey) -> bool:
        if (replica := self._replicas.serving(slot.number)) is None:
            reason = next(each.lost.reason for each in self._replicas.all if each.lost)
            slow = " If it is just slow, raise --policy-timeout." if reason.startswith("no answer") else ""
            raise _Stopped(f"The policy is gone: {reason}.{slow}")
        settings, earlier = self._settings, self._failed.get(key)
        attempt = Attempt(
            self._simulators, self._replicas, key, settings.seed, filmed=self._is_filmed(key), earlier=earlier
        )
        self._progress.under_way.add(attempt)
        try:
            for _ in attempt.play(slot, replica, settings.simulator_timeout_s, alone=key in self._failed):
                pass
        except (ProcessError, UsageError) as error:
            if not (in_policy := isinstance(error, PolicyError)):
                slot.release()
            reason, details = error.args if isinstance(error, ProcessError) else (str(error), "")
            self._store(
                slot, attempt, attempt.failed(f"{'policy' if in_policy else 'simulator'}: {reason}"), details
            )
            return False
        assert attempt.outcome
        self._store(slot, attempt, attempt.scored())
        self._simulators.replace_if_leaking(slot, attempt.outcome.memory_gb)
        return True

    def _store(self, slot: Slot, attempt: Attempt, record: EpisodeRecord, details: str = "") -> None:
        outcome, rollout = attempt.outcome, attempt.rollout()
        with self._storing:
            if slot.closed:
                return
            self._writer.append(record, rollout, *((outcome.video, outcome.predictions) if outcome else ()))
            self._progress.under_way.discard(attempt)
            self._progress.add(record)
            self._note_score(record)
            if record.error:
                self._failed[record.key] = rollout
                self._trouble = f"The last error: {record.error}"
                self._say(f"{record.task} episode {record.episode}: {record.error}")
                self._writer.log_error(record, details)
            else:
                self._failed.pop(record.key, None)

    def _say(self, message: str) -> None:
        if self._settings.progress:
            say(message)
