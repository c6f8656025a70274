import os
import subprocess
import sys
from pathlib import Path

from tests.harness.support import cli
from udvla_bench import load_run

EXAMPLE = Path(__file__).parents[2] / "examples" / "reach_plugin"


def test_a_strangers_package_adds_a_suite_and_a_policy(tmp_path):
    offline = ["--no-deps", "--no-index", "--no-build-isolation"]
    subprocess.run(
        [sys.executable, "-m", "pip", "install", *offline, "--target", tmp_path, EXAMPLE], check=True
    )
    env = {**os.environ, "PYTHONPATH": str(tmp_path)}

    done = cli("run", "--suite", "reach", "--policy", "follow-the-dot", "--out", tmp_path / "run", env=env)
    assert done.returncode == 0, done.stderr
    assert "follow-the-dot" in done.stdout
    assert load_run(tmp_path / "run").episodes.score.tolist() == [1] * 100

    checks = (
        "from udvla_bench.testing import *; check_suite('reach'); check_policy('follow-the-dot', 'reach')"
    )
    subprocess.run([sys.executable, "-c", checks], env=env, check=True)
