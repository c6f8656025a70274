"""Writes run folders with chosen scores."""

import json
from datetime import datetime, timezone

import numpy as np

from udvla_bench.analysis.run import load_run
from udvla_bench.core.suite import ActionSpace, Protocol, Task
from udvla_bench.records.schema import Hardware, Header, Plan, PolicyRecord, RunHeader, SuiteRecord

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
        success_rule="last_step" if benchmark == "simpler_widowx" else "first_success",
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
        seed=policy.pop("seed", 0),
        label=label or folder.name,
        created=datetime(2026, 1, 1, tzinfo=timezone.utc),
        suite=SuiteRecord(name=protocol.benchmark, protocol=protocol, tasks=tasks, caveats=caveats),
        policy=PolicyRecord(
            name=policy.pop("name", "test"), caveats=policy.pop("policy_caveats", ()), **policy
        ),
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
    protocol = make_protocol("calvin", {"calvin": steps}, 5, chains="upstream_1000", renderer=renderer)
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


def mean_length(success):
    return sum(success**position for position in range(1, 6))


def speed_run(folder, milliseconds, *, device="Test GPU", **rest):
    """What `speed` leaves: no episodes, and calls of 80 tokens a chunk timed at batch size 1."""
    header = chain_run(folder, [0], **rest).header
    (folder / "run.json").write_text(header.model_dump_json(include=set(Header.model_fields)))
    (folder / "episodes.jsonl").unlink()
    batch = {
        "batch_size": 1,
        "latencies_ms": list(milliseconds * np.linspace(0.98, 1.02, 11)),
        "median_ms": milliseconds,
        "p95_ms": 1.02 * milliseconds,
        "chunks_per_s": 1000 / milliseconds,
        "tokens_per_chunk": 80,
        "tokens_per_s": 80_000 / milliseconds,
        "forward_passes": 4,
        "peak_memory_gb": 1.5,
    }
    (folder / "speed.json").write_text(json.dumps({"device": device, "batches": [batch]}))
    return load_run(folder)


def rows_of(table):
    """By each row's name, its cells by their column's."""
    return {
        table.columns[table.name_column].texts(row.cells[table.name_column])[0]: {
            "marks": row.marks,
            **{column.name: cell for column, cell in zip(table.columns, row.cells, strict=True)},
        }
        for row in table.rows
    }
