"""The GMM methods, written once for linear and nonlinear moments."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from estimix.aliases import Floats
from estimix.design.algebra import invert_upper
from estimix.design.rank import triangular_factor
from estimix.moments.conditions import Conditions, Local, MomentVariance, SearchEnd, weighted_inverse
from estimix.optimize.derivatives import gradient
from estimix.optimize.minimize import minimize
from estimix.results.covariance import sandwich
from estimix.results.errors import Errors
from estimix.results.leverage import SUSPECT_VARIANCE
from estimix.results.multiway import MultiwayMeat, multiway_meat

METHODS = ("2sls", "liml", "one-step", "two-step", "iterated", "cue")
K_CLASS = ("2sls", "liml")
FIXED_WEIGHTS = (*K_CLASS, "one-step")
MAX_ITERATIONS = 500
MANY_PARAMETERS = 8  # from here a Hessian costs more than several gradients
# Changes in the estimates, in standard errors: one that ends the iteration, and one that is accepted
# if rounding keeps it from getting any smaller.
SETTLED, NEGLIGIBLE = 1e-9, 1e-5


class Estimate(NamedTuple):
    """An estimate with covariance ``frame @ middle @ frame.T``. ``fault`` is why not to trust it."""

    point: Floats
    frame: Floats
    middle: Floats
    j_stat: float
    width: float | None
    weighting_width: float | None
    fault: str
    crossed: "Crossed | None" = None


class Crossed(NamedTuple):
    """A multiway meat, and what takes the frame's coordinates to its own."""

    meat: MultiwayMeat
    R: Floats

    def is_changed(self, middle: Floats, contrasts: Floats) -> np.ndarray:
        return self.meat.is_changed(sandwich(self.R, middle), contrasts @ np.linalg.inv(self.R))


def estimate(
    conditions: Conditions, method: str, errors: Errors, whitener: Floats, start: Floats
) -> Estimate:
    """Runs a method, whose first step weights the moments by ``whitener.T @ whitener``."""
    found, weighting = locate(conditions, method, errors, whitener, start)
    if method == "cue" and weighting is not None:
        errors = errors._replace(width=weighting.width)

    local, spread = conditions.linearise(found.point), conditions.spread(found.point, errors)
    if local.fault:
        unknown = np.full(local.frame.shape, np.nan)
        return Estimate(found.point, local.frame, unknown, math.nan, spread.width, None, local.fault)
    if weighting is not None:
        whitener = spread.whitener()
        j_stat = _squared_length(weighting.whitener() @ local.total)
    elif conditions.n_moments == len(start):
        whitener, j_stat = local.scaling, 0.0
    else:
        j_stat = _j_for_any_weights(local, spread)
    bread = weighted_inverse(whitener, local.jacobian)
    half, crossed = bread @ spread.root, None
    middle = half @ half.T
    if spread.scores is not None:
        R = triangular_factor([local.scaling @ local.jacobian])
        crossed = Crossed(multiway_meat(spread.scores.times((R @ bread).T), SUSPECT_VARIANCE), R)
        if weighting is None:  # the parameters' own scores seldom need the repair that the moments' may
            middle = sandwich(invert_upper(R), crossed.meat.middle)
    return Estimate(
        found.point,
        local.frame,
        middle,
        j_stat,
        spread.width,
        None if weighting is None else weighting.width,
        found.fault,
        crossed,
    )


def locate(
    conditions: Conditions, method: str, errors: Errors, whitener: Floats, start: Floats
) -> tuple[SearchEnd, MomentVariance | None]:
    """A method's estimate without its covariance, and the spread that weighted it, if one did."""
    found = conditions.minimise(whitener, start)
    if conditions.n_moments == len(start) or method in FIXED_WEIGHTS:
        return found, None
    return _reweigh(conditions, method, errors, found)


def _reweigh(
    conditions: Conditions, method: str, errors: Errors, first: SearchEnd
) -> tuple[SearchEnd, MomentVariance]:
    """An efficient estimate, and the spread that weighted it."""
    weighting = conditions.spread(first.point, errors)
    second = conditions.minimise(weighting.whitener(), first.point)
    if method == "iterated":
        last, weighting = _iterate(conditions, errors, second, weighting)
        return last if last.fault else _unless_beaten(
            conditions, weighting.whitener(), last, first
        ), weighting
    # The last iterate does not depend on the first step, but other estimates do, if only by the bandwidth.
    if method == "cue":
        errors = errors._replace(width=weighting.width)
        second = _update_continuously(conditions, errors, first.point, second.point)
        weighting = conditions.spread(second.point, errors)
    if first.fault and (method == "two-step" or weighting.width is not None):
        advice = "Rescale the moments, or use method='iterated', which does not depend on that step."
        second = SearchEnd(second.point, second.fault or f"In the first step: {first.fault} {advice}")
    return second, weighting


def _iterate(
    conditions: Conditions, errors: Errors, found: SearchEnd, weighting: MomentVariance
) -> tuple[SearchEnd, MomentVariance]:
    previous = point = found.point
    change, pace = math.inf, 1.0
    for _ in range(MAX_ITERATIONS):
        if found.fault:
            return found, weighting
        weighting = conditions.spread(point, errors)
        whitener = weighting.whitener()
        found = conditions.minimise(whitener, point)
        total = conditions.total(point)
        moved = whitener @ (conditions.total(found.point) - total)
        last_change, change = change, float(np.linalg.norm(moved))
        if change < SETTLED or last_change <= change < NEGLIGIBLE:
            return found, weighting
        # Updates can overshoot and cycle. Shorter ones have the same fixed point.
        if change > 0.9 * last_change and moved @ whitener @ (total - conditions.total(previous)) < 0:
            pace = max(pace / 2, 1 / 8)
        previous, point = point, found.point if pace == 1 else point + pace * (found.point - point)
    fault = (
        f"After {MAX_ITERATIONS} updates of the weight matrix the estimates still move by {change:.2g} "
        "standard errors. The moments may be weak or contradictory; try method='two-step'."
    )
    return SearchEnd(found.point, fault), weighting


def _unless_beaten(conditions: Conditions, whitener: Floats, last: SearchEnd, first: SearchEnd) -> SearchEnd:
    """Each update starts from the last, so the iteration can drift along with a merely local minimum."""
    rival = conditions.minimise(whitener, first.point)
    ours, theirs = (_squared_length(whitener @ conditions.total(each.point)) for each in (last, rival))
    if rival.fault or theirs > 0.999 * ours - 1e-3:
        return last
    fault = (
        f"The iteration settled on a local minimum, where J is {ours:.3g}, but its own weights give "
        f"{theirs:.3g} elsewhere. The moments may be weak; try method='two-step'."
    )
    return SearchEnd(last.point, fault)


def _update_continuously(conditions: Conditions, errors: Errors, first: Floats, second: Floats) -> SearchEnd:
    """The minimum reached from the first step, unless the two-step estimate leads to a better one."""
    found = _cue_from(conditions, errors, first)
    if (
        found.fault
        or _cue_value(conditions, errors, second) < _cue_value(conditions, errors, found.point) - 1e-8
    ):
        other = _cue_from(conditions, errors, second)
        if not other.fault:
            return other
    return found


def _cue_from(conditions: Conditions, errors: Errors, start: Floats) -> SearchEnd:
    local = conditions.linearise(start)
    if local.fault:
        return SearchEnd(start, local.fault)
    frame = unit_frame(local, conditions.spread(start, errors).whitener())
    exact = conditions.cue_gradient(errors)

    def value(t: Floats) -> float:
        return _cue_value(conditions, errors, start + frame @ t)

    def slope(t: Floats) -> Floats:
        return gradient(value, t) if exact is None else exact(start + frame @ t) @ frame

    if len(start) >= MANY_PARAMETERS and (t := _contract(slope, len(start))) is not None:
        return SearchEnd(start + frame @ t)
    origin, given = np.zeros(len(start)), None if exact is None else slope
    found = minimize(value, origin, gradient=given, method="newton", names=conditions.names)
    return SearchEnd(start + frame @ found.x, "" if found.converged else found.message)


def _contract(slope: Callable[[Floats], Floats], size: int) -> Floats | None:
    """A minimum by plain gradient steps, or None if they do not shrink quickly.

    In a large sample the criterion's Hessian is nearly 2I in a unit frame, so it need not be measured.
    Saddles and maxima repel these steps, so a point that they settle on from a random start is a minimum.
    """
    t, last = fixed_directions(size)[0] / 10, math.inf
    while True:
        step = slope(t) / 2
        length = float(np.linalg.norm(step))
        if length < 100 * SETTLED:
            return t - step
        if not length < 0.7 * last:
            return None
        t, last = t - step, length


def fixed_directions(size: int) -> Floats:
    """Two directions that bear no relation to any model, and are the same in every run."""
    return np.random.default_rng(0).normal(size=(2, size))


def _cue_value(conditions: Conditions, errors: Errors, point: Floats) -> float:
    total = conditions.total(point)
    if not np.isfinite(total).all():
        return math.inf
    whitener = conditions.spread(point, errors).inverse_root
    return math.inf if whitener is None else _squared_length(whitener @ total)


def unit_frame(local: Local, whitener: Floats) -> Floats:
    """Directions that move the whitened moments by one unit, at right angles to each other."""
    return local.frame @ invert_upper(triangular_factor([whitener @ local.jacobian]))


def _j_for_any_weights(local: Local, spread: MomentVariance) -> float:
    """The efficient criterion after one Newton step, which is chi-squared whatever the weights were."""
    if spread.inverse_root is None:
        return math.nan
    step = weighted_inverse(spread.inverse_root, local.jacobian) @ local.total
    return _squared_length(spread.inverse_root @ (local.total - local.jacobian @ step))


def _squared_length(vector: Floats) -> float:
    return float(vector @ vector)
