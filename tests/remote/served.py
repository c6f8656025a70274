"""Policies for `udvla-bench serve` to offer."""

import numpy as np

from udvla_bench import Chunk, Needs, Policy, PolicyInfo


class Wanderer(Policy):
    """A noisy expert with memory, whose statistics depend on all that it is shown."""

    takes_checkpoint = True
    needs = Needs(cameras=("wrist",), every_step=True, expert=True)
    info = PolicyInfo(training_split="toy", settings={"steps": 3}, caveats=("privileged state",))

    def __init__(self, options, setup):
        super().__init__(options, setup)
        self.calls = {}

    def act(self, observations):
        (observation,) = observations
        calls = self.calls[observation.rollout] = self.calls.get(observation.rollout, 0) + 1
        actions = np.tile(observation.expert_action / 2, (2, 1))
        actions[:, :3] += np.random.normal(0, 0.05, (2, 3))
        views = [*observation.history, observation]
        seen = sum(view.images["wrist"].sum() + view.state.sum() for view in views)
        return [Chunk(actions, {"seen": seen, "calls": calls, "noise": actions.sum()})]

    def end_rollout(self, rollout):
        self.calls.pop(rollout, None)


class Mirror(Policy):
    """Answers with what it was shown."""

    max_batch = 4

    def __init__(self, options, setup):
        super().__init__(options, setup)
        self.calls = {}

    def act(self, observations):
        return [self.reflect(observation, len(observations)) for observation in observations]

    def reflect(self, seen, batch):
        if seen.instruction == "fail":
            return ValueError("asked to fail")
        calls = self.calls[seen.rollout] = self.calls.get(seen.rollout, 0) + 1
        stats = {"batch": batch, "calls": calls, "open": len(self.calls), "height": len(seen.images["main"])}
        stats |= {name: getattr(seen, name) for name in ("seed", "step", "subtask")}
        predicted = {"main": 255 - seen.images["main"]} if seen.wants_prediction else {}
        return Chunk(np.tile(seen.state[:7], (3, 1)), stats, predicted)

    def end_rollout(self, rollout):
        self.calls.pop(rollout, None)
