"""Writes run folders with chosen scores."""

import json
from datetime import datetime, timezone

import numpy as np

from udvla_bench.records.run import load_run
from udvla_bench.records.schema import Hardware, Plan, PolicyRecord, RunHeader, SuiteRecord
from udvla_bench.suite import ActionSpace, Protocol, Task

AWKWARD = "a_b & 50% <b>|=1+1"
LAPTOP = Hardware(cpu="Test CPU", cores=2)
SUBTASKS = (
    "open_drawer",
    "lift_red_block",
    "push_blue_block_left",
    "turn_on_led",
    "stack_block",
    "move_slider",
)
LIBERO_LIMITS = {"libero_spatial": 220, "libero_object": 280, "libero_goal": 300, "libero_10": 520}
WIDOWX_LIMITS = {"spoon": 60, "carrot": 60, "stack": 60, "eggplant": 120}
ERROR, NOT_RUN = -1, -2


def make_protocol(benchmark, step_limits, chain_length=1, **settings):
    return Protocol(
        benchmark=benchmark,
        version=1,
        chain_length=chain_length,
        step_limits=step_limits,
        cameras={"main": (200, 200)},
        state=("x",),
        action=ActionSpace(convention="test", low=(-1,) * 7, high=(1,) * 7),
        control_hz=30,
        settings=settings,
    )


def write_run(
    folder, protocol, tasks, scores, *, label=None, record=None, caveats=(), hardware=LAPTOP, **policy
):
    """`scores` holds, by task name, (episodes,) or (episodes, repeats). `record` adds to each line."""
    scores = {name: np.reshape(values, (len(values), -1)) for name, values in scores.items()}
    header = RunHeader(
        identity="test",
        label=label or folder.name,
        created=datetime(2026, 1, 1, tzinfo=timezone.utc),
        suite=SuiteRecord(name=protocol.benchmark, protocol=protocol, tasks=tasks, caveats=caveats),
        policy=PolicyRecord(name="test", caveats=policy.pop("policy_caveats", ()), **policy),
        plan=Plan(
            episodes={name: tuple(range(len(values))) for name, values in scores.items()},
            repeats=next(iter(scores.values())).shape[1],
        ),
        hardware=hardware,
    )
    folder.mkdir(parents=True)
    (folder / "run.json").write_text(header.model_dump_json())
    with (folder / "episodes.jsonl").open("w") as file:
        for name, values in scores.items():
            for (episode, repeat), score in np.ndenumerate(values):
                line = {"task": name, "episode": episode, "repeat": repeat}
                if score == ERROR:
                    print(json.dumps(line | {"status": "error", "error": "the simulator died"}), file=file)
                elif score != NOT_RUN:
                    line |= {"status": "scored", "score": int(score), "steps": 40}
                    reached = range(min(score + 1, protocol.chain_length))
                    line["subtasks"] = [SUBTASKS[(episode + index) % len(SUBTASKS)] for index in reached]
                    print(json.dumps(line | (record(line) if record else {})), file=file)
    return load_run(folder)


def chain_run(folder, scores, *, whole=None, steps=360, renderer="egl", **rest):
    protocol = make_protocol("calvin", {"calvin": steps}, 5, chains="upstream", renderer=renderer)
    task = Task(name="chain", id=0, group="calvin", episodes=whole or len(scores))
    return write_run(folder, protocol, [task], {"chain": scores}, **rest)


def libero_run(folder, scores, **rest):
    """`scores` holds (tasks, episodes) by suite."""
    protocol = make_protocol("libero", {suite: LIBERO_LIMITS.get(suite, 400) for suite in scores})
    tasks = [
        Task(name=f"{suite}_task_{index}", id=index, group=suite, episodes=len(row))
        for suite, rows in scores.items()
        for index, row in enumerate(rows)
    ]
    return write_run(folder, protocol, tasks, {t.name: scores[t.group][t.id] for t in tasks}, **rest)


def widowx_run(folder, scores, *, backend="ms2", **rest):
    """`scores` is (4, episodes) or (4, episodes, repeats)."""
    protocol = make_protocol("simpler_widowx", WIDOWX_LIMITS, backend=backend)
    tasks = [Task(name=name, id=0, group=name, episodes=24) for name in WIDOWX_LIMITS]
    rest.setdefault("record", lambda line: {"metrics": {"grasp": max(line["score"], line["episode"] % 2)}})
    return write_run(folder, protocol, tasks, dict(zip(WIDOWX_LIMITS, scores, strict=True)), **rest)


def timed(chunk_seconds):
    """A `record` of ten chunks of 80 tokens, whose time varies a little between episodes."""

    def record(line):
        seconds = 10 * chunk_seconds * (1.02 if line["episode"] % 2 else 0.98)
        decode = {"tokens": 800, "decode_seconds": seconds / 2, "forward_passes": 40, "malformed": 0}
        return {"chunks": 10, "policy_seconds": seconds, "latency_seconds": 2 * seconds, "decode": decode}

    return record


def draw_chains(rng, success, size):
    """Chain scores where each subtask succeeds with probability `success`."""
    return np.minimum(rng.geometric(1 - np.asarray(success), size) - 1, 5)
