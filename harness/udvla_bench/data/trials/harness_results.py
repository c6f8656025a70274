"""Reading the JSON that lerobot-eval and vla-eval write, as trials."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, Field, NonNegativeInt

from udvla_bench.core.errors import UsageError
from udvla_bench.core.files import read_model
from udvla_bench.data.trials.reading import Trial, TrialFile

_REMEDY = "Name lerobot-eval's eval_info.json, or a result file of vla-eval, as it was written."


class _LerobotMetrics(BaseModel):
    successes: list[bool]


class _LerobotTask(BaseModel):
    task_group: str
    task_id: NonNegativeInt
    metrics: _LerobotMetrics


class _VlaEvalMetrics(BaseModel):
    success: bool | None = None
    completed_subtasks: NonNegativeInt | None = None


class _VlaEvalEpisode(BaseModel):
    episode_id: NonNegativeInt
    metrics: _VlaEvalMetrics = _VlaEvalMetrics()
    steps: NonNegativeInt | None = None
    failure_reason: str | None = None
    suite: str = ""


class _VlaEvalTask(BaseModel):
    task: Annotated[str, Field(min_length=1)]
    episodes: list[_VlaEvalEpisode]


class _Results(BaseModel):
    per_task: list[_LerobotTask] = []
    tasks: list[_VlaEvalTask] = []


def read_results(path: Path, chain_length: int) -> TrialFile:
    """A trial's `line` is its number in the file."""
    results = read_model(_Results, path, _REMEDY)
    rows = [*_lerobot_rows(results), *_vla_eval_rows(results, chain_length)]
    if not rows:
        raise UsageError(f"{path} lists no episodes. {_REMEDY}")
    if (highest := max(row["score"] or 0 for row in rows)) > chain_length:
        raise UsageError(
            f"{path} has chains with {highest} subtasks done. Give their --suite or --chain-length."
        )
    blank: dict[str, Any] = {
        "policy": "",
        "task_id": "",
        "repeat": None,
        "grasp": None,
        "error": None,
        "steps": None,
    }
    return TrialFile(
        path, [Trial(line=number, **blank | row) for number, row in enumerate(rows, start=1)], []
    )


def _lerobot_rows(results: _Results) -> Iterator[dict[str, Any]]:
    for task in results.per_task:
        for episode, success in enumerate(task.metrics.successes):
            yield {
                "group": task.task_group,
                "task": str(task.task_id),
                "episode": episode,
                "score": int(success),
            }


def _vla_eval_rows(results: _Results, chain_length: int) -> Iterator[dict[str, Any]]:
    """vla-eval counts a crash as a failure. Here it is an error."""
    for task in results.tasks:
        for episode in task.episodes:
            done, success = episode.metrics.completed_subtasks, episode.metrics.success
            score = done if done is not None or chain_length > 1 else success
            error = episode.failure_reason or ("it has no score" if score is None else None)
            yield {
                "group": episode.suite,
                "task": task.task,
                "episode": episode.episode_id,
                "score": None if error else int(score or 0),
                "error": error and error[:80],
                "steps": episode.steps,
            }
