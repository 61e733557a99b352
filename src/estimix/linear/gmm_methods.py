"""The GMM methods, written once for linear and nonlinear moments."""

import math
from typing import NamedTuple

import numpy as np

from estimix.aliases import Floats
from estimix.linear.algebra import invert_upper
from estimix.linear.conditions import Conditions, Found, Local, Spread, weighted_inverse
from estimix.linear.errors import Errors
from estimix.optimize.minimize import minimize

METHODS = ("2sls", "one-step", "two-step", "iterated", "cue")
FIXED_WEIGHTS = ("2sls", "one-step")
MAX_ITERATIONS = 500
# Changes in the estimates, in standard errors: one that ends the iteration, and one that is accepted
# if rounding keeps it from getting any smaller.
SETTLED, NEGLIGIBLE = 1e-9, 1e-5


class Estimate(NamedTuple):
    """A GMM estimate. Its covariance is ``frame @ middle @ frame.T``, and ``fault`` is why not to trust it."""

    point: Floats
    frame: Floats
    middle: Floats
    j_stat: float
    width: float | None
    weighting_width: float | None
    fault: str


def estimate(
    conditions: Conditions, method: str, errors: Errors, whitener: Floats, start: Floats
) -> Estimate:
    """Runs a method, whose first step weights the moments by ``whitener.T @ whitener``."""
    found = conditions.minimise(whitener, start)
    is_exact = conditions.n_moments == len(start)
    weighting = None
    if not (is_exact or method in FIXED_WEIGHTS):
        found, weighting = _reweigh(conditions, method, errors, found)
        if method == "cue":
            errors = errors._replace(width=weighting.width)

    local, spread = conditions.linearise(found.point), conditions.spread(found.point, errors)
    if weighting is not None:
        whitener = spread.whitener()
        j_stat = _squared_length(weighting.whitener() @ local.total)
    elif is_exact:
        whitener, j_stat = local.scaling, 0.0
    else:
        j_stat = _j_for_any_weights(local, spread)
    half = np.full(local.jacobian.T.shape, np.nan)
    if not local.fault:
        half = weighted_inverse(whitener, local.jacobian) @ spread.root
    return Estimate(
        found.point,
        local.frame,
        half @ half.T,
        j_stat,
        spread.width,
        None if weighting is None else weighting.width,
        local.fault or found.fault,
    )


def _reweigh(conditions: Conditions, method: str, errors: Errors, first: Found) -> tuple[Found, Spread]:
    """An efficient estimate, and the spread that weighted it."""
    weighting = conditions.spread(first.point, errors)
    second = conditions.minimise(weighting.whitener(), first.point)
    if method == "iterated":
        return _iterate(conditions, errors, second, weighting)
    # The last iterate does not depend on the first step, but other estimates do, if only by the bandwidth.
    if method == "cue":
        errors = errors._replace(width=weighting.width)
        second = _update_continuously(conditions, errors, first.point, second.point)
        weighting = conditions.spread(second.point, errors)
    if first.fault and (method == "two-step" or weighting.width is not None):
        second = Found(second.point, second.fault or f"In the first step: {first.fault}")
    return second, weighting


def _iterate(conditions: Conditions, errors: Errors, found: Found, weighting: Spread) -> tuple[Found, Spread]:
    change = math.inf
    for _ in range(MAX_ITERATIONS):
        if found.fault:
            return found, weighting
        previous, last_change = found.point, change
        weighting = conditions.spread(previous, errors)
        whitener = weighting.whitener()
        found = conditions.minimise(whitener, previous)
        change = float(
            np.linalg.norm(whitener @ (conditions.total(found.point) - conditions.total(previous)))
        )
        if change < SETTLED or last_change <= change < NEGLIGIBLE:
            return found, weighting
    fault = (
        f"After {MAX_ITERATIONS} updates of the weight matrix the estimates still move by {change:.2g} "
        "standard errors. The moments may be weak or contradictory; try method='two-step'."
    )
    return Found(found.point, fault), weighting


def _update_continuously(conditions: Conditions, errors: Errors, first: Floats, second: Floats) -> Found:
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


def _cue_from(conditions: Conditions, errors: Errors, start: Floats) -> Found:
    local = conditions.linearise(start)
    if local.fault:
        return Found(start, local.fault)
    frame = unit_frame(local, conditions.spread(start, errors).whitener())
    gradient = conditions.cue_gradient(errors)
    found = minimize(
        lambda t: _cue_value(conditions, errors, start + frame @ t),
        np.zeros(len(start)),
        gradient=None if gradient is None else lambda t: gradient(start + frame @ t) @ frame,
        method="newton",
        names=conditions.names,
    )
    return Found(start + frame @ found.x, "" if found.converged else found.message)


def _cue_value(conditions: Conditions, errors: Errors, point: Floats) -> float:
    total = conditions.total(point)
    if not np.isfinite(total).all():
        return math.inf
    whitener = conditions.spread(point, errors).inverse_root
    return math.inf if whitener is None else _squared_length(whitener @ total)


def unit_frame(local: Local, whitener: Floats) -> Floats:
    """Directions that move the whitened moments by one unit, at right angles to each other."""
    return local.frame @ invert_upper(np.linalg.qr(whitener @ local.jacobian, mode="r"))


def _j_for_any_weights(local: Local, spread: Spread) -> float:
    """The efficient criterion after one Newton step, which is chi-squared whatever the weights were."""
    if spread.inverse_root is None or local.fault:
        return math.nan
    step = weighted_inverse(spread.inverse_root, local.jacobian) @ local.total
    return _squared_length(spread.inverse_root @ (local.total - local.jacobian @ step))


def _squared_length(vector: Floats) -> float:
    return float(vector @ vector)
