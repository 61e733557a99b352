"""The covariance of estimates from a user's log-likelihood, by numerical derivatives."""

from collections.abc import Callable

import numpy as np

from estimix.aliases import Floats, Ints
from estimix.custom_mle.model import FunctionModel
from estimix.optimize import derivatives
from estimix.optimize.lines import FIRST_STEP
from estimix.optimize.minimize import Minimum
from estimix.results.covariance import meat

_NO_CURVATURE = (
    "The log-likelihood has no clear second derivatives at its maximum, so there are no standard errors. "
    'If it has kinks, use cov="opg" or bootstrap().'
)
_NO_SCORES = (
    "The rows' scores are not finite, or are collinear, so there are no standard errors of this kind."
)


def covariance(model: FunctionModel, found: Minimum) -> tuple[Floats, str]:
    """The covariance, and why there is none, or ''. A fixed parameter gets 0, and one on a bound NaN."""
    x, (lower, upper) = found.x, model.bounds
    matrix = np.full((len(x), len(x)), np.nan)
    is_fixed = lower == upper
    matrix[is_fixed] = matrix[:, is_fixed] = 0
    free = model.bounds.inside(x)
    if not found.converged or not free.size:
        return matrix, ""
    with np.errstate(all="ignore"):
        # All is worked out along `steps`, where it is well-conditioned, and then mapped to the parameters.
        steps, information, scores = _derivatives(model, found, free)
        spread = None if model.cov == "hessian" else _spread(model, scores())
        bread = _inverse(spread if model.cov == "opg" else information)
        if bread is None:
            return matrix, _NO_SCORES if model.cov == "opg" else _NO_CURVATURE
        inner = bread if spread is None or model.cov == "opg" else bread @ spread @ bread
        block = steps[:, free].T @ inner @ steps[:, free]
    if not np.isfinite(block).all():
        return matrix, _NO_SCORES
    matrix[free[:, None], free] = (block + block.T) / 2
    return matrix, ""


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


def _spread(model: FunctionModel, scores: Floats) -> Floats:
    """The variance of the total score; for "opg", the information that it estimates."""
    counts, multipliers = model.freq_weights, model.likelihood.multipliers
    if model.cov == "opg":
        return meat(scores, "robust", freq_weights=multipliers)
    if multipliers is not None:
        scores = scores * (multipliers if counts is None else multipliers / counts)[:, None]
    return meat(scores, "cluster" if model.cov == "cluster" else "robust", model.cluster, freq_weights=counts)


def _inverse(matrix: Floats | None) -> Floats | None:
    """The inverse of a matrix that is clearly positive definite, whatever its units; otherwise None."""
    if matrix is None or not (np.isfinite(matrix).all() and (matrix.diagonal() > 0).all()):
        return None
    root = np.sqrt(matrix.diagonal())
    values, vectors = np.linalg.eigh(matrix / root / root[:, None])
    return (vectors / values) @ vectors.T / root / root[:, None] if values[0] > 1e-10 else None
