"""One finding of the gate."""

from dataclasses import dataclass
from typing import Literal

Status = Literal["passed", "failed", "incomplete", "skipped"]


@dataclass(frozen=True)
class Check:
    run: str
    measure: str
    status: Status
    finding: str
    marks: tuple[str, ...] = ()
