"""Judges an end point that no quadratic model describes: a kink, a quartic bowl, a plateau or a trough.

Such a point is a minimum if the objective rises when a parameter is pushed either way and the others
are optimised again. A straight probe would not do, for it climbs the wall of a curved, level trough.
"""

import math
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
from scipy import linalg

from estimix.aliases import Floats
from estimix.optimize.newton import Ending, Newton
from estimix.optimize.objective import Stopped, TrackedFunction, rounding
from estimix.optimize.searches import Rescaled, follow_gradient, restarted_simplex

_PUSH = 0.03
_MOST_SUSPECTS = 4


def suspects(newton: Newton) -> list[int]:
    """The parameters along which the objective is least surely curved."""
    found, model = newton.loose[:_MOST_SUSPECTS], newton.model
    if newton.ending is Ending.PROVED or model is None:
        return found
    axes = zip(newton.free().tolist(), newton.axes(), strict=True)
    level = [j for j, line in axes if min(line.ahead, line.behind) <= line.noise]
    directions = np.array([model.least_curved(), *(line.step for line in model.lines if not line.regular)])
    directions /= newton.objective.size
    directions /= np.abs(directions).max(axis=1, keepdims=True) + 1e-300
    order = linalg.qr(np.nan_to_num(directions), mode="r", pivoting=True)[1][: len(directions)]
    return list(dict.fromkeys([*level[:_MOST_SUSPECTS], *order[:_MOST_SUSPECTS].tolist(), *found]))


def objection(objective: TrackedFunction, parameters: Sequence[int], names: Sequence[str]) -> str | None:
    """Why the current point is no isolated minimum, or None. Moves to any better point that it meets."""
    if not parameters:
        return None
    x, value, bounds = objective.x, objective.value, objective.bounds
    noise = 10 * _noise(objective)
    for j in parameters:
        for sign in (1, -1):
            pushed, straight = _push(objective, j, sign)
            if pushed[j] == x[j]:
                continue
            if straight == math.inf:
                return (
                    f"The search took {names[j]!r} to the edge of the region where the objective is finite. "
                    "The objective may be unbounded there; if it is not, give that edge in bounds."
                )
            lowest_at, lowest, exact = _profile(objective, pushed, straight, j, value + noise)
            # A search that proved nothing may have stopped a little above the trough's floor.
            margin = noise + (1e-12 if exact else 1e-6) * abs(straight - value)
            if lowest < value - margin:
                objective.move(lowest_at, lowest)
                return (
                    f"The objective is still improving as {names[j]!r} changes; it may have no {{optimum}}."
                )
            # A bound close by cuts the push short, and with it the rise.
            on_bound = pushed[j] in (bounds.lower[j], bounds.upper[j])
            cut_short = on_bound and abs(pushed[j] - x[j]) < 0.1 * _distance(objective, j)
            if lowest <= value + margin and not cut_short:
                return (
                    f"The objective is flat in a direction that involves {names[j]!r}: "
                    "that parameter is not identified, or its best value is infinite."
                )
    return None


def _noise(objective: TrackedFunction) -> float:
    """The spread of the objective over moves too small to matter."""
    x = objective.x
    shifts = np.random.default_rng(0).standard_normal((6, len(x)))
    for share in (1e-13, 1e-9, 1e-6):  # a function that works in single precision ignores the first two
        values = np.array([objective.fn(objective.bounds.clip(x + share * x * shift)) for shift in shifts])
        if spread := np.abs(values[np.isfinite(values)] - objective.value).max(initial=0):
            break
    return max(float(spread), rounding(objective.value))


def _distance(objective: TrackedFunction, j: int) -> float:
    return _PUSH * min(objective.size[j], objective.bounds.upper[j] - objective.bounds.lower[j])


def _push(objective: TrackedFunction, j: int, sign: int) -> tuple[Floats, float]:
    """The current point with one parameter moved, less far if the domain ends, and its value."""
    pushed = objective.x.copy()
    for share in (1, 1e-1, 1e-2, 1e-3):
        pushed[j] = objective.x[j] + sign * share * _distance(objective, j)
        pushed = objective.bounds.clip(pushed)
        if (value := objective.fn(pushed)) < math.inf:
            break
    return pushed, value


def _profile(
    outer: TrackedFunction, start: Floats, value: float, j: int, enough: float
) -> tuple[Floats, float, bool]:
    """The lowest point with parameter ``j`` held, its value, and whether it was proved a minimum.

    The search ends early below ``enough``.
    """
    others = np.arange(len(start)) != j
    if not others.any() or value <= enough:
        return start, value, True

    def whole(z: Floats) -> Floats:
        x = start.copy()
        x[others] = z
        return x

    bounds = outer.bounds.take(others)
    size = len(start)
    budget = 2000 + 200 * size + 10 * size**2
    inner = TrackedFunction(lambda z: outer.fn(whole(z)), start[others], value, bounds, budget)
    inner.typical = outer.size[others]
    newton, exact = Newton(inner), False
    with suppress(Stopped):
        follow_gradient(Rescaled(newton), "bfgs")
        exact = inner.value <= enough or newton.run(30) is Ending.PROVED
        if not exact and inner.value > enough:
            restarted_simplex(newton, 3, 1e-9)
    outer.fn(start)  # raises if it was the outer budget that stopped the search
    return whole(inner.x), inner.value, exact
