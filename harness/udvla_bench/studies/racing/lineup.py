"""The contestants' evaluations: all loaded at once where they fit, and otherwise one at a time."""

import gc
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from udvla_bench.core import machine
from udvla_bench.core.errors import UsageError
from udvla_bench.core.progress import say
from udvla_bench.records.identity import ChangedRun
from udvla_bench.running.evaluation import Evaluation
from udvla_bench.running.settings import RunSettings
from udvla_bench.running.simulators import Simulators
from udvla_bench.studies.racing.contestants import Contestant

_HEADROOM = 2
"""The next model is loaded beside the others only if this many times the size of the last is free."""


class Lineup:
    def __init__(
        self,
        simulators: Simulators,
        contestants: Sequence[Contestant],
        settings: RunSettings,
        out: Path,
        *,
        take_turns: bool,
    ) -> None:
        self._simulators, self._contestants, self._settings, self._out = (
            simulators,
            contestants,
            settings,
            out,
        )
        self.takes_turns = take_turns
        self.evaluations: dict[int, Evaluation] = {}
        """The latest of each contestant, which keeps its scores when it is unloaded."""
        self._loaded: dict[int, ExitStack] = {}
        self._model_gb = 0.0

    def loaded(self, number: int) -> Evaluation:
        if number not in self._loaded:
            if self._loaded and machine.free_memory_gb() < _HEADROOM * self._model_gb:
                self._start_taking_turns()
            if self.takes_turns:
                self.close()
            try:
                self._load(number)
            except UsageError as error:
                if isinstance(error, ChangedRun) or not self._loaded:
                    raise
                self.close()  # If memory was not the cause, it fails alone too.
                self._load(number)
                self._start_taking_turns()
        return self.evaluations[number]

    def unload(self, number: int) -> None:
        if number in self._loaded:
            self._loaded.pop(number).close()
            gc.collect()

    def close(self) -> None:
        for number in list(self._loaded):
            self.unload(number)

    def __enter__(self) -> "Lineup":
        return self

    def __exit__(self, *exception: object) -> None:
        with ExitStack() as others:
            for stack in self._loaded.values():
                others.callback(stack.__exit__, *exception)  # type: ignore[arg-type]

    def _load(self, number: int) -> None:
        contestant, again = self._contestants[number], number in self.evaluations
        changes = {"out": self._out / contestant.folder_name, "label": contestant.label, "progress": False}
        settings = self._settings.model_copy(
            update=changes | ({"fresh": False, "replace": False} if again else {})
        )
        evaluation = Evaluation(
            self._simulators, contestant.request, settings, stops_early=True, is_checked=again
        )
        stack, free_gb = ExitStack(), machine.free_memory_gb()
        self.evaluations[number] = stack.enter_context(evaluation)
        self._loaded[number], self._model_gb = stack, free_gb - machine.free_memory_gb()

    def _start_taking_turns(self) -> None:
        if self._settings.progress and not self.takes_turns:
            say("The models do not fit in memory together, so they take turns.")
        self.takes_turns = True
