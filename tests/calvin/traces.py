"""A CALVIN suite whose episodes are recorded traces, in any order, and a policy that replays them."""

import dataclasses

import numpy as np

from udvla_bench import Task
from udvla_envs.calvin.options import CalvinOptions
from udvla_envs.calvin.suite import Calvin


class TracedCalvin(Calvin):
    def __init__(self, traces, **options):
        super().__init__(CalvinOptions(**options))
        self.traces = traces

    @property
    def tasks(self):
        return [Task(name="chain", id=0, group="calvin", episodes=len(self.traces))]

    def make_simulator(self, cameras, gpu=None):
        return _Compared(super().make_simulator(cameras, gpu), self.traces)


class _Compared:
    """Counts the states, robot and scene, that are bit-equal to the trace's."""

    def __init__(self, simulator, traces):
        self._simulator, self._traces = simulator, traces
        self.begin_subtask, self.observe = simulator.begin_subtask, simulator.observe
        self.diverged = simulator.diverged

    def reset(self, episode):
        self._trace = self._traces[episode.id]
        self._simulator.reset(dataclasses.replace(episode, id=int(self._trace["sequence_index"])))
        self._equal = []
        self._compare()

    def step(self, action, observed):
        success = self._simulator.step(action, observed)
        self._compare()
        return success

    def metrics(self):
        return {"equal_states": sum(self._equal)}

    def _compare(self):
        row, state = len(self._equal), self._simulator.world.env.get_state_obs()
        self._equal.append(
            all(np.array_equal([state[key]], self._trace[key][row : row + 1]) for key in state)
        )


class Replayer:
    """Ends a chunk wherever the trace has a frame, and keeps what it sees."""

    def __init__(self, traces):
        self._traces = traces
        self.seen = {}

    def play(self, observation):
        trace, step = self._traces[observation.episode], observation.step
        self.seen[observation.episode, step] = observation
        end = min((stop for stop in trace.get("frame_steps", ()) if stop > step), default=None)
        return trace["actions"][step:end]
