"""CALVIN's step loop under a chunk-10, two-camera policy on EGL against upstream's, and a worker's memory."""

import resource
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.reporting import print_figure, print_ratio
from udvla_bench import Actions, Observation, Suite, UsageError, evaluate, load_suite
from udvla_bench.core.rollout import Rollout, make_episode
from udvla_bench.records.schema import EpisodeRecord
from udvla_bench.toolkit import run_isolated
from udvla_envs.calvin.chains import load_chains
from udvla_envs.calvin.checkout import find_checkout
from udvla_envs.calvin.starts import evaluation_start

CHUNK = 10
TIMED_CHAINS = (0, 1)
MEMORY_CHAINS = 200

Frames = dict[tuple[int, int], Any]
"""Both cameras' images, by chain and step."""


def main() -> None:
    suite = load_suite("calvin")
    try:
        print(f"Renderer: {suite.prepare().renderer}")
    except UsageError as error:
        print(f"Skipped: {error}")
        return
    # First, as the figure is the peak of every child so far.
    print_figure(f"Worker's peak memory over {MEMORY_CHAINS} chains", measure_memory_gb(), "GB", under=1)
    compare_loops(suite)


def measure_memory_gb() -> float:
    """Memory grows with resets and not with steps, so each chain is cut to one chunk."""
    run_harness(lambda _: np.zeros((CHUNK, 7)), episodes=MEMORY_CHAINS, suite_options={"step_limit": CHUNK})
    return resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e9


def compare_loops(suite: Suite) -> None:
    actions = run_isolated(record_expert, suite)
    our_frames: Frames = {}

    def policy(seen: Observation) -> Actions:
        our_frames[seen.episode, seen.step] = list(seen.images.values())
        return actions[seen.episode][seen.step : seen.step + CHUNK]

    records = run_harness(policy, episode_ids=TIMED_CHAINS)
    their_seconds, their_frames = run_isolated(play_upstream, find_checkout(), actions, timeout_s=None)
    steps = sum(map(len, actions.values()))
    if sum(record.steps for record in records) != steps:
        sys.exit("The two loops did not take the same steps.")
    np.testing.assert_equal(our_frames, {key: their_frames[key] for key in our_frames})
    print_ratio(
        f"Chunks of {CHUNK}, {steps} steps with resets, {len(our_frames)} pairs of frames equal",
        ours=steps / sum(record.seconds for record in records),
        peer=steps / their_seconds,
        unit="steps/s",
        peer_name="calvin_env's step loop",
        target=8,
    )


def run_harness(policy: Any, **settings: Any) -> Sequence[EpisodeRecord]:
    with tempfile.TemporaryDirectory() as out:
        return evaluate("calvin", policy, workers=1, out=out, progress=False, **settings).records


def record_expert(suite: Suite) -> dict[int, Actions]:
    simulator, recorded = suite.make_simulator([]), {}
    for chain in TIMED_CHAINS:
        rollout, actions = Rollout(simulator, suite.protocol, make_episode(suite.tasks[0], chain)), []
        while not rollout.finished:
            actions.append(simulator.expert_action())
            rollout.step(actions[-1].copy(), False)
        recorded[chain] = np.array(actions)
    return recorded


def play_upstream(root: Path, actions: dict[int, Actions]) -> tuple[float, Frames]:
    """The calls that CALVIN's evaluation makes. Each chain has a new env, built off the clock."""
    from udvla_envs.calvin.upstream import close_env, make_env, make_oracle

    oracle, seconds, frames = make_oracle(root), 0.0, {}
    for number, recorded in actions.items():
        env = make_env(root, "D", ["static", "gripper"], egl=True)
        chain, remaining = load_chains("upstream_1000")[number], enumerate(recorded)
        start = evaluation_start(chain.condition)
        began = time.perf_counter()
        env.reset(start.robot_obs, start.scene_obs)
        for task in chain.tasks:
            observation, start_info = env.get_obs(), env.get_info()
            for step, action in remaining:
                frames[number, step] = list(observation["rgb_obs"].values())
                observation, _, _, info = env.step(action.copy())
                if oracle.get_task_info_for_set(start_info, info, {task}):
                    break
        seconds += time.perf_counter() - began
        close_env(env)
    return seconds, frames


if __name__ == "__main__":
    main()
