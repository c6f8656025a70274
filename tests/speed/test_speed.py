"""Timing any policy without a simulator."""

import json
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from udvla_bench import Chunk, Collection, Needs, Policy, Simulators, UsageError, collect, evaluate, load_run
from udvla_bench.core.plugins import PolicyRequest
from udvla_bench.records.timing import Timing
from udvla_bench.running.timing import measuring


def measure_speed(suite, policy, **settings):
    with Simulators(suite) as simulators:
        return measuring.measure_speed(simulators, PolicyRequest(policy), measuring.SpeedSettings(**settings))


def read_speed(folder):
    return Timing(folder, None).speed


class Counting(Policy):
    """Slow on its first call, like a model that compiles."""

    max_batch = 4
    calls = 0

    def act(self, observations):
        self.calls += 1
        time.sleep(0.5 if self.calls == 1 else 0.002)
        stats = {"tokens": 100, "forward_passes": 3, "decode_seconds": 0.5, "flops": 1e6, "bytes_read": 1e9}
        return [Chunk(np.zeros((2, 7)), stats) for _ in observations]


def still(observation):
    return np.zeros((1, 7))


def test_the_figures_follow_from_warm_calls_and_the_policys_counts(tmp_path):
    run = measure_speed("calvin", Counting, batch_sizes=(16, 1, 2), calls=6, out=tmp_path)
    record = read_speed(run.folder)
    assert [batch.batch_size for batch in record.batches] == [1, 2, 4]
    assert "Batches stop at 4" in record.notes[-1]
    for batch in record.batches:
        assert len(batch.latencies_ms) == 6
        assert 2 <= batch.median_ms <= batch.p95_ms <= max(batch.latencies_ms) < 500
        assert batch.chunks_per_s == pytest.approx(
            1000 * batch.batch_size / np.mean(batch.latencies_ms), rel=1e-3
        )
        assert (batch.tokens_per_chunk, batch.tokens_per_s, batch.forward_passes) == (100, 200, 3)
        assert batch.limited_by == "memory"
        assert batch.share_of_limit == pytest.approx(1 / record.limits.memory_gb_per_s / 0.5)
    assert load_run(tmp_path) == run
    assert run.header.hardware.cpu == record.device


def test_a_policy_that_counts_nothing_still_gets_latencies(tmp_path):
    record = read_speed(measure_speed("libero_goal", still, out=tmp_path).folder)
    (batch,) = record.batches
    assert (batch.tokens_per_s, batch.share_of_limit, record.limits) == (None, None, None)
    assert len(batch.latencies_ms) >= 5
    assert batch.peak_memory_gb > 0


def test_timings_are_reused_on_request_and_never_replace_another_run(tmp_path):
    def latencies(policy=still, **settings):
        return read_speed(
            measure_speed("tabletop", policy, out=tmp_path / "speed", **settings).folder
        ).single.latencies_ms

    first = latencies(calls=3)
    assert latencies(calls=4, reuse=True) == first
    assert len(latencies(calls=4)) == 4
    assert len(latencies("random", calls=2, reuse=True)) == 2
    kept = sorted(
        len(load_run(folder).speed.single.latencies_ms) for folder in tmp_path.glob("speed/superseded/*")
    )
    assert kept == [3, 4]
    evaluate("tabletop", "random", episodes=1, out=tmp_path / "episodes", progress=False)
    with pytest.raises(UsageError, match="holds a run of episodes"):
        measure_speed("tabletop", "random", out=tmp_path / "episodes")


def test_frames_can_come_from_demonstrations(tmp_path):
    data = collect(Collection(suite="tabletop", episodes=1, cameras=("wrist",)), tmp_path / "data", workers=1)
    recorded = {frame.tobytes() for trajectory in data.read() for frame in trajectory.images["wrist"]}

    class Wrist(Counting):
        needs = Needs(cameras=("wrist",))

        def act(self, observations):
            assert all(observation.images["wrist"].tobytes() in recorded for observation in observations)
            return [Chunk(np.zeros((1, 7)))] * len(observations)

    run = measure_speed(
        "tabletop", Wrist, batch_sizes=(1,), calls=9, data=tmp_path / "data", out=tmp_path / "a"
    )
    assert read_speed(run.folder).notes == ()
    with pytest.raises(UsageError, match="needs the camera main"):
        measure_speed("tabletop", still, data=tmp_path / "data", out=tmp_path / "b")
    with pytest.raises(UsageError, match="holds tabletop data"):
        measure_speed("calvin", still, data=tmp_path / "data", out=tmp_path / "c")


def test_a_failing_policy_leaves_no_figure(tmp_path):
    with pytest.raises(UsageError, match=r"failed.*NaN"):
        measure_speed("calvin", lambda observation: np.full((1, 7), np.nan), out=tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"format_version": 2}', "Upgrade"),
        ('{"device": "x", "batches": []}', "batches"),
        ('{"dev', "not valid JSON"),
    ],
)
def test_a_newer_or_damaged_record_is_refused(tmp_path, content, message):
    (tmp_path / "speed.json").write_text(content)
    with pytest.raises(UsageError, match=message):
        read_speed(tmp_path)


def command(*arguments, cwd):
    """The program, in a Python where no simulator can be imported."""
    simulators = ["mujoco", "pybullet", "calvin_env", "libero", "robosuite", "mani_skill", "sapien"]
    code = f"import sys; sys.modules |= dict.fromkeys({simulators})"
    code += "; from udvla_bench.cli.app import main; main()"
    return subprocess.run(
        [sys.executable, "-c", code, "speed", *arguments], capture_output=True, text=True, cwd=cwd
    )


def test_the_command_times_random_weights_with_no_simulator_installed(tmp_path):
    options = [
        "--checkpoint",
        "random:tiny",
        "-P",
        "visual_target=none",
        "--batch-sizes",
        "1",
        "--calls",
        "1",
    ]
    result = command("--suite", "simpler_widowx", "--policy", "udvla-jacobi", *options, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert "Jacobi's speed depends on trained weights" in result.stdout
    (path,) = Path(tmp_path, "runs/speed").glob("*/speed.json")
    assert json.loads(path.read_text())["batches"][0]["tokens_per_chunk"] == 72


@pytest.mark.parametrize("sizes", ["one", "0", ""])
def test_bad_batch_sizes_exit_with_2(tmp_path, sizes):
    result = command("--policy", "random", "--batch-sizes", sizes, cwd=tmp_path)
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
