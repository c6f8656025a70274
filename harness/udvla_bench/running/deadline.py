"""A time by which work must end."""

import math
import time
from dataclasses import dataclass


@dataclass(frozen=True)
class Deadline:
    at: float = math.inf
    """On the clock of `time.monotonic`."""

    @classmethod
    def after(cls, seconds: float | None) -> "Deadline":
        return cls() if seconds is None else cls(time.monotonic() + seconds)

    @property
    def left_s(self) -> float:
        return self.at - time.monotonic()

    def passed(self) -> bool:
        return self.left_s <= 0

    def share(self, jobs: int) -> "Deadline":
        """That of the first of so many jobs. What it does not use goes to the others."""
        return Deadline.after(self.left_s / jobs)
