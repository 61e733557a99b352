"""The maximum with a random effect's standard deviation, or a correlation, held.

Neither is linear in theta, and the constraint on either is singular at the end of its range. But the whitened
columns may be turned so that the effects in question lie along the first axes. Then the first has the root
(L00, 0) and the second (a L00 + b L10, b L11), and each constraint is a plane, which a climb can keep to.
"""

import math
from typing import Any

import numpy as np

from estimix._core.fit.climb import Ascent, Outcome
from estimix.aliases import Floats
from estimix.mixtures.inference.coordinate import Coordinate
from estimix.mixtures.model.coordinates import Basis
from estimix.mixtures.model.layout import Layout
from estimix.mixtures.model.random_effects import (
    correlated_pairs,
    spreads_jacobian,
    to_entries,
    to_factor,
    to_spreads,
)
from estimix.mixtures.search.objective import Surface
from estimix.mixtures.search.singular import lifted


class EffectCoordinate(Coordinate):
    """Concerns these ``effects``, and sits at ``entry`` among the standard deviations and correlations."""

    curved = True

    def __init__(self, at: int, layout: Layout, basis: Basis, effects: list[int]) -> None:
        self.at, self._layout, self._basis, self._effects = at, layout, basis, effects
        self._span = layout.span["random"]
        self._entry = at % layout.width - self._span.start
        axes, lengths = np.linalg.qr(basis.matrix[effects].T, mode="complete")
        signs = np.sign(lengths.diagonal())
        axes[:, : len(effects)] *= signs
        self._axes, self._lengths = axes, lengths[: len(effects)] * signs[:, None]

    def of(self, theta: Floats) -> float:
        return self.from_user(to_spreads(theta[0, self._span], self._basis)[self._entry])

    def slope(self, theta: Floats) -> Floats:
        slope = np.zeros(theta.shape)
        slope[0, self._span] = spreads_jacobian(theta[0, self._span], self._basis)[self._entry]
        return slope.ravel() / self._rate(self.of(theta))

    def maximise(self, model: Any, value: float, theta: Floats, exact: bool) -> Ascent:
        """The climb from near ``theta``, with this coordinate at ``value``."""
        layout, sample = self._layout, model.sample
        start, normal = lifted(self._turned(theta, self._axes.T), layout, sample), np.zeros(layout.free)
        plane = self._place(start[:, self._span], value)
        normal[layout.slots[0, self._span][: len(plane)]] = plane
        turned = sample.with_effects_turned(self._axes)
        ascent = Surface(turned, layout, model.penalised, normal=normal).climb(start, exact=exact)
        if ascent.outcome == Outcome.FLAT:  # where the first effect vanishes, the factor is not unique
            ascent.outcome = Outcome.CONVERGED
        ascent.theta = self._turned(ascent.theta, self._axes)
        return ascent

    def _turned(self, theta: Floats, rotation: Floats) -> Floats:
        theta = theta.copy()
        theta[:, self._span] = to_entries(rotation @ to_factor(theta[0, self._span]))
        return theta

    def _rate(self, value: float) -> float:
        """The derivative of ``to_user``."""
        raise NotImplementedError

    def _place(self, entries: Floats, value: float) -> list[float]:
        """Gives each component's turned factor this value, in place. Returns the plane's normal."""
        raise NotImplementedError


class _Deviation(EffectCoordinate):
    """In the units of the whitened response."""

    floor = 0.0

    def __init__(self, at: int, layout: Layout, basis: Basis, effects: list[int]) -> None:
        super().__init__(at, layout, basis, effects)
        self.lost_at_floor = len(layout.effects)

    def to_user(self, value: float) -> float:
        return max(value, 0.0) * self._rate(value)

    def from_user(self, value: float) -> float:
        if not 0 <= value < math.inf:
            raise ValueError(f"A standard deviation cannot be {value}.")
        return float(value) / self._rate(value)

    def _rate(self, value: float) -> float:
        return float(self._lengths[0, 0])

    def _place(self, entries: Floats, value: float) -> list[float]:
        entries[:, 0] = value
        return [1]


class _Angle(EffectCoordinate):
    """The arcsine of a correlation. The deviance is quadratic in it at either end."""

    floor, ceiling = -math.pi / 2, math.pi / 2

    def to_user(self, value: float) -> float:
        return math.sin(min(max(value, self.floor), self.ceiling))

    def from_user(self, value: float) -> float:
        if not abs(value) <= 1:
            raise ValueError(f"A correlation cannot be {value}.")
        return math.asin(value)

    def maximise(self, model: Any, value: float, theta: Floats, exact: bool) -> Ascent:
        """The plane also holds the opposite correlation. On the way there, one of the effects vanishes."""
        ascent = super().maximise(model, value, theta, exact)
        if abs(self.of(ascent.theta) - value) < 1e-4:
            return ascent
        first = self.at - self._entry
        ends = [_Deviation(first + each, self._layout, self._basis, [each]) for each in self._effects]
        return max((each.maximise(model, 0.0, theta, exact) for each in ends), key=lambda end: end.value)

    def _rate(self, value: float) -> float:
        return math.cos(value)

    def _place(self, entries: Floats, value: float) -> list[float]:
        (a, b), (first, along, across) = self._lengths[:, 1], entries[0, :3]
        length = math.hypot(a / b * first + along, across)
        sine, cosine = math.sin(value), math.cos(value) * (abs(value) < self.ceiling)
        entries[:, 1:3] = length * sine - a / b * first, length * cosine
        return [a / b * cosine, cosine, -sine]


def effect_coordinate(at: int, layout: Layout, basis: Basis) -> EffectCoordinate:
    """That of the standard deviation or correlation at this position in the user's table."""
    q, entry = len(layout.effects), at % layout.width - layout.span["random"].start
    if entry < q:
        return _Deviation(at, layout, basis, [entry])
    return _Angle(at, layout, basis, [int(each[entry - q]) for each in correlated_pairs(q)])
