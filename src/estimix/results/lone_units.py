"""Rows and clusters that have leverage one only together with absorbed effects.

One treated state, beside state and year effects, is such a cluster. The within regressors do not show that
its score is zero. With the few combinations of the effects that take part put back as columns, they do.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import linalg

from estimix.aliases import Floats, Ints
from estimix.design.rank import triangular_factor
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


class LoneUnit(NamedTuple):
    """A unit's rows, and the values on them of vectors that are zero elsewhere and are fitted exactly."""

    members: Ints
    vectors: Floats


def find_lone_units(rows: UnitRows, effects: DummyProjection) -> list[LoneUnit]:
    """``rows`` holds orthonormal within regressors."""
    if not (suspects := _suspects(rows)):
        return []
    whole = rows.whole()
    roots = _roots(rows, len(whole))

    def explained(members: Ints, vectors: Floats) -> Floats:
        columns = np.zeros((len(vectors), len(whole)))
        columns[:, members] = vectors / roots[members]
        return effects.explained(columns)[:, members] * roots[members]

    found = (
        LoneUnit(members, _exactly_fitted(whole[members] * roots[members, None], partial(explained, members)))
        for members in suspects
    )
    return [unit for unit in found if unit.vectors.size]


def complete(rows: UnitRows, effects: DummyProjection, units: list[LoneUnit]) -> Completed | None:
    """None if the regressors alone show all of these ``units``."""
    if not units:
        return None
    whole = rows.whole()
    roots = _roots(rows, len(whole))
    basis = whole if rows.counts is None else whole * roots[:, None]
    on_regressors = np.vstack([vectors @ basis[members] for members, vectors in units])
    beyond, at = -on_regressors @ basis.T, 0
    for members, vectors in units:
        beyond[at : at + len(vectors), members] += vectors
        at += len(vectors)
    left, sizes, _ = np.linalg.svd(triangular_factor([beyond.T]).T)
    if not (is_hidden := sizes**2 > NEGLIGIBLE).any():
        return None
    hidden = (left[:, is_hidden] / sizes[is_hidden]).T @ beyond / roots
    lift = np.vstack([np.eye(basis.shape[1]), -(left[:, is_hidden] / sizes[is_hidden]).T @ on_regressors])
    rest = effects._replace(
        explained=lambda given: effects.explained(given) - given * roots**2 @ hidden.T @ hidden
    )
    return Completed(
        UnitRows.of(np.hstack([whole, hidden.T]), rows.cluster, rows.counts, rows.ways), rest, lift
    )


def _roots(rows: UnitRows, count: int) -> Floats:
    return np.ones(count) if rows.counts is None else np.sqrt(rows.counts)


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


def _exactly_fitted(part: Floats, explained: Callable[[Floats], Floats]) -> Floats:
    """Vectors, in rows, that the whole model fits exactly. ``part`` is the unit's rows of the regressors.

    They are eigenvectors of the unit's block of the hat matrix, found by subspace iteration.
    """
    _, sizes, axes = linalg.svd(triangular_factor([part]) if len(part) > part.shape[1] else part, False)
    is_suspect = sizes**2 > SUSPECT_LEVERAGE
    own, last = axes[is_suspect] / sizes[is_suspect, None] @ part.T, 1.0
    for _ in range(MOST_STEPS):
        if not len(own):
            break
        images = own @ part @ part.T + explained(own)
        leverages, turn = np.linalg.eigh(images @ own.T)
        gaps = 1 - leverages
        is_exact, is_nearer = gaps < EXACT, gaps < PROGRESS * last
        if not (is_nearer & ~is_exact).any():
            return turn[:, is_exact].T @ own
        is_kept = is_nearer | is_exact
        own, last = np.linalg.qr(images.T @ turn[:, is_kept])[0].T, gaps[is_kept]
    return own[:0]
