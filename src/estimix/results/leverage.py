"""What a sandwich cannot see: the errors of a row or a cluster that alone decides some coefficient.

Such a unit has leverage one. The fit makes its score zero, so its variance must be borrowed from the others.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import linalg

from estimix.aliases import Floats
from estimix.design.table import listed
from estimix.design.ways import Ways
from estimix.results.clusters import UnitRows

NEGLIGIBLE = 1e-8  # a share of a sum of squares that may be only the noise of numerical derivatives
# Beside the largest, a variance below this may belong to a unit of leverage one. It is loose for a cluster's
# scores in a likelihood, which a penalty keeps a little way from zero.
SUSPECT_VARIANCE, SUSPECT_PENALISED_VARIANCE = 1e-7, 0.02
MATERIAL_SHARE = 0.01  # a coefficient is named if more than this share of its variance is borrowed


class ExactFit(NamedTuple):
    """Orthonormal directions, in columns, along which only one unit's rows vary; and which rows those are."""

    directions: Floats
    rows: np.ndarray


def is_nearly_singular(middle: Floats, floor: float, tolerance: float = SUSPECT_VARIANCE) -> bool:
    """Whether a variance is tiny beside ``floor`` or the largest, so that `borrow_variance` may have work."""
    shift = tolerance * max(floor, middle.diagonal().max())
    return bool(linalg.lapack.dpotrf(middle - shift * np.eye(len(middle)))[1])


def orthonormaliser(gram: Floats) -> tuple[Floats, Floats]:
    """What makes a matrix with this Gram matrix orthonormal, and the directions in which it is zero."""
    values, vectors = np.linalg.eigh(gram)
    is_seen = values > NEGLIGIBLE * values[-1]
    return vectors[:, is_seen] / np.sqrt(values[is_seen]), vectors[:, ~is_seen]


def exact_fits(design: UnitRows, to_orthonormal: Floats) -> list[ExactFit]:
    """The units of leverage one, with their directions in the coordinates of ``design``."""
    cluster, counts = design.cluster, design.counts
    if cluster is not None and counts is not None:
        design = design.scaled(np.sqrt(counts))
    basis = design.times(to_orthonormal).whole()
    leverages = np.einsum("ij,ij->i", basis, basis)
    if cluster is None:
        members = list(np.flatnonzero(leverages > 1 - NEGLIGIBLE)[:, None])
    else:
        candidates = np.flatnonzero(np.bincount(cluster, leverages) > 1 - NEGLIGIBLE)
        members = [np.flatnonzero(cluster == candidate) for candidate in candidates]
    found = []
    for rows in members:
        part = basis[rows]
        if len(rows) < part.shape[1]:  # the smaller of the two Gram matrices is quicker
            values, vectors = np.linalg.eigh(part @ part.T)
            vectors = part.T @ vectors
        else:
            values, vectors = np.linalg.eigh(part.T @ part)
        if values[-1] > 1 - NEGLIGIBLE:
            own = vectors[:, values > 1 - NEGLIGIBLE]
            sizes = np.sum((part @ own) ** 2, axis=1)
            directions = np.linalg.qr(to_orthonormal @ own)[0]
            found.append(ExactFit(directions, rows[sizes > NEGLIGIBLE * sizes.max()]))
    return found


def borrow_variance(
    middle: Floats, design: UnitRows, contrasts: Floats, variance: float | None, weights: Floats | None
) -> tuple[Floats, np.ndarray]:
    """``middle`` with the variance of exactly fitted units put back, and the coefficients that this changes.

    Parameters
    ----------
    middle
        A robust covariance, in coordinates in which the model's own is ``variance`` times the identity.
    design
        The regressors, or a likelihood's scores, in those coordinates and times the roots of ``weights``.
    contrasts
        Each coefficient, as a row in those coordinates.
    variance
        None for scores, which give it themselves.
    """
    if design.ways is not None:
        is_borrowed = np.zeros(len(contrasts), dtype=bool)
        for way in design.each_way():
            middle, is_changed = borrow_variance(middle, way, contrasts, variance, weights)
            is_borrowed |= is_changed
        return middle, is_borrowed
    gram = design.gram()
    to_orthonormal, unscored = orthonormaliser(gram)
    if variance is None:
        variance = float(np.median(np.sum(to_orthonormal**2, axis=0) ** -1)) if to_orthonormal.size else 1.0
    fits = exact_fits(design, to_orthonormal)
    if unscored.size:  # a row that is fitted exactly has no score to tell which it is
        fits.append(ExactFit(unscored, np.empty(0, dtype=np.intp)))
    if not fits:
        return middle, np.zeros(len(contrasts), dtype=bool)
    contrasts = unit_rows(contrasts)
    excess = _excess_for_each_row(middle / variance, design, contrasts, fits) if variance else 0.0
    columns = []
    for directions, rows in fits:
        size = len(rows) if design.counts is None else design.counts[rows].sum()
        wanted = variance * (1 + excess * max(size - 1, 0))
        if weights is not None:  # a sampling weight multiplies a score's variance, and a precision does not
            wanted *= max(1, weights[rows].mean() if rows.size else weights.max())
        values, vectors = np.linalg.eigh(directions.T @ middle @ directions)
        # A direction with no scores may be one that a penalty holds, as between an intercept and re().
        is_missed = values < (wanted if rows.size else variance) / 2
        columns.append(directions @ vectors * np.sqrt(np.where(is_missed, wanted - values, 0)))
    root = np.hstack(columns)
    middle = middle + root @ root.T
    borrowed = np.sum((contrasts @ root) ** 2, axis=1)
    return middle, borrowed > MATERIAL_SHARE * np.sum(contrasts @ middle * contrasts, axis=1)


def _excess_for_each_row(middle: Floats, design: UnitRows, contrasts: Floats, fits: list[ExactFit]) -> float:
    """The correlation r for which a sum over m rows of a cluster has 1 + (m - 1) r times the usual variance.

    A coefficient sets the exactly fitted cluster against others, as a treated state against its controls. The
    sandwich does see their side of that contrast, and so how much correlation adds to just such a sum. A sum
    along a regressor, such as the intercept, may show more, and the most counts.
    """
    if design.cluster is None:
        return 0.0
    unseen = np.linalg.qr(np.hstack([fit.directions for fit in fits]))[0]
    regressors = unit_rows(linalg.pinv(contrasts).T)
    candidates = np.vstack([contrasts, regressors])
    seen = candidates - candidates @ unseen @ unseen.T
    seen = unit_rows(seen[np.sum(seen**2, axis=1) > NEGLIGIBLE])
    sizes = np.bincount(design.cluster, design.counts)
    is_fitted = np.isin(np.arange(len(sizes)), [design.cluster[fit.rows[0]] for fit in fits if fit.rows.size])
    sizes = sizes if is_fitted.all() else sizes[~is_fitted]
    typical = sizes @ sizes / sizes.sum()
    if not len(seen) or typical == 1:
        return 0.0
    # The sandwich allows for one cluster's worth of fitting. The exact fit and the slopes take two more.
    effect = np.sum(seen @ middle * seen, axis=1).max() * (1 + 2 / len(sizes))
    return max(0.0, float(effect - 1) / (typical - 1))


def unit_rows(matrix: Floats) -> Floats:
    """Each row over its length. A row of zeros stays so."""
    lengths = np.hypot.reduce(matrix, axis=1, initial=0.0)
    return matrix / np.where(lengths > 0, lengths, 1)[:, None]


def borrowing_caution(
    names: Sequence[str], is_borrowed: np.ndarray, clustered: bool, ways: Ways | None = None
) -> str:
    """A sentence on the coefficients that `borrow_variance` changed, or ''."""
    if not is_borrowed.any():
        return ""
    if ways is not None:
        return (
            f"For {listed(np.array(names)[is_borrowed].tolist())} the multiway covariance is not positive "
            "definite, or misses a cluster that the model fits exactly. Their errors draw on one-way "
            "variances in its place."
        )
    unit, otherwise = ("cluster", ", or else as independent rows") if clustered else ("row", "")
    return (
        f"The errors of {listed(np.array(names)[is_borrowed].tolist())} depend on a {unit} of leverage one, "
        f"which the model fits exactly. It is taken to vary as the other {unit}s do{otherwise}."
    )
