"""The real tabletop with a spy and faults around it, and policies, loaded as a user's file would be."""

import ctypes
import itertools
import json
import os
import random
import time
from pathlib import Path

import numpy as np
from pydantic import Field

from udvla_bench import Chunk, Needs, Options, Policy, PolicyInfo, Simulator, Task
from udvla_envs.tabletop.suite import Tabletop

HERE = str(Path(__file__).resolve())


def claim(fault):
    """Whether the test has asked for this fault. Exactly one process gets each request."""
    try:
        Path(os.environ["FAULTS_DIR"], fault).unlink()
    except (KeyError, FileNotFoundError):
        return False
    return True


def hang_holding_the_interpreter():
    ctypes.PyDLL(None).sleep(600)


class SpiedOptions(Options):
    log: Path | None = Field(None, exclude=True)
    crash_on: int | None = Field(None, exclude=True)
    fail_once_at_step: int | None = Field(None, exclude=True)
    leak_gb: float = Field(0, exclude=True)
    tasks: int = 1
    last_step: bool = False


class Spied(Tabletop):
    options_type = SpiedOptions
    worker_memory_gb = 0.1

    @property
    def protocol(self):
        protocol = super().protocol
        last_step = {"success_rule": "last_step", "chain_length": 1} if self.options.last_step else {}
        return protocol.model_copy(update=last_step)

    @property
    def tasks(self):
        if self.options.tasks == 1:
            return super().tasks
        return [Task(name=f"t{n}", id=n, group="tabletop", episodes=50) for n in range(self.options.tasks)]

    def make_simulator(self, cameras, gpu=None):
        print("chatter from the simulator")
        return Spy(super().make_simulator(cameras, gpu), self.options, cameras, gpu)


class Spy(Simulator):
    def __init__(self, inner, options, cameras, gpu):
        self.inner, self.options, self.leaked = inner, options, []
        self.note("built", [list(cameras), gpu])

    def note(self, event, value=None):
        if self.options.log:
            with self.options.log.open("a") as log:
                log.write(json.dumps([event, value, os.getpid()]) + "\n")

    def reset(self, episode):
        self.note("reset", [episode.task.name, episode.id])
        if episode.id == self.options.crash_on:
            ctypes.string_at(0)
        self.leaked.append(b"x" * int(self.options.leak_gb * 1e9))
        self.inner.reset(episode)
        self.steps = 0

    def begin_subtask(self, index):
        return self.inner.begin_subtask(index)

    def step(self, action, observed):
        assert action.dtype == np.float32
        assert np.isfinite(action).all()
        self.note("step", observed)
        if claim("segfault"):
            ctypes.string_at(0)
        if claim("hang"):
            hang_holding_the_interpreter()
        self.steps += 1
        if claim("simulator_error") or (self.steps == self.options.fail_once_at_step and claim("once")):
            raise RuntimeError("the simulator broke")
        return self.inner.step(action, observed)

    def observe(self):
        self.note("observe")
        self.view = self.inner.observe()
        return self.view

    def expert_action(self):
        return self.inner.expert_action()

    def diverged(self):
        return self.inner.diverged()

    def metrics(self):
        """A digest of the path taken, so that equal records mean equal trajectories."""
        return {"last_state": float(self.view.state.sum()), "undefined": float("nan")}


class Remembering(Tabletop):
    """Each reset starts a little further along."""

    def make_simulator(self, cameras, gpu=None):
        simulator, resets = super().make_simulator(cameras, gpu), itertools.count(1)
        reset = simulator.reset

        def drifting_reset(episode):
            reset(episode)
            simulator.begin_subtask(0)
            simulator.step(np.float32([0.1 * next(resets), 0, 0, 0, 0, 0, 1]), False)

        simulator.reset = drifting_reset
        return simulator


class NoisyOptions(Options):
    noise: float = 0.45


class NoisyExpert(Policy):
    """Stochastic, batched, and good enough for its scores to vary."""

    options_type = NoisyOptions
    takes_checkpoint = True
    needs = Needs(cameras=(), expert=True)
    max_batch = 8

    def act(self, observations):
        if claim("policy_error"):
            raise RuntimeError("the policy broke")
        return [Chunk(self.actions(observation), {"tokens": 3}) for observation in observations]

    def actions(self, observation):
        if claim("nan"):
            return np.full((2, 7), np.nan)
        if claim("misshapen"):
            return np.zeros((2, 6))
        noise = observation.rng().normal(0, self.options.noise, (2, 7)) * [1, 1, 1, 0, 0, 0, 0]
        return observation.expert_action + noise


class Blind(Policy):
    needs = Needs(cameras=())

    def act(self, observations):
        return [Chunk(np.zeros((48, 7))) for _ in observations]


class GlobalRandom(Blind):
    """Draws from the global generators, as most research code does."""

    interleaves = True

    def act(self, observations):
        return [Chunk(np.random.uniform(-1, 1, (7, 7)) * random.random()) for _ in observations]


class Broken(Blind):
    def act(self, observations):
        raise RuntimeError("no weights loaded")


class Hung(Blind):
    def act(self, observations):
        time.sleep(600)


class Chatty(Blind):
    def act(self, observations):
        print("chatter from the policy")
        return super().act(observations)


class Placed(NoisyExpert):
    """Reports where it ran."""

    info = PolicyInfo(fingerprint="none")

    def act(self, observations):
        where = {f"gpu {self.setup.gpu}": 1, f"pid {os.getpid()}": 1}
        return [Chunk(self.actions(observation), where) for observation in observations]


not_a_policy = 3
