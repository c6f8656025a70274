import random

import numpy as np
import pytest

from tests.calvin.checkouts import PINNED_ROOT, ROOT, needs_checkout, needs_pinned_checkout
from tests.calvin.traces import Replayer, TracedCalvin
from tests.golden import GOLDEN_DIR
from udvla_bench import evaluate
from udvla_envs.calvin.checkout import identify_commit

pytestmark = [pytest.mark.golden, needs_checkout]


def replay(paths, out, workers=1, **options):
    traces = [dict(np.load(path)) for path in paths]
    replayer = Replayer(traces)
    suite = TracedCalvin(traces, **options)
    run = evaluate(suite, lambda seen: replayer.play(seen), workers=workers, out=out, progress=False)
    return run, traces, replayer.seen


@pytest.mark.parametrize(("workers", "renderer"), [(1, "egl"), (2, "tiny")])
def test_every_trace_replays_exactly_in_any_order(workers, renderer, tmp_path):
    if identify_commit(ROOT) == "1431a46":
        pytest.skip("the traces need a checkout of calvin_env at 797142c")
    paths = sorted(GOLDEN_DIR.glob("calvin/traces/*.npz"))
    random.Random(workers).shuffle(paths)
    run, traces, seen = replay(paths, tmp_path, workers, renderer=renderer)
    exact_frames = renderer == "tiny" or "llvmpipe (LLVM 15." in run.header.suite.renderer
    frame_gaps = []
    for path, trace, record in zip(paths, traces, run.records, strict=True):
        assert record.score == trace["chain_length"], path.stem
        assert list(np.cumsum(record.subtask_steps)[: record.score]) == list(trace["success_steps"]), (
            path.stem
        )
        assert record.steps == trace["steps_executed"], path.stem
        assert record.metrics["equal_states"] == record.steps + 1, path.stem
        for index, step in enumerate(trace.get("frame_steps", ())):
            if step < record.steps:
                view = seen[record.episode, step]
                np.testing.assert_array_equal(view.state, trace["robot_obs"][step])
                for camera, name in (("main", "static"), ("wrist", "gripper")):
                    expected = trace[f"rgb_{name}_{renderer}"][index].astype(int)
                    frame_gaps.append(np.abs(view.images[camera] - expected).mean())
    # The EGL frames were drawn by that Mesa. Other drivers differ, though far less than TinyRenderer does.
    assert max(frame_gaps) <= (0 if exact_frames else 6)


@needs_pinned_checkout
def test_the_pinned_commit_differs_in_the_lit_led_alone(tmp_path, monkeypatch):
    monkeypatch.setenv("CALVIN_ENV_ROOT", PINNED_ROOT)
    paths = [GOLDEN_DIR / f"calvin/traces/{name}.npz" for name in ("led_once_0033", "expert_0009")]
    run, _, _ = replay(paths, tmp_path, renderer="tiny")
    led, other = run.records
    assert run.header.suite.versions["calvin_env"] == "1431a46"
    assert (led.score, other.score) == (0, 5)
    assert other.metrics["equal_states"] == other.steps + 1
