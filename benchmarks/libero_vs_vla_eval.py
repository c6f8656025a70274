"""LIBERO steps per CPU second, against `vla-eval run` on the same episodes: [SUITE...].

Both sides run one worker on the same renderer, with a policy that costs nothing, sees both cameras and
returns chunks of ten or of one. CPU time is that of every process involved, from the policy's first call to
its last. That span holds a reset and leaves out the start-up, which a real run spreads over 500 episodes and
which is printed apart. Only our side saves its results. The frames that the two policies saw must be equal.
"""

import hashlib
import importlib.util
import json
import os
import subprocess
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import psutil

from benchmarks.reporting import print_figure, print_ratio
from udvla_bench import UsageError, evaluate, load_suite
from udvla_bench.toolkit import Image
from udvla_envs.libero.assets import find_assets
from udvla_envs.libero.upstream import environment, package_folder

EPISODES = 2
STEPS = 80
TARGETS = {10: 8, 1: 2}
"""By the length of a chunk."""
THREAD_LIMITS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "LP_NUM_THREADS")


class TimedPolicy:
    """Sweeps the arm down onto the table and about, and notes the CPU time and the frames of each call."""

    def __init__(self, chunk: int) -> None:
        self.chunk = chunk
        self.created = cpu_seconds()
        self.times: list[float] = []
        self.frames = hashlib.sha256()

    def act(self, images: Iterable[Image]) -> np.ndarray:
        phase = len(self.times) * self.chunk % STEPS // 10
        self.times.append(cpu_seconds())
        for image in images:
            self.frames.update(image.tobytes())
        action = [0.3 * np.cos(phase), 0.5 * np.sin(phase), -0.3, 0, 0, 0.1, 1 if phase > 3 else -1]
        return np.tile(np.float32(action), (self.chunk, 1))

    @property
    def rate(self) -> float:
        assert len(self.times) == EPISODES * STEPS // self.chunk, "an episode ended early"
        return (EPISODES * STEPS - self.chunk) / (self.times[-1] - self.times[0])

    @property
    def start_up_s(self) -> float:
        return self.times[0] - self.created


def cpu_seconds() -> float:
    """Of this process and all its descendants, live or ended."""
    me = psutil.Process()
    return sum(sum(process.cpu_times()[:4]) for process in [me, *me.children(recursive=True)])


def run_ours(suite: str, chunk: int, folder: Path) -> TimedPolicy:
    policy = TimedPolicy(chunk)
    evaluate(
        suite,
        lambda observation: policy.act(observation.images.values()),
        tasks=[0],
        episodes=EPISODES,
        suite_options={"step_limits": STEPS},
        workers=1,
        out=folder / "run",
        progress=False,
    )
    return policy


def run_vla_eval(suite: str, chunk: int, backend: str, folder: Path) -> TimedPolicy:
    variables = libero_home(folder)
    policy = TimedPolicy(chunk)
    with vla_eval_server(policy) as port:
        benchmark = {
            "benchmark": "vla_eval.benchmarks.libero.benchmark:LIBEROBenchmark",
            "episodes_per_task": EPISODES,
            "max_tasks": 1,
            "max_steps": STEPS,
            "params": {"suite": suite, "env_seed": 0, "send_wrist_image": True, "send_state": True},
        }
        config = {
            "server": {"url": f"ws://127.0.0.1:{port}"},
            "render": "cpu" if backend == "osmesa" else "gpu",
            "benchmarks": [benchmark],
        }
        (folder / "eval.yaml").write_text(json.dumps(config))
        command = [
            Path(sys.executable).with_name("vla-eval"),
            "run",
            "-c",
            "eval.yaml",
            "--no-docker",
            "--no-save",
        ]
        done = subprocess.run(command, cwd=folder, env=os.environ | variables, capture_output=True, text=True)
    if done.returncode or not policy.times:
        raise RuntimeError(f"vla-eval failed:\n{done.stderr[-2000:]}")
    return policy


@contextmanager
def vla_eval_server(policy: TimedPolicy) -> Iterator[int]:
    """Serve the policy from a thread of this process, and yield its port."""
    from anyio.from_thread import start_blocking_portal
    from vla_eval.model_servers.predict import PredictModelServer
    from vla_eval.model_servers.serve import serve_async

    class Server(PredictModelServer):
        def predict(self, obs: dict[str, Any], ctx: object) -> dict[str, Any]:
            return {"actions": policy.act(obs["images"].values())}

    with start_blocking_portal() as portal:
        serving, port = portal.start_task(serve_async, Server(chunk_size=policy.chunk), "127.0.0.1", 0)
        try:
            yield port
        finally:
            serving.cancel()


def libero_home(folder: Path) -> dict[str, str]:
    """Lay out a home folder in which plain LIBERO finds its files, and return the variables that name it."""
    package = package_folder("libero") / "libero"
    paths = {"bddl_files": str(package / "bddl_files"), "init_states": str(package / "init_files")}
    (folder / "config.yaml").write_text(json.dumps(paths))
    (folder / ".cache" / "libero").mkdir(parents=True)
    (folder / ".cache" / "libero" / "assets").symlink_to(find_assets(None))
    # The shader cache stays the one that our side uses.
    cache = os.environ.get("XDG_CACHE_HOME", str(Path.home() / ".cache"))
    return {
        "HOME": str(folder),
        "LIBERO_CONFIG_PATH": str(folder),
        "XDG_CACHE_HOME": cache,
        "HF_HUB_OFFLINE": "1",
    }


def compare(suite: str, chunk: int, renderer: str) -> None:
    with TemporaryDirectory() as folder, environment(**dict.fromkeys(THREAD_LIMITS, "1")):
        ours = run_ours(suite, chunk, Path(folder))
        peer = run_vla_eval(suite, chunk, renderer.partition(":")[0], Path(folder))
    if ours.frames.digest() != peer.frames.digest():
        raise RuntimeError("The two sides saw different frames.")
    title = f"{suite}, chunk {chunk}, two cameras, equal frames ({renderer})"
    print_ratio(
        title,
        ours=ours.rate,
        peer=peer.rate,
        unit="steps per CPU s",
        peer_name="vla-eval",
        target=TARGETS[chunk],
    )
    print_figure(f"{suite}, our start-up", ours.start_up_s, "CPU s")
    print_figure(f"{suite}, vla-eval's start-up", peer.start_up_s, "CPU s")


def main(*suites: str) -> None:
    if importlib.util.find_spec("vla_eval") is None:
        print("LIBERO against vla-eval: skipped. Run: pip install vla-eval==0.8.0")
        return
    try:
        renderer = load_suite("libero").prepare().renderer
    except UsageError as error:
        print(f"LIBERO against vla-eval: skipped. {error}")
        return
    for suite in suites or ["libero_object", "libero_spatial"]:
        for chunk in TARGETS:
            compare(suite, chunk, renderer)


if __name__ == "__main__":
    main(*sys.argv[1:])
