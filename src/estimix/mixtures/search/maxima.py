"""The ends of climbs: ranking them, and telling when two are the same."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from estimix._core.fit.climb import Ascent, Outcome
from estimix.aliases import Floats

SAME_MAXIMUM = 1e-3  # in log-likelihood
RIVAL_MARGIN = 10  # a maximum further below the best than this is not worth climbing to its top
FAILURES = frozenset([int(Outcome.COLLAPSED), int(Outcome.NOT_FINITE)])


@dataclass
class Maximum:
    """The end of one or more climbs, and the numbers of the starts that led there."""

    ascent: Ascent
    starts: frozenset[int]

    @property
    def usable(self) -> bool:
        return is_usable(self.ascent)


def is_usable(ascent: Ascent) -> bool:
    return ascent.outcome not in FAILURES


def distinct(maxima: Iterable[Maximum]) -> list[Maximum]:
    """Sorts from the best down, and merges those of one height. Collapses go, unless nothing is left."""
    maxima = list(maxima)
    usable = [maximum for maximum in maxima if maximum.ascent.outcome not in FAILURES]
    if not usable:
        return [min(maxima, key=lambda maximum: maximum.ascent.outcome)]
    merged: list[Maximum] = []
    for maximum in sorted(usable, key=lambda maximum: -maximum.ascent.merit):
        if merged and merged[-1].ascent.merit - maximum.ascent.merit < SAME_MAXIMUM:
            kept = min(merged[-1], maximum, key=_preference)
            merged[-1] = Maximum(kept.ascent, merged[-1].starts | maximum.starts)
        else:
            merged.append(maximum)
    return merged


def _preference(maximum: Maximum) -> tuple[int, bool]:
    return maximum.ascent.outcome, not maximum.ascent.exact


def heights(maxima: Iterable[Maximum]) -> Floats:
    """Those at which a later climb may stop, as it would end on the same strict maximum."""
    return np.array([each.ascent.value for each in maxima if each.ascent.outcome == Outcome.CONVERGED])


def floor_under(maxima: list[Maximum], margin: float) -> float:
    """The height that a later climb must promise. Only a strict maximum sets one: others may yet collapse."""
    strict = (each.ascent.merit for each in maxima if each.ascent.outcome == Outcome.CONVERGED)
    return next(strict, -np.inf) - margin


def leaders(maxima: list[Maximum], margin: float, most: int) -> list[Maximum]:
    return [maxima[0], *(m for m in maxima[1:most] if m.ascent.merit > maxima[0].ascent.merit - margin)]
