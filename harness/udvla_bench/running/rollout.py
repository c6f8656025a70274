"""The rules of an episode, the same for every suite: a single task is a chain of length one."""

from udvla_bench.suite import Actions, Episode, Protocol, Simulator


class Rollout:
    """An episode under way. Building one resets the simulator."""

    def __init__(self, simulator: Simulator, protocol: Protocol, episode: Episode) -> None:
        self._simulator = simulator
        self._protocol = protocol
        self._limit = protocol.step_limits[episode.task.group]
        self._first_success_step: int | None = None
        self.steps = 0
        self.score = 0
        self.finished = False
        self.subtasks: list[str] = []
        self.subtask_steps: list[int] = []
        simulator.reset(episode)
        self._begin_subtask()

    @property
    def steps_left(self) -> int:
        """Steps until the present subtask's limit."""
        return self._limit - self.subtask_steps[-1]

    def step(self, action: Actions, observed: bool) -> bool:
        """Apply one action, and return whether that ended the subtask."""
        success = bool(self._simulator.step(action, observed))
        self.steps += 1
        self.subtask_steps[-1] += 1
        if success and self._first_success_step is None:
            self._first_success_step = self.steps
        if self.steps_left and not (success and self._protocol.success_rule == "first_success"):
            return False
        self.score += success
        if success and self.score < self._protocol.chain_length:
            self._begin_subtask()
        else:
            self.finished = True
        return True

    def metrics(self) -> dict[str, float]:
        metrics = {name: float(value) for name, value in self._simulator.metrics().items()}
        if self._protocol.success_rule == "last_step":
            metrics["any_success"] = float(self._first_success_step is not None)
            if self._first_success_step is not None:
                metrics["first_success_step"] = self._first_success_step
        return metrics

    def _begin_subtask(self) -> None:
        subtask = self._simulator.begin_subtask(self.score)
        self.instruction = subtask.instruction
        self.subtasks.append(subtask.name)
        self.subtask_steps.append(0)
