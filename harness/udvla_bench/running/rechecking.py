"""Playing the start of some stored episodes again, to see whether policy and suite still give them."""

from collections.abc import Sequence
from contextlib import closing, suppress
from functools import partial

from udvla_bench.core.errors import UsageError
from udvla_bench.core.process import ProcessError
from udvla_bench.records.rollouts import RolloutRecord
from udvla_bench.records.run import RunRecord
from udvla_bench.records.schema import EpisodeRecord
from udvla_bench.running.attempt import Attempt, outcome_departure
from udvla_bench.running.policy_host import PolicyError
from udvla_bench.running.pool import JobList, Slot
from udvla_bench.running.resources import Replicas
from udvla_bench.running.settings import RunSettings
from udvla_bench.running.simulators import Simulators

_SHARE = 0.008
"""Of the stored episodes, and of their calls of the policy."""
_FEWEST_EPISODES, _FEWEST_CALLS = 4, 8


def recheck(
    run: RunRecord,
    scored: Sequence[EpisodeRecord],
    simulators: Simulators,
    replicas: Replicas,
    workers: int,
    settings: RunSettings,
) -> str | None:
    """The first difference found, or None. An episode without stored actions is played to its end."""
    chosen = _choose(scored)
    most_calls = max(_FEWEST_CALLS, round(_SHARE * sum(record.chunks for record in scored) / len(chosen)))
    findings: list[str] = []

    def play(record: EpisodeRecord, stored: RolloutRecord | None, slot: Slot) -> str | None:
        if (replica := replicas.serving(slot.number)) is None:
            raise PolicyError("the policy is gone")
        attempt = Attempt(simulators, replicas, record.key, run.header.seed, earlier=stored)
        with closing(attempt.play(slot, replica, settings.simulator_timeout_s)) as chunks:
            for calls, _ in enumerate(chunks, start=1):
                if findings or attempt.departure or (stored and calls >= most_calls and not attempt.outcome):
                    return attempt.departure
        assert attempt.outcome
        return outcome_departure(attempt.outcome, record)

    def check(record: EpisodeRecord, slot: Slot) -> None:
        stored, finding = None, None
        with suppress(UsageError):
            stored = run.rollout(record)
        for _ in range(0 if findings else 1 + settings.retries):
            try:
                finding = play(record, stored, slot)
                break
            except (ProcessError, UsageError) as error:
                if not isinstance(error, PolicyError):
                    slot.release()
                finding = f"it now ends in an error ({error.args[0]})"
        if finding:
            findings.append(f"when {record.task} episode {record.episode} is played again, {finding}")

    simulators.run(JobList(partial(check, record) for record in chosen), workers)
    return findings[0] if findings else None


def _choose(scored: Sequence[EpisodeRecord]) -> list[EpisodeRecord]:
    """Spread over the tasks.

    Without stored actions only outcomes can be compared, and successes tell most.
    """
    count = max(_FEWEST_EPISODES, int(_SHARE * len(scored)))
    with_actions = sorted(
        (record for record in scored if record.rollout_bytes), key=lambda record: record.key
    )
    if len(with_actions) < min(count, len(scored)):
        return sorted(scored, key=lambda record: (-(record.score or 0), record.key))[:count]
    return with_actions[:: max(1, len(with_actions) // count)][:count]
