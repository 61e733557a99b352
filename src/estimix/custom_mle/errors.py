"""The covariance of estimates from a user's log-likelihood, by numerical derivatives."""

import math
from collections.abc import Callable

import numpy as np

from estimix.aliases import Floats, Ints
from estimix.custom_mle.fit import Uncertainty
from estimix.custom_mle.model import FunctionModel
from estimix.optimize import derivatives
from estimix.optimize.lines import FIRST_STEP
from estimix.optimize.minimize import Minimum
from estimix.results.calibration import calibrate_scores
from estimix.results.clusters import UnitRows
from estimix.results.covariance import COLLINEAR, inverse_root, likelihood_covariance, sandwich
from estimix.results.leverage import borrowing_caution

_NO_CURVATURE = (
    "The log-likelihood has no clear second derivatives at its maximum, so there are no standard errors. "
    'If it has kinks, use cov="opg" or bootstrap().'
)
_NO_SCORES = (
    "The rows' scores are not finite, or are collinear, so there are no standard errors of this kind."
)


def uncertainty(model: FunctionModel, found: Minimum) -> Uncertainty:
    """In the covariance, a fixed parameter gets 0, and one on a bound NaN."""
    x, (lower, upper) = found.x, model.bounds
    matrix = np.full((len(x), len(x)), np.nan)
    is_fixed = lower == upper
    matrix[is_fixed] = matrix[:, is_fixed] = 0
    free = model.bounds.inside(x)
    if not found.converged or not free.size:
        return Uncertainty(matrix)
    design, kind = model.likelihood.design, model.cov
    weights = None if design is None else design.weighting().relative
    with np.errstate(all="ignore"):
        # All is worked out along `steps`, where it is well-conditioned, and then mapped to the parameters.
        steps, information, find_scores = _derivatives(model, found, free)
        if kind != "opg" and inverse_root(information, COLLINEAR) is None:
            return Uncertainty(matrix, _NO_CURVATURE)
        values = np.empty((0, len(free))) if kind == "hessian" else find_scores()
        scores = UnitRows.of(values, model.cluster, model.freq_weights, model.ways)
        inner, is_borrowed = likelihood_covariance(kind, information, scores, weights, steps.T)
        if inner is None or not np.isfinite(block := sandwich(steps[:, free].T, inner)).all():
            return Uncertainty(matrix, _NO_SCORES)
    matrix[free[:, None], free] = block
    if kind in ("hessian", "opg"):
        return Uncertainty(matrix)
    caution = borrowing_caution(model.names, is_borrowed, model.cluster is not None, model.ways)
    root = inverse_root(information, 0)
    assert root is not None
    df = math.inf if model.cluster is None else int(model.cluster.max())
    return Uncertainty(matrix, "", caution, calibrate_scores(scores.times(root), steps.T @ root, df, weights))


def _derivatives(
    model: FunctionModel, found: Minimum, free: Ints
) -> tuple[Floats, Floats | None, Callable[[], Floats]]:
    """Directions in rows; the information along them, if there is any; and a way to get the rows' scores."""
    x, bounds, values = found.x, model.bounds, model.likelihood.values
    if found.curvature is not None:
        return found.steps, found.curvature, lambda: derivatives.along(values, x, found.steps)
    local = derivatives.curvature(model.objective, x, found.steps, bounds)
    gaps = np.minimum(x - bounds.lower, bounds.upper - x)[free]
    is_cramped = (gaps < np.maximum(FIRST_STEP * np.abs(x), 4 * np.abs(local.steps).max(axis=0))[free]).any()
    if local.doubt < (1e-4 if is_cramped else 0.05):
        return local.steps, local.matrix, lambda: derivatives.along(values, x, local.steps)
    information = None
    if is_cramped and found.smooth:
        information = derivatives.hessian(model.objective, x, bounds)[np.ix_(free, free)]
    return np.eye(len(x))[free], information, lambda: derivatives.jacobian(values, x, bounds)[:, free]
