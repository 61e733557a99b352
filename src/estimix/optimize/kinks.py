"""Descent where the objective has kinks, by Shor's r-algorithm.

On a crease every axis, and nearly every other direction, leads uphill, and a simplex stalls. This
search steps across the crease, and shrinks space along the change in the gradient, until the crease
is as wide as it is long.
"""

import math

import numpy as np

from estimix.aliases import Floats
from estimix.optimize.objective import Scalar, TrackedFunction, rounding

_SHRINK = 1 / 3
_DIFFERENCE = 1e-4  # of the stride: short enough that a difference seldom crosses a kink


def descend_creases(objective: TrackedFunction, radius: float, rng: np.random.Generator) -> None:
    """Search from about ``radius`` times each parameter's size away."""
    bounds = objective.bounds
    movable = bounds.lower < bounds.upper
    basis = np.diag(radius * np.minimum(objective.size, bounds.upper - bounds.lower))[movable]
    fn = (lambda x: objective.fn(bounds.reflect(x))) if objective.bounded else objective.fn
    x = objective.x + rng.uniform(-1, 1, len(basis)) @ basis
    if (value := fn(x)) == math.inf:
        x, value = objective.x, objective.value
    slope = _slope(fn, x, value, basis)
    for _ in range(300 + 150 * len(basis)):
        length = float(np.linalg.norm(slope))
        finest = np.maximum(1e-13 * np.abs(x), 1e-14 * objective.size)
        if not length > rounding(value) or (np.abs(basis) < finest).all():
            return
        x, value, strides = _cross_lowest(objective, fn, x, value, -slope / length @ basis)
        growth = 0.5 if strides == 0 else 0.95 if strides == 1 else 1.2 ** (strides // 3)
        basis *= growth
        previous, slope = growth * slope, _slope(fn, x, value, basis)
        if (change := float(np.linalg.norm(slope - previous))) > 0:
            across = (slope - previous) / change
            basis -= (1 - _SHRINK) * np.outer(across, across @ basis)
            slope -= (1 - _SHRINK) * across * (across @ slope)


def _cross_lowest(
    objective: TrackedFunction, fn: Scalar, x: Floats, value: float, stride: Floats
) -> tuple[Floats, float, int]:
    """Stride on until just past the lowest point of the line: that point, its value and the strides taken."""
    for strides in range(60):
        ahead = x + stride * 1.2 ** (strides // 3)
        if (new_value := fn(ahead)) == math.inf:
            return x, value, strides
        objective.offer(objective.bounds.reflect(ahead), new_value)
        if new_value >= value:
            return ahead, new_value, strides + 1
        x, value = ahead, new_value
    return x, value, 60


def _slope(fn: Scalar, x: Floats, value: float, basis: Floats) -> Floats:
    """The rise along each row of ``basis``, by forward differences that lengthen if rounding hides them."""
    for share in (_DIFFERENCE, 1e-2, 1.0):
        rises = np.array([fn(point) for point in x + share * basis]) - value
        rises[~np.isfinite(rises)] = 0
        if np.abs(rises).max(initial=0) > 100 * rounding(value):
            break
    return rises / share
