"""The maximum with one of the user's parameters held, for profile likelihoods."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import special

from estimix._core.fit.climb import Ascent, Outcome
from estimix.aliases import Floats
from estimix.mixtures.inference.coordinate import Coordinate
from estimix.mixtures.inference.random_effects_profile import EffectCoordinate, effect_coordinate
from estimix.mixtures.model.layout import Layout
from estimix.mixtures.model.parts import SHARES, Link, softmax
from estimix.mixtures.model.rows import Sample
from estimix.mixtures.search.objective import Surface

MOST_PLANES = 200  # tangent to a curved constraint, in one maximisation
STEPS_ON_A_PLANE = 2  # more would take the climb far from the constraint
STRIDES = 0, 1, 2, 1 / 2, 1 / 4, 1 / 16, 1 / 64
SETTLED, ROUGHLY_SETTLED = 1e-9, 0.01  # a rise in the objective from one plane to the next


class _Coefficient(Coordinate):
    def __init__(self, at: int, slope: Floats, shift: float) -> None:
        self._unit, self._shift = float(np.abs(slope).max()), shift
        super().__init__(at, slope / self._unit)
        self.zero = self.from_user(0)

    def to_user(self, value: float) -> float:
        return self._shift + self._unit * value

    def from_user(self, value: float) -> float:
        if not math.isfinite(value):
            raise ValueError("A coefficient must be finite.")
        return (value - self._shift) / self._unit


class _Bounded(Coordinate):
    """An entry of theta that may rest at zero, such as 1 / df."""

    floor = 0.0

    def __init__(self, at: int, slope: Floats, link: Link) -> None:
        super().__init__(at, slope)
        self._link = link
        self.zero = self.from_user(0) if link.ends[0] < 0 else None

    def to_user(self, value: float) -> float:
        with np.errstate(divide="ignore"):
            return float(self._link.to_user(np.array(max(value, 0.0))))

    def from_user(self, value: float) -> float:
        with np.errstate(all="ignore"):
            entry = float(self._link.to_theta(np.array(value, dtype=float)))
        if not 0 <= entry < math.inf:
            raise ValueError(f"The parameter cannot be {value}.")
        return entry


class _LogOdds(Coordinate):
    """Of one component against the rest. From three components up, it is not linear in their logits."""

    def __init__(self, at: int, layout: Layout) -> None:
        self.at, self.curved = at, layout.k > 2
        self._own, self._column = divmod(at, layout.width)
        self._others = np.arange(layout.k) != self._own

    def of(self, theta: Floats) -> float:
        logits = theta[:, self._column]
        return float(logits[self._own] - np.logaddexp.reduce(logits[self._others]))

    def slope(self, theta: Floats) -> Floats:
        slope = np.zeros(theta.shape)
        slope[self._others, self._column] = -softmax(theta[self._others, self._column])
        slope.flat[self.at] = 1
        return slope.ravel()

    def placed(self, theta: Floats, value: float, direction: Floats) -> Floats:
        moved = super().placed(theta, value, direction)
        moved.flat[self.at] += value - self.of(moved)
        moved[:, self._column] -= moved[0, self._column]
        return moved

    def to_user(self, value: float) -> float:
        return float(special.expit(value))

    def from_user(self, value: float) -> float:
        if not 0 < value < 1:
            raise ValueError("A proportion must lie between 0 and 1.")
        return float(special.logit(value))


def coordinate(at: int, layout: Layout, sample: Sample) -> Coordinate:
    """That of the parameter at this position in the user's table."""
    component, entry = divmod(at, layout.width)
    part, slope = layout.part_at[entry], np.zeros((layout.k, layout.width))
    if part.link is SHARES:
        return _LogOdds(at, layout)
    if part.effects:
        return effect_coordinate(at, layout, sample.coordinates.bases[part.name])
    if part.link.bounded:
        slope.flat[at] = 1
        return _Bounded(at, slope.ravel(), part.link)
    basis, column = sample.coordinates.bases[part.name], entry - part.span.start
    slope[component, part.span] = basis.matrix[column]
    return _Coefficient(at, slope.ravel(), float(basis.shift[column]))


def _in_bounds(theta: Floats, layout: Layout) -> Floats:
    return np.where(layout.bounded & (theta < 1e-15), 0.0, theta)


def best_start(
    surface: Surface, held: Coordinate, value: float, theta: Floats, directions: Sequence[Floats]
) -> Floats:
    """The highest of the points at which lines from theta give ``held`` this value.

    One line goes straight there, and the others follow ``directions``.
    """
    slope, spread = held.slope(theta), surface.layout.spread
    lines = [spread @ (slope @ spread), *(along for along in directions if slope @ along > 0)]
    starts = [_in_bounds(held.placed(theta, value, along), surface.layout) for along in lines]
    heights = [surface.value(start) for start in starts]
    return starts[max(range(len(starts)), key=lambda at: (heights[at] > -math.inf, heights[at]))]


def climb_holding(model: Any, held: Coordinate, start: Floats, exact: bool) -> Ascent:
    """A climb keeps to a plane, so a curved constraint is followed by one tangent plane after another."""
    value, spread = held.of(start), model.layout.spread
    for _ in range(MOST_PLANES):
        normal = held.slope(start) @ spread
        surface = Surface(model.sample, model.layout, model.penalised, normal=normal)
        if not held.curved:
            return surface.climb(start, exact=exact)
        ascent = surface.climb(start, exact=exact, steps=STEPS_ON_A_PLANE)
        # The plane leaves out the constraint's own curvature, so the best step may be shorter or longer.
        ends = [held.placed(start + t * (ascent.theta - start), value, spread @ normal) for t in STRIDES]
        ends = [_in_bounds(end, model.layout) for end in ends]
        heights = np.nan_to_num([surface.value(end) for end in ends], nan=-np.inf, neginf=-np.inf)
        start = ascent.theta = ends[heights.argmax()]
        ascent.value = heights.max()
        if not ascent.value - heights[0] > (SETTLED if exact else ROUGHLY_SETTLED):
            if ascent.outcome == Outcome.UNFINISHED:  # the plane leads on, but no stride from here gains
                ascent.outcome = Outcome.CONVERGED
            return ascent
    ascent.outcome = Outcome.UNFINISHED
    return ascent


def maximise_holding(
    model: Any, name: str, value: float, theta: Floats, covariance: Floats
) -> tuple[float, Floats, bool]:
    """The objective, its theta, and whether the climb converged. ``covariance`` is the fitted theta's."""
    held = coordinate(model.layout.reported[name], model.layout, model.sample)
    if isinstance(held, EffectCoordinate):
        ascent = held.maximise(model, held.from_user(value), theta, exact=True)
    else:
        surface = Surface(model.sample, model.layout, model.penalised)
        start = best_start(surface, held, held.from_user(value), theta, [covariance @ held.slope(theta)])
        ascent = climb_holding(model, held, start, exact=True)
    return ascent.value + model.sample.loglik_offset, ascent.theta, ascent.outcome == Outcome.CONVERGED
