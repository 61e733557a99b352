"""Limited-information maximum likelihood: the k-class estimator whose k is the least variance ratio."""

import math

import numpy as np
from scipy import linalg

from estimix.aliases import Floats
from estimix.design import algebra
from estimix.design.rank import triangular_factor
from estimix.moments.first_stage import excluded_directions
from estimix.moments.instruments import InstrumentQR, LinearConditions, spread_factor
from estimix.moments.methods import Crossed, Estimate
from estimix.results.covariance import sandwich
from estimix.results.errors import Errors

NOTHING_LEFT = 1e-12  # of a sum of squares. If the instruments leave no more, every k gives one estimate


def kappa(factors: InstrumentQR) -> float:
    """The least ratio of the residual squares without the excluded instruments to those with them."""
    if factors.q == factors.regressors.shape[1]:
        return 1.0
    columns = factors.outcomes()
    explained = excluded_directions(factors).T @ columns[: factors.q]
    whole = triangular_factor([np.vstack([explained, columns[factors.q :]])])
    left = 1 - linalg.svdvals(explained @ algebra.invert_upper(whole))[-1] ** 2
    return float(1 / left) if left > NOTHING_LEFT else 1.0


def solve(conditions: LinearConditions) -> tuple[Floats, Floats]:
    """The point, and the inverse of X'(I - k M)X for the orthonormal X, where M takes out the instruments."""
    factors, k = conditions.factors, kappa(conditions.factors)
    _, cosines, axes = np.linalg.svd(factors.correlations, full_matrices=False)
    curvatures = 1 - k * (1 - cosines**2)
    if not curvatures[-1] > NOTHING_LEFT * cosines[-1] ** 2:
        raise ValueError("LIML has no finite estimate, as the instruments are too weak. Use method='2sls'.")
    bread = (axes.T / curvatures) @ axes
    on_regressors = conditions.weighting.dot(conditions.origin_residuals, conditions.X) @ factors.inverse
    return bread @ (k * conditions.origin_total @ factors.correlations + (1 - k) * on_regressors), bread


def estimate(conditions: LinearConditions, errors: Errors) -> Estimate:
    """Under "iid" the covariance is for errors of variance 1. There is no J."""
    point, bread = solve(conditions)
    frame, factors, weighting = np.eye(len(point)), conditions.factors, conditions.weighting
    if errors.kind == "iid":
        return Estimate(point, frame, bread, math.nan, None, None, "")
    Q, R = np.linalg.qr(factors.correlations)
    scores = conditions.basis @ Q * weighting.weigh(conditions.residuals(point))[:, None]
    scores *= math.sqrt(spread_factor(conditions.design, errors))
    loadings, crossed, width = bread @ R.T, None, None
    if errors.ways is None:
        basis = algebra.bandwidth_basis(R @ factors.R, conditions.X)
        meat, width = errors.meat(scores, conditions.design.cluster, weighting.counts, basis)
    else:
        crossed = Crossed(errors.multiway(scores, weighting.counts), linalg.inv(loadings))
        meat = crossed.meat.middle
    return Estimate(point, frame, sandwich(loadings, meat), math.nan, width, None, "", crossed)
