"""What clients and the server share: the event loop's thread, the API key and the socket settings."""

import asyncio
import logging
import os
import threading
from collections.abc import Coroutine
from typing import Any, TypeVar

from udvla_bench.core.errors import UsageError
from udvla_bench.running.serving.codec import MAX_FRAME_BYTES

API_KEY_VARIABLE = "UDVLA_API_KEY"

T = TypeVar("T")


def read_api_key() -> str | None:
    key = os.environ.get(API_KEY_VARIABLE, "").strip()
    if not (key.isascii() and key.isprintable()):
        raise UsageError(f"{API_KEY_VARIABLE} must be one line of printable ASCII.")
    return key or None


def authorization(key: str) -> str:
    return f"Api-Key {key}"


def socket_settings() -> dict[str, Any]:
    # At debug level websockets logs the headers, and so the key. Its errors reach us as exceptions.
    logger = logging.getLogger(f"{__name__}.websockets")
    logger.setLevel(logging.CRITICAL)
    return {
        "logger": logger,
        "compression": None,
        "max_size": MAX_FRAME_BYTES,
        "max_queue": 2,
        "ping_interval": None,  # servers leave pings unanswered while they infer
        "close_timeout": 1,
    }


class LoopThread:
    """An event loop that runs while its owner works, so that pings and health checks are answered."""

    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="udvla-sockets", daemon=True)
        self._thread.start()

    def run(self, coroutine: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    def stop(self) -> None:
        self.run(_cancel_other_tasks())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()


async def _cancel_other_tasks() -> None:
    tasks = asyncio.all_tasks() - {asyncio.current_task()}
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)
