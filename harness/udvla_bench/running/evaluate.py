"""`evaluate`: checks everything, loads the policy, and runs what the run folder still lacks."""

from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Any

from udvla_bench.errors import UsageError, require_extra
from udvla_bench.isolation.child import ChildError
from udvla_bench.options import parse_options
from udvla_bench.plugins import PolicyLike, load_suite, short_name
from udvla_bench.records.identity import describe_suite, make_header
from udvla_bench.records.location import default_folder
from udvla_bench.records.run import Run, read_attempts
from udvla_bench.records.schema import EpisodeKey, Plan, RunHeader
from udvla_bench.records.writer import LOGS_FOLDER, RunWriter
from udvla_bench.running.backlog import Backlog
from udvla_bench.running.cluster import Cluster, ThisMachine
from udvla_bench.running.planning import make_plan
from udvla_bench.running.progress import RunProgress
from udvla_bench.running.replica import LoadedPolicy, PolicyHolder, Replica, wait_for
from udvla_bench.running.scheduler import Scheduler
from udvla_bench.running.seat import Seat
from udvla_bench.running.settings import RunSettings
from udvla_bench.suite import Installation, Suite


class IncompleteRun(Exception):
    """Some episodes have no score. What was finished is stored in `run`, and the same call resumes it."""

    def __init__(self, message: str, run: Run) -> None:
        super().__init__(message)
        self.run = run


def evaluate(suite: str | Suite, policy: PolicyLike, **settings: Any) -> Run:
    """Run a policy on a suite, or resume doing so, and return the complete run.

    `suite` is a name or a `Suite`. `policy` is a name, "path/to/file.py:name", a `Policy` class, or a
    function from one `Observation` to a (T, 7) array. `settings` are the fields of `RunSettings`, which
    follow the options of `udvla-bench run`. Raises `UsageError` on bad input, before any episode, and
    `IncompleteRun` if any episode is left without a score.
    """
    with ExitStack() as cleanup:
        return _Evaluation(suite, policy, parse_options(RunSettings, settings, "run"), cleanup).run()


class _Evaluation:
    def __init__(
        self, suite: str | Suite, policy: PolicyLike, settings: RunSettings, cleanup: ExitStack
    ) -> None:
        if not isinstance(suite, str) and settings.suite_options:
            raise UsageError("suite_options go with a suite's name. A Suite object already has its options.")
        self._suite = load_suite(suite, settings.suite_options) if isinstance(suite, str) else suite
        self._suite_name = short_name(suite)
        self._policy = policy
        self._settings = settings
        self._cleanup = cleanup

    def run(self) -> Run:
        settings = self._settings
        plan = make_plan(self._suite.tasks, settings)
        # A folder that exists is locked first: its refusal should not wait for the weights to load.
        writer = self._open(settings.out) if settings.out and settings.out.exists() else None
        cluster = self._cleanup.enter_context(closing(_connect(settings)))
        try:
            replicas, loaded, installation = self._load(cluster)
        except ChildError as error:
            raise UsageError(f"Could not start the policy or check the suite: {error}") from None
        self._check_expert(loaded, plan)

        suite_record = describe_suite(self._suite_name, self._suite, installation)
        header = make_header(suite_record, loaded.record, plan, seed=settings.seed, label=settings.label)
        workers = min(settings.workers or cluster.default_workers(self._suite), plan.size)
        batch_size = min(settings.batch_size or loaded.max_batch, loaded.max_batch, workers)
        for replica in replicas:
            replica.batch_size = batch_size
        header = header.model_copy(update={"workers": workers, "batch_size": batch_size})
        writer = writer or self._open(settings.out or self._default_folder(header))
        header = writer.begin(header, keep_label=settings.label is None)

        (logs := writer.folder / LOGS_FOLDER).mkdir(exist_ok=True)
        cluster.expect_workers(workers, logs)
        seats = [Seat(number, cluster, self._suite, loaded.needs) for number in range(workers)]
        return self._complete(header, writer, seats, replicas)

    def _load(self, cluster: Cluster) -> tuple[list[Replica], LoadedPolicy, Installation]:
        """The cheap checks of both sides come before the weights."""
        settings = self._settings
        hosts = cluster.replica_hosts()
        replicas = [self._cleanup.enter_context(closing(Replica(host))) for host, _ in hosts]
        factory = partial(PolicyHolder, self._policy, settings.checkpoint, settings.policy_options)
        for reply in [replica.build(factory) for replica in replicas]:
            wait_for(reply)
        installation = cluster.prepare(self._suite)
        protocol = self._suite.protocol
        replies = [
            replica.call("load", protocol, gpu) for replica, (_, gpu) in zip(replicas, hosts, strict=True)
        ]
        loaded: list[LoadedPolicy] = [wait_for(reply) for reply in replies]
        if any(other.record != loaded[0].record for other in loaded):
            raise UsageError("The policy's replicas differ. Give every node the same code and checkpoint.")
        return replicas, min(loaded, key=lambda each: each.max_batch), installation

    def _check_expert(self, loaded: LoadedPolicy, plan: Plan) -> None:
        if not loaded.needs.expert:
            return
        planned = (task for task in self._suite.tasks if task.name in plan.episodes)
        if groups := dict.fromkeys(task.group for task in planned if not self._suite.has_expert(task)):
            raise UsageError(
                f"There is no scripted expert for {', '.join(groups)}. Choose another suite or policy."
            )

    def _open(self, folder: Path) -> RunWriter:
        return self._cleanup.enter_context(RunWriter(folder))

    def _default_folder(self, header: RunHeader) -> Path:
        # An object in memory may hold other weights on every call, under the same code.
        resumable = isinstance(self._policy, str) or header.policy.fingerprint is not None
        return default_folder(
            self._settings.runs_dir, header, filmed=self._settings.films, resumable=resumable
        )

    def _complete(
        self, header: RunHeader, writer: RunWriter, seats: list[Seat], replicas: list[Replica]
    ) -> Run:
        scores: dict[EpisodeKey, int | None] = {}
        for record in read_attempts(writer.folder, header):
            if scores.get(record.key) is None:
                scores[record.key] = record.score
        backlog = Backlog(header, self._settings, {key: score is not None for key, score in scores.items()})
        earlier = [score for score in scores.values() if score is not None]
        progress = RunProgress(header, earlier, self._settings.progress)
        resuming = f" ({len(earlier)} of {header.plan.size} episodes already scored)" if scores else ""
        progress.say(f"Run folder: {writer.folder}{resuming}")
        with progress:
            trouble = Scheduler(backlog, seats, replicas, writer, self._settings, progress.add).run()
        run = Run(writer.folder, header)
        if missing := header.plan.size - progress.scored:
            raise IncompleteRun(
                f"{missing} of {header.plan.size} episodes have no score. {trouble}\n"
                f"Logs are in {writer.folder / LOGS_FOLDER}.",
                run,
            )
        return run


def _connect(settings: RunSettings) -> Cluster:
    if settings.ray_address is None:
        return ThisMachine(settings.gpus)
    require_extra("ray", "ray")
    from udvla_bench.running.ray_cluster import RayCluster

    return RayCluster(settings.ray_address, settings.gpus)
