"""Rows and clusters that have leverage one only together with absorbed effects.

One treated state, beside state and year effects, is such a cluster. The within regressors do not show that
its score is zero. With the few combinations of the effects that take part put back as columns, they do.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import linalg

from estimix.aliases import Floats, Ints
from estimix.results.calibration import DummyProjection
from estimix.results.clusters import UnitRows
from estimix.results.leverage import NEGLIGIBLE

# One unit set against one other has half the leverage of that regressor, and against more has more.
SUSPECT_LEVERAGE = 1 / 3
EXACT = 1e-11  # of one less the leverage; well inside what `exact_fits` asks
MOST_STEPS, PROGRESS = 60, 0.6  # a step must cut the distance from an exact fit by this factor


class Completed(NamedTuple):
    """Orthonormal regressors with those combinations after them, and the effects that are still left out.

    ``lift`` takes the regressors' scores to those of all the columns, given that the units' own are zero.
    """

    rows: UnitRows
    effects: DummyProjection
    lift: Floats

    def padded(self, contrasts: Floats) -> Floats:
        return np.pad(contrasts, ((0, 0), (0, len(self.lift) - contrasts.shape[1])))


def complete(rows: UnitRows, effects: DummyProjection) -> Completed | None:
    """None if there is no such unit. ``rows`` holds orthonormal within regressors."""
    if not (suspects := _suspects(rows)):
        return None
    whole = rows.whole()
    roots = np.ones(len(whole)) if rows.counts is None else np.sqrt(rows.counts)
    basis = whole * roots[:, None]

    def explained(columns: Floats) -> Floats:
        return effects.explained(columns / roots) * roots

    fitted = np.vstack([_exactly_fitted(basis, members, explained) for members in suspects])
    if not fitted.size:
        return None
    on_regressors = fitted @ basis
    left, sizes, hidden = np.linalg.svd(fitted - on_regressors @ basis.T, full_matrices=False)
    if not (is_hidden := sizes**2 > NEGLIGIBLE).any():
        return None
    hidden = hidden[is_hidden] / roots
    lift = np.vstack([np.eye(basis.shape[1]), -(left[:, is_hidden] / sizes[is_hidden]).T @ on_regressors])
    rest = effects._replace(
        explained=lambda given: effects.explained(given) - given * roots**2 @ hidden.T @ hidden
    )
    return Completed(
        UnitRows.of(np.hstack([whole, hidden.T]), rows.cluster, rows.counts, rows.ways), rest, lift
    )


def _suspects(rows: UnitRows) -> list[Ints]:
    """The rows of each unit that has much of the regressors' leverage."""
    leverages = np.concatenate([np.einsum("ij,ij->i", part, part) for _, part in rows.chunks()])
    if rows.cluster is None:
        leverages = leverages if rows.counts is None else leverages * (rows.counts == 1)
        return list(np.flatnonzero(leverages > SUSPECT_LEVERAGE)[:, None])
    leverages = leverages if rows.counts is None else leverages * rows.counts
    return [
        np.flatnonzero(cluster == unit)
        for cluster in (rows.ways.codes if rows.ways else [rows.cluster])
        for unit in np.flatnonzero(np.bincount(cluster, leverages) > SUSPECT_LEVERAGE)
    ]


def _exactly_fitted(basis: Floats, members: Ints, explained: Callable[[Floats], Floats]) -> Floats:
    """Vectors, in rows, that are zero outside the unit and that the whole model fits exactly.

    They are eigenvectors of the unit's block of the hat matrix, found by subspace iteration.
    """
    own, sizes, _ = linalg.svd(basis[members], full_matrices=False)
    own, last = own[:, sizes**2 > SUSPECT_LEVERAGE].T, 1.0
    for _ in range(MOST_STEPS):
        vectors = np.zeros((len(own), len(basis)))
        if not len(own):
            break
        vectors[:, members] = own
        images = (vectors @ basis @ basis.T + explained(vectors))[:, members]
        leverages, turn = np.linalg.eigh(images @ own.T)
        gaps = 1 - leverages
        is_exact, is_nearer = gaps < EXACT, gaps < PROGRESS * last
        if not (is_nearer & ~is_exact).any():
            return turn[:, is_exact].T @ vectors
        is_kept = is_nearer | is_exact
        own, last = np.linalg.qr(images.T @ turn[:, is_kept])[0].T, gaps[is_kept]
    return vectors[:0]
