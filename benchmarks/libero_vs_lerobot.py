"""LIBERO episodes per CPU second, against `lerobot-eval` with the same small ACT and chunks of ten.

Both whole commands are timed, for one episode and for four. The difference leaves out the start-up, which a
real run spreads over 500 episodes. `lerobot-eval` also films its first ten episodes, which it cannot be told
not to; it draws those frames in any case.
"""

import importlib.util
import os
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

from benchmarks.lerobot_peer import lerobot_eval, save_checkpoint
from benchmarks.libero_vs_vla_eval import THREAD_LIMITS, cpu_seconds
from benchmarks.reporting import print_ratio
from benchmarks.timing import udvla_bench

STEPS, SIZE, FEW, MORE = 280, 256, 1, 4


def cpu_seconds_of(job: Callable[[int], object], episodes: int) -> float:
    before = cpu_seconds()
    job(episodes)
    return cpu_seconds() - before


def main() -> None:
    if importlib.util.find_spec("lerobot") is None:
        print("LIBERO against lerobot-eval: skipped. Run it in the environment of .ci/lerobot.")
        return
    os.environ.update(dict.fromkeys(THREAD_LIMITS, "1"))
    with TemporaryDirectory() as folder:
        checkpoint = save_checkpoint(Path(folder, "act"), "act", ("image", "image2"), SIZE, 8)

        def ours(episodes: int) -> None:
            line = f"run --suite libero_object --tasks 0 --episodes {episodes} --workers 1 --policy lerobot"
            udvla_bench(*line.split(), "--checkpoint", str(checkpoint), cwd=Path(mkdtemp(dir=folder)))

        def peer(episodes: int) -> None:
            lerobot_eval(checkpoint, Path(mkdtemp(dir=folder)), size=SIZE, episodes=episodes, steps=STEPS)

        (our_few, our_more), (peer_few, peer_more) = (
            [cpu_seconds_of(side, episodes) for episodes in (FEW, MORE)] for side in (ours, peer)
        )
    names = {"unit": "episodes per CPU s", "peer_name": "lerobot-eval"}
    rates = [(MORE - FEW) / seconds for seconds in (our_more - our_few, peer_more - peer_few)]
    print_ratio("libero_object, ACT, without start-up", ours=rates[0], peer=rates[1], target=5, **names)
    print_ratio(f"the whole command, {MORE} episodes", ours=MORE / our_more, peer=MORE / peer_more, **names)


if __name__ == "__main__":
    main()
