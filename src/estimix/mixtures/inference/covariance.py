"""The covariance of a mixture's estimates: the inverse observed information, or a sandwich round it."""

from collections.abc import Iterator

import numpy as np
from scipy.linalg.lapack import dpotrf, dpotri

from estimix.aliases import Floats, Ints
from estimix.mixtures.model.layout import TAIL
from estimix.mixtures.model.parameters import softmax, table_jacobian, user_table
from estimix.mixtures.search.objective import Surface
from estimix.results.covariance import cluster_sums, meat, zero_by_construction

CHUNK_ROWS = 16_384
ROUNDING = 1e-12  # of a sandwich, relative to the inverse information


def theta_covariance(
    surface: Surface,
    theta: Floats,
    information: Floats,
    kind: str,
    cluster: Ints | None,
    counts: Floats | None,
) -> Floats:
    """The covariance of the flattened theta, all NaN if there is none. An infinite df is treated as known.

    ``counts`` are the rows' frequency weights.
    """
    layout = surface.layout
    inside = np.ones(layout.free, dtype=bool)
    if layout.estimates_df:
        inside[layout.slots[theta[:, TAIL] == 0, TAIL]] = False
    spread = layout.spread[:, inside]
    information = information[inside][:, inside]
    if kind == "hessian":
        return spread @ _inverse(information) @ spread.T
    # As an estimate of the information, the outer product takes every weight as a count.
    meat_counts = surface.sample.weights if kind == "opg" else counts
    middle = spread.T @ _meat(surface, theta, cluster, meat_counts) @ spread
    if surface.penalised:
        effect = 1.0 if kind == "opg" else surface.sample.design_effect
        middle += effect * _penalty_curvature(surface, theta, information, spread)
    if kind == "opg":
        return spread @ _inverse(middle) @ spread.T
    bread = spread @ _inverse(information)
    return bread @ middle @ bread.T


def singularity(kind: str, covariance: Floats) -> str:
    """Why a maximum has no standard errors, or '' if it has them."""
    if kind != "opg" or not np.isnan(covariance).all():
        return ""
    return 'The outer product of the scores is singular, so there are no standard errors. Try cov="hessian".'


def vanishing_errors(surface: Surface, theta: Floats, sandwich: Floats, plain: Floats) -> str:
    """A caution if errors from the ``sandwich`` are mere rounding beside the information's, or ''."""
    layout, sample = surface.layout, surface.sample
    jacobian = table_jacobian(user_table(theta, layout, sample), layout, sample)[layout.positions]
    with np.errstate(over="ignore", invalid="ignore"):
        robust, classical = (((jacobian @ each) * jacobian).sum(axis=1) for each in (sandwich, plain))
    return zero_by_construction(layout.names, robust < ROUNDING * classical)


def _penalty_curvature(surface: Surface, theta: Floats, information: Floats, spread: Floats) -> Floats:
    """The positive part of the penalty's Hessian, which counts as data in the middle of a sandwich.

    Where the penalty alone holds a parameter, as at zero skew or a separating gate, the rows' scores do not
    vary along it. Without this term the sandwich would call it known exactly.
    """
    hessian = surface.likelihood.evaluate(theta.ravel(), 2)[2]
    curvature = information + spread.T @ hessian @ spread
    if not np.isfinite(curvature).all():
        return curvature
    values, vectors = np.linalg.eigh(curvature)
    return (vectors * values.clip(0)) @ vectors.T


def _inverse(matrix: Floats) -> Floats:
    factor, failed = dpotrf(matrix, lower=True)
    if failed or not np.isfinite(factor).all():
        return np.full_like(matrix, np.nan)
    lower = dpotri(factor, lower=True)[0]
    return lower + lower.T - np.diag(lower.diagonal())


def _meat(surface: Surface, theta: Floats, cluster: Ints | None, counts: Floats | None) -> Floats:
    if cluster is None:
        total = np.zeros((theta.size, theta.size))
        for rows, scores in _scores(surface, theta):
            if counts is not None:
                scores /= np.sqrt(counts[rows, None])
            total += meat(scores, "robust")
        return total
    sums = np.zeros((cluster.max() + 1, theta.size))
    for rows, scores in _scores(surface, theta):
        present, codes = np.unique(cluster[rows], return_inverse=True)
        sums[present] += cluster_sums(scores, codes)
    return meat(sums, "cluster", np.arange(len(sums)))


def _scores(surface: Surface, theta: Floats) -> Iterator[tuple[slice, Floats]]:
    """Each row's gradient times its whole weight, a chunk at a time."""
    sample, gate = surface.sample, surface.layout.span["gate"]
    for start in range(0, sample.rows, CHUNK_ROWS):
        rows = slice(start, min(start + CHUNK_ROWS, sample.rows))
        scores = surface.likelihood.scores(theta.ravel(), rows.start, rows.stop)
        columns = sample.matrix("gate")[:, rows]
        proportions = softmax(theta[:, gate] @ columns, axis=0)
        if sample.weights is not None:
            proportions *= sample.weights[rows]
        for j in range(1, len(theta)):
            scores[j * theta.shape[1] :][gate] -= proportions[j] * columns
        yield rows, scores.T
