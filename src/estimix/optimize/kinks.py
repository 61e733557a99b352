"""Descent where the objective has kinks, by gradient sampling (Burke, Lewis and Overton 2005).

On a crease every axis, and nearly every other direction, leads uphill, and a simplex stalls. The
shortest vector in the convex hull of the gradients nearby points along the crease, and vanishes only
at a stationary point.
"""

import math

import numpy as np
from scipy import optimize

from estimix.aliases import Floats
from estimix.optimize.objective import Objective, rounding

_RADII = (1e-3, 1e-5, 1e-7, 1e-9)


def descend_creases(objective: Objective, widths: Floats) -> bool:
    """Follow creases down at ever finer radii. False if the steps ran out while still descending."""
    rng = np.random.default_rng(0)
    finished = True
    for radius in _RADII:
        finished = any(not _step(objective, radius * widths, rng) for _ in range(20 + 10 * len(widths)))
    return finished


def _step(objective: Objective, radii: Floats, rng: np.random.Generator) -> bool:
    """Gather gradients, each where the last direction failed, until one direction leads down."""
    x, value, bounds = objective.x, objective.value, objective.bounds
    axes = np.eye(len(x))
    walls = np.vstack([-axes[x - radii < bounds.lower], axes[x + radii > bounds.upper]])
    gradients, direction = [], np.zeros_like(x)
    for _ in range(10 + 4 * len(x)):
        nearby = bounds.clip(x + radii * (direction + 0.1 * rng.standard_normal(len(x))))
        gradient = _gradient(objective, nearby, radii)
        if gradient is None:
            continue
        gradients.append(gradient)
        largest = np.abs(gradients).max()
        if largest <= 1e4 * rounding(value):
            return False
        shortest = _shortest(np.array(gradients) / largest, walls)
        length = float(np.linalg.norm(shortest))
        if length < 1e-6:
            return False
        direction = -shortest / length
        trial = bounds.clip(x + radii * direction)
        if objective.fn(trial) < value - 0.1 * length * largest - rounding(value):
            return objective.descend(radii * direction, 1)
    return False


def _gradient(objective: Objective, x: Floats, radii: Floats) -> Floats | None:
    """Forward differences in units of the radii, at a step too short to cross many kinks."""
    value, rises = objective.fn(x), np.zeros_like(x)
    for j in np.flatnonzero(objective.bounds.lower < objective.bounds.upper):
        moved = x.copy()
        moved[j] += 1e-3 * radii[j] * (1 if x[j] + radii[j] <= objective.bounds.upper[j] else -1)
        rises[j] = (objective.fn(moved) - value) / (moved[j] - x[j]) * radii[j]
    return rises if math.isfinite(rises.sum()) else None


def _shortest(gradients: Floats, walls: Floats) -> Floats:
    """The shortest vector in the gradients' convex hull plus the cone of the walls' normals."""
    vectors = np.vstack([gradients, walls])
    counted = np.arange(len(vectors)) < len(gradients)
    target = np.append(np.zeros(vectors.shape[1]), 1.0)
    weights = optimize.lsq_linear(np.vstack([vectors.T, counted]), target, (0, np.inf), method="bvls").x
    return weights @ vectors / weights[counted].sum()
