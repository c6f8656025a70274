"""The protocol by which a study gets the checkpoints that it trains itself."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import Any


class Trainer(ABC):
    """One training job, from the `train` table of a study.

    `__init__` only validates the recipe, raising `UsageError`, and imports nothing heavy. The
    instance is then pickled to a child process to run.
    """

    @abstractmethod
    def __init__(self, recipe: Mapping[str, Any], data: Path, seed: int, out: Path) -> None: ...

    @abstractmethod
    def is_current(self) -> bool:
        """Whether `out` holds the finished checkpoint of this very recipe, data and seed."""

    def holds_other_work(self) -> bool:
        """Whether `out` holds another training, finished or not. A study moves that aside before `run`."""
        return False

    @abstractmethod
    def run(self) -> None:
        """Train into `out`, resuming an interrupted training and replacing one that is out of date.

        Jobs over the same data may run at the same time.
        """
