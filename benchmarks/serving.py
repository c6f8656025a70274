"""What a policy server costs for each chunk, with two 256x256 frames and a model that takes no time."""

import asyncio
import importlib.util
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import Any

import numpy as np

from benchmarks.reporting import print_figure, print_ratio
from udvla_bench import Observation, load_policy, load_suite

SUITE = "libero_goal"
CHUNK = np.zeros((10, 7), dtype=np.float32)
ROUNDS = 5
ROUND_SECONDS = 0.4

Exchange = Callable[[], object]


def idle(observation: Observation) -> np.ndarray:
    return CHUNK


def serve_with_vla_eval() -> None:
    from vla_eval.model_servers.predict import PredictModelServer
    from vla_eval.model_servers.serve import serve_async

    class Idle(PredictModelServer):
        def predict(self, obs: Any, ctx: Any) -> Any:
            return {"actions": CHUNK}

    class PrintUrl:
        def started(self, port: int) -> None:
            print(f"ws://127.0.0.1:{port}", flush=True)

    asyncio.run(serve_async(Idle(chunk_size=len(CHUNK)), "127.0.0.1", 0, task_status=PrintUrl()))


def make_observation() -> Observation:
    """Shaded frames with a little grain, so that PNG has work like that of rendered ones."""
    rng = np.random.default_rng(0)
    ramp = np.add.outer(np.arange(256), np.arange(256))[..., None] * [0.2, 0.3, 0.4]
    images = {name: (ramp + rng.integers(4, size=ramp.shape)).astype(np.uint8) for name in ("main", "wrist")}
    return Observation(images, "open the drawer", np.zeros(8), task=load_suite(SUITE).tasks[0].name)


@contextmanager
def server(code: str, *arguments: str) -> Iterator[str]:
    command = [sys.executable, "-c", code, *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout
            yield process.stdout.readline().strip()
        finally:
            process.kill()


@contextmanager
def our_client(policy_name: str, url: str, **options: object) -> Iterator[Exchange]:
    observation = make_observation()
    with closing(
        load_policy(policy_name, load_suite(SUITE).protocol, options={"url": url, **options})
    ) as policy:

        def exchange() -> None:
            (result,) = policy.act([observation])
            if isinstance(result, Exception):
                raise result

        yield exchange


@contextmanager
def vla_eval_client(url: str, image_format: Any) -> Iterator[Exchange]:
    from vla_eval.connection import Connection
    from vla_eval.protocol.numpy_codec import set_image_format

    seen = make_observation()
    payload = {"images": dict(seen.images), "task_description": seen.instruction, "states": seen.state}
    connection = Connection(url)
    with closing(asyncio.new_event_loop()) as loop:

        def exchange() -> None:
            set_image_format(image_format)
            loop.run_until_complete(connection.act(payload))

        loop.run_until_complete(connection.connect())
        loop.run_until_complete(connection.start_episode({"task": {}}))
        yield exchange
        loop.run_until_complete(connection.close())


def median_ms(exchanges: dict[str, Exchange]) -> dict[str, float]:
    """The contestants take turns, so that a change in the machine's load falls on all."""
    times: dict[str, list[float]] = {name: [] for name in exchanges}
    for _ in range(ROUNDS):
        for name, exchange in exchanges.items():
            end = time.perf_counter() + ROUND_SECONDS
            while (started := time.perf_counter()) < end:
                exchange()
                times[name].append(time.perf_counter() - started)
    return {name: 1000 * statistics.median(values) for name, values in times.items()}


def compare(ours: Exchange) -> dict[str, float]:
    peer_command = "from benchmarks.serving import serve_with_vla_eval; serve_with_vla_eval()"
    with (
        server(peer_command) as url,
        vla_eval_client(url, "png") as png,
        vla_eval_client(url, "raw") as raw,
        our_client("vla-eval", url, send_wrist_image=True, send_state=True) as mixed,
    ):
        return median_ms({"ours": ours, "png": png, "raw": raw, "mixed": mixed})


def main() -> None:
    has_peer = importlib.util.find_spec("vla_eval") is not None
    program = "from udvla_bench.cli.app import main; main()"
    with (
        server(program, "serve", "--suite", SUITE, "--policy", f"{__file__}:idle") as url,
        our_client("openpi", url) as ours,
    ):
        ms = compare(ours) if has_peer else median_ms({"ours": ours})
    print_figure("Overhead of a chunk through serve", ms["ours"], "ms", under=3)
    if not has_peer:
        print("vla-eval is not installed, so there is no comparison. Run .ci/install-peers.")
        return
    rate = {name: 1000 / value for name, value in ms.items()}
    for title, name, peer, peer_name, trips in [
        # vla-eval keeps the chunk on the server, and sends frames for each of its steps.
        ("Chunks of 10 through serve", "ours", "png", "vla-eval", len(CHUNK)),
        ("Chunks of 10 through serve", "ours", "raw", "vla-eval patched to raw frames", len(CHUNK)),
        ("Round trips through serve", "ours", "png", "vla-eval", 1),
        ("Round trips to vla-eval's server", "mixed", "png", "its own client", 1),
    ]:
        print_ratio(title, ours=rate[name], peer=rate[peer] / trips, unit="/s", peer_name=peer_name, target=2)


if __name__ == "__main__":
    main()
