"""Servers on loopback ports of their own, and observations to send them."""

import asyncio
import os
import subprocess
import sys
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
import pytest
from websockets.asyncio.server import serve

from udvla_bench import Observation, load_policy, load_suite
from udvla_bench.running.serving.transport import LoopThread

PROGRAM = str(Path(sys.executable).with_name("udvla-bench"))


def peer(module):
    return pytest.importorskip(module, reason=f"{module} is not installed: run .ci/install-peers")


def protocol_of(suite):
    return load_suite(suite, {"actions": "absolute"} if suite == "calvin" else {}).protocol


def connected(policy, url, suite="libero_goal", **options):
    return closing(load_policy(policy, protocol_of(suite), options={"url": url, **options}))


def observe(suite="libero_goal", **fields):
    protocol, rng = protocol_of(suite), np.random.default_rng(0)
    images = {
        name: rng.integers(256, size=(*size, 3), dtype=np.uint8) for name, size in protocol.cameras.items()
    }
    defaults = {
        "images": images,
        "instruction": "open the drawer",
        "state": rng.uniform(-1, 1, len(protocol.state)),
        "task": load_suite(suite).tasks[0].name,
    }
    return Observation(**{**defaults, **fields})


@contextmanager
def scripted(handler, **settings):
    """A server that runs the coroutine `handler` on each connection."""

    async def start():
        return await serve(
            handler, "127.0.0.1", 0, max_size=None, compression=None, close_timeout=0, **settings
        )

    async def stop():
        server.close()

    loop = LoopThread()
    server = loop.run(start())
    try:
        yield f"ws://127.0.0.1:{server.sockets[0].getsockname()[1]}"
    finally:
        loop.run(stop())
        loop.stop()


@contextmanager
def vla_eval_server(model):
    """The real vla-eval server around `model`."""
    from vla_eval.model_servers.serve import serve_async

    class Status(asyncio.Future):
        started = asyncio.Future.set_result

    async def start():
        status = Status()
        tasks.append(asyncio.create_task(serve_async(model, "127.0.0.1", 0, task_status=status)))
        return await status

    loop, tasks = LoopThread(), []
    try:
        yield f"ws://127.0.0.1:{loop.run(start())}"
    finally:
        loop.stop()


@contextmanager
def our_server(*words, key=""):
    """`udvla-bench serve`. Yields its URL and its process."""
    environment = {**os.environ, "UDVLA_API_KEY": key}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([PROGRAM, "serve", *words], env=environment, **pipes) as process:
        try:
            url = process.stdout.readline().strip()
            assert url, process.stderr.read()
            yield url, process
        finally:
            process.kill()
