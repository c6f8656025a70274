"""How well a policy's actions agree with the expert's, and which other reading of them agrees better."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import permutations, product

import numpy as np

from udvla_bench.analysis.significance import sign_flip_test
from udvla_bench.core.conventions import Floats, Part, RotationFormat
from udvla_bench.running.wiring.mending import ActionMend

JUDGEABLE = 0.2
"""Below this agreement a policy says too little to tell a slip from weakness."""
_CLEAR_GAIN, _CLEAR_P = 0.2, 0.005
_WORST_LOSS = 4
_LEAST_SPREAD = 0.02
"""Of the usual range. A part in which the expert moves less than this is not judged."""
_LARGE_FACTOR = 2.5
"""A weak policy hedges toward small actions, so a smaller factor is no sign of a wrong unit."""
_FORMATS: dict[int, tuple[RotationFormat, ...]] = {
    3: ("euler", "rotation_vector"),
    4: ("quaternion_wxyz", "quaternion_xyzw"),
}


@dataclass(frozen=True)
class PartComparison:
    part: Part
    given: Floats
    expected: Floats
    """Both (moments, size)."""
    usual_range: float

    @property
    def is_judged(self) -> bool:
        if self.part.open is not None:
            return 0.05 < self._is_open(self.expected).mean() < 0.95
        return bool(np.sqrt(self._spread) > _LEAST_SPREAD * self.usual_range)

    def losses(self, mend: ActionMend | None = None) -> Floats:
        """For each moment: 0 is the expert's action, and 1 as far off as a blind guess."""
        values = mend.apply(self.given, self.part) if mend else self.given
        if self.part.open is not None:
            opens = self._is_open(self.expected)
            share_of_its_kind = np.where(opens, opens.mean(), 1 - opens.mean())
            return (self._is_open(values) != opens) / share_of_its_kind
        return np.minimum(self._distances(values, self.expected) / self._spread, _WORST_LOSS)

    def agreement(self, mend: ActionMend | None = None) -> float:
        return 1 - float(self.losses(mend).mean())

    @cached_property
    def mend(self) -> ActionMend | None:
        """The simplest change that clearly fits better and that no other clearly beats, or None."""
        chosen = None
        for level in self._candidates():
            best = max(level, key=self.agreement, default=None)
            if best and is_clearly_better(self.losses(best), self.losses(chosen)):
                chosen = best
        return chosen

    def _candidates(self) -> Iterator[Sequence[ActionMend]]:
        """From simple to complicated."""
        part, title = self.part, self.part.title
        if part.open is not None and part.closed is not None:
            yield [
                ActionMend(part=title, closed=closed, open=1 - closed)
                for closed in (0, 1)
                if self._is_unit_range
            ]
            yield [ActionMend(part=title, closed=part.open, open=part.closed)]
            return
        formats = _FORMATS.get(part.size, ()) if part.format else ()
        yield [ActionMend(part=title, format=format) for format in formats if format != part.format]
        scales = [1.0]
        if (size := np.square(self.given).mean()) > 0:
            factor = float(np.sqrt(np.square(self.expected).mean() / size))
            if not 1 / _LARGE_FACTOR < factor < _LARGE_FACTOR:
                scales.append(float(f"{factor:.2g}"))
        yield [ActionMend(part=title, scale=scale) for scale in scales[1:]]
        if part.size <= 3:
            for orders in ([range(part.size)], permutations(range(part.size))):
                signed = product(orders, product("+-", repeat=part.size), scales)
                yield [
                    ActionMend(part=title, scale=scale, axes="".join(map("{}{}".format, signs, order)))
                    for order, signs, scale in signed
                ]

    @property
    def _is_unit_range(self) -> bool:
        return bool(self.given.min() > -0.2)

    def _is_open(self, values: Floats) -> np.ndarray:
        assert self.part.open is not None and self.part.closed is not None
        # The middle, where a 0 lands in a suite that takes -1 or 1, opens no gripper.
        return np.abs(values[:, 0] - self.part.open) < np.abs(values[:, 0] - self.part.closed)

    @cached_property
    def _spread(self) -> float:
        """The loss of a blind guess: no motion, or else the usual target."""
        if self.part.relative and self.part.size <= 3:
            return float(np.square(self.expected).sum(1).mean())
        return (
            float(self._distances(self.expected, np.roll(self.expected, len(self.expected) // 2, 0)).mean())
            / 2
        )

    def _distances(self, values: Floats, targets: Floats) -> Floats:
        """Squared. Angles that differ by a whole turn are the same target."""
        if self.part.format and not self.part.relative:
            turns = self.part.to_rotation(values) * self.part.to_rotation(targets).inv()
            return np.square(turns.magnitude() / self.part.unit)
        return np.square(values - targets).sum(1)


def is_clearly_better(losses: Floats, before: Floats) -> bool:
    is_large = (before - losses).mean() >= _CLEAR_GAIN and 1 - losses.mean() >= JUDGEABLE
    return bool(is_large and sign_flip_test(losses - before)[0] <= _CLEAR_P)
