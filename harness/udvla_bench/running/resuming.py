"""Choosing a run's folder, and deciding whether what it holds may be continued."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from udvla_bench.core.errors import UsageError
from udvla_bench.records.amending import renamed
from udvla_bench.records.identity import ChangedRun, compare_headers
from udvla_bench.records.location import earlier_runs, new_folder
from udvla_bench.records.run import RunRecord
from udvla_bench.records.schema import Amendment, EpisodeKey, EpisodeRecord, RunHeader
from udvla_bench.records.writer import RunWriter
from udvla_bench.running.settings import RunSettings

Results = dict[EpisodeKey, EpisodeRecord]
_SAMPLING = (
    "A policy that samples without our seed, as other projects' servers may, never plays the same again"
)


@dataclass(frozen=True)
class Start:
    """What a command has to build on."""

    header: RunHeader
    """What the folder is to store."""
    results: Results = field(default_factory=dict)


@dataclass(frozen=True)
class Resuming:
    header: RunHeader
    """Of the present command alone."""
    settings: RunSettings
    recheck: Callable[[RunRecord, Sequence[EpisodeRecord]], str | None]
    say: Callable[[str], None]

    def in_folder(self, writer: RunWriter) -> Start:
        """In a folder that the user named.

        Raises `ChangedRun` if it holds work that is not to be continued.
        """
        settings, stored = self.settings, writer.stored_header()
        if stored is None:
            return Start(self.header)
        if not (settings.fresh or settings.replace or isinstance(stored, RunHeader)):
            raise UsageError(f"{writer.folder} holds a timing from `speed`. Choose another --out.")
        if isinstance(stored, RunHeader) and not settings.fresh:
            run = RunRecord(writer.folder, stored)
            results = run.read_results(planned_only=False)
            try:
                return self._continued(run, results)
            except ChangedRun:
                if _scored(results) and not settings.replace:
                    raise
        kept = writer.set_aside(until_replaced=settings.replace)
        self.say(
            f"The earlier run is now in {kept}"
            + (", until this one is complete." if settings.replace else ".")
        )
        return Start(self.header)

    def in_default_folder(
        self, open_writer: Callable[[Path], RunWriter], *, in_memory: bool
    ) -> tuple[RunWriter, Start]:
        """The newest earlier run of the same command is continued if that is safe.

        Otherwise a new one begins.
        """
        # An object in memory may hold other weights on every call, under the same code.
        unknown = in_memory and self.header.policy.fingerprint is None
        if not (self.settings.fresh or unknown) and (earlier := self._continuable()):
            writer = open_writer(earlier.folder)
            try:
                return writer, self._continued(earlier, earlier.read_results(planned_only=False))
            except ChangedRun as changed:
                writer.close()
                self._explain_new_folder(earlier, changed.changes)
        return open_writer(new_folder(self.settings.runs_dir, self.header)), Start(self.header)

    def _continuable(self) -> RunRecord | None:
        passed_over = None
        for run in earlier_runs(self.settings.runs_dir, self.header):
            changes = compare_headers(run.header, self.header).contents
            if changes and not self.settings.resume_anyway:
                passed_over = passed_over or (run, "; ".join(map(str, changes)))
            elif not run.complete:
                if self.header.plan.covers(run.header.plan):
                    return run
            # Weights without a fingerprint may be another model by now, which a few episodes might not show.
            elif self.header.policy.fingerprint or not run.header.plan.covers(self.header.plan):
                return run
        if passed_over:
            self._explain_new_folder(*passed_over)
        return None

    def _explain_new_folder(self, earlier: RunRecord, changes: str) -> None:
        if earlier.scored and not earlier.complete:
            self.say(
                f"{earlier.folder} is unfinished, but is not continued. Changed: {changes}. "
                f"If that is harmless, add: --out {earlier.folder} --resume-anyway"
            )

    def _continued(self, run: RunRecord, results: Results) -> Start:
        old, new, scored = run.header, self.header, _scored(results)
        changes, anyway = compare_headers(old, new), self.settings.resume_anyway and bool(scored)
        if changes.definition or (changes.contents and not anyway):
            raise ChangedRun(run.folder, changes.all, may_continue=not changes.definition)
        departure = self.recheck(run, scored) if scored else None
        if departure and not anyway:
            raise ChangedRun(run.folder, [f"{departure}. {_SAMPLING}"], may_continue=True)
        amendments = []
        if changes.contents or departure:
            names = [change.name for change in changes.contents] + (["the actions"] if departure else [])
            amendments.append(
                Amendment(
                    change=f"after {len(scored)} episodes: "
                    + "; ".join(map(str, filter(None, [*changes.contents, departure]))),
                    mark=f"continued after a change in {' and '.join(names)}",
                )
            )
        elif changes.upgraded:
            amendments.append(
                Amendment(change=f"after {len(scored)} episodes: another release, which plays the same")
            )
        if not scored:  # Nothing shows that the actions before those errors were this policy's.
            results = {
                key: record.model_copy(update={"rollout_bytes": None}) for key, record in results.items()
            }
        return Start(self._merged(run, results, amendments), results)

    def _merged(self, run: RunRecord, results: Results, amendments: list[Amendment]) -> RunHeader:
        """What was complete stays in the plan, and the rest of an earlier request gives way to this one."""
        old, new = run.header, self.header
        finished = old.plan if _is_scored(old, results) else old.finished_plan
        plans = {"plan": finished.extended(new.plan) if finished else new.plan, "finished_plan": finished}
        header = old
        if not _is_scored(new, results):
            suite, policy = (
                now.model_copy(update={"caveats": tuple(dict.fromkeys(before.caveats + now.caveats))})
                for before, now in ((old.suite, new.suite), (old.policy, new.policy))
            )
            header = old.model_copy(
                update={
                    **new.model_dump(include={"format_version", "identity"}),
                    "suite": suite,
                    "policy": policy.model_copy(update={"training_split": old.policy.training_split}),
                    "amendments": (*old.amendments, *amendments),
                }
            )
        was_corrected = any(each.change.startswith("training split") for each in old.amendments)
        split = self.settings.split or (None if was_corrected else new.policy.training_split)
        return renamed(header.model_copy(update=plans), self.settings.label, split)


def _is_scored(header: RunHeader, results: Results) -> bool:
    keys = (key for task in header.plan.episodes for key in header.plan.keys_of(task))
    return all(key in results and results[key].status == "scored" for key in keys)


def _scored(results: Results) -> list[EpisodeRecord]:
    return [record for record in results.values() if record.status == "scored"]
