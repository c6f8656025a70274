"""The unit of a benchmark's score: subtasks in a row on a chain benchmark, and otherwise percent."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Scale:
    """Statistics work in shares of the full score, from 0 to 1. This puts them into the benchmark's words."""

    chain_length: int

    @property
    def chained(self) -> bool:
        return self.chain_length > 1

    @property
    def full(self) -> int:
        return self.chain_length if self.chained else 100

    @property
    def digits(self) -> int:
        return 2 if self.chained else 1

    @property
    def unit(self) -> str:
        return "chains" if self.chained else "episodes"

    @property
    def measure(self) -> str:
        return "average length" if self.chained else "success rate"

    def text(self, share: float, *, signed: bool = False) -> str:
        return format_number(share * self.full, self.digits, signed=signed)

    def amount(self, share: float) -> str:
        """The size of a difference, in words."""
        return f"{self.text(abs(share))} {'in chain length' if self.chained else 'points'}"


def round_half_away(value: float, digits: int) -> float:
    """Halves go away from zero, as in papers, whichever side of them the float fell. Never -0.0."""
    return round(value * (1 + 1e-12), digits) + 0.0


def format_number(value: float, digits: int, *, signed: bool = False, floor: float | None = None) -> str:
    """A value under `floor` reads as "<floor"."""
    if floor is not None and value < floor:
        return f"<{floor:.{digits}f}"
    rounded = round_half_away(value, digits)
    return f"{rounded:{'+' if signed and rounded else ''}.{digits}f}".replace("-", "−")
