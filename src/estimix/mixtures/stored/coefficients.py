"""A fit's coefficients and their covariance in the user's units, and new working coordinates made of them.

The covariance is kept as a root R, where it is R R'. A prediction's variance is then |R' x|^2, which keeps
the digits that x' V x loses on collinear columns.
"""

from typing import NamedTuple

import numpy as np
from scipy import linalg

from estimix.aliases import Floats
from estimix.design.rank import triangular_factor
from estimix.memory import require
from estimix.mixtures.model.coordinates import ABSENT, CONSTANT, Basis, Coordinates
from estimix.mixtures.model.layout import Layout
from estimix.mixtures.model.parameters import table_jacobian, theta_of_table
from estimix.mixtures.model.parts import IDENTITY, SHARES
from estimix.mixtures.model.random_effects import (
    correlated_pairs,
    correlation_matrix,
    oblique_axes,
    to_factor,
)
from estimix.mixtures.predict.errors import covariance_axes
from estimix.mixtures.stored.structure import check_values
from estimix.storage.record import Fields, Record

LEAST_SPREAD = 1e-7  # of a coefficient's error, given the others: it keeps a basis invertible


class StoredCoefficients(NamedTuple):
    """``root`` is that of the covariance of the flattened ``theta``; None if there is none."""

    table: Floats
    theta: Floats
    coordinates: Coordinates
    root: Floats | None

    def covariance(self) -> Floats:
        size = self.theta.size
        return np.broadcast_to(np.nan, (size, size)) if self.root is None else self.root @ self.root.T


def theta_root(covariance: Floats) -> Floats | None:
    return covariance_axes(covariance).T if np.isfinite(covariance).all() else None


def coefficients_record(own: StoredCoefficients, layout: Layout) -> Fields:
    root = None
    if own.root is not None:
        root = table_jacobian(own.theta, own.table, layout, own.coordinates) @ own.root
        root = root.reshape(layout.k, layout.width, -1)
        if layout.effects:
            span = layout.span["random"]
            slopes = _covariance_slopes(own.theta[0, span], own.coordinates.bases["random"])
            root[:, span] = slopes @ own.root[span]
    fields: Fields = {
        name: {"values": own.table[:, part.span], "root": None if root is None else root[:, part.span]}
        for name, part in layout.parts.items()
        if part.free
    }
    if layout.effects:
        fields["random"]["axes"] = own.coordinates.bases["random"].matrix
    return fields


def _covariance_slopes(entries: Floats, basis: Basis) -> Floats:
    """Of the random effects' variances, and then covariances, in theta. They are smooth at a boundary."""
    factor = basis.matrix @ to_factor(entries)
    moves = basis.matrix @ to_factor(np.eye(len(entries))) @ factor.T
    return _distinct(moves + moves.swapaxes(1, 2))


def _distinct(covariances: Floats) -> Floats:
    """A column of variances, and then covariances, for each of a stack of matrices."""
    pairs = covariances[(slice(None), *correlated_pairs(covariances.shape[1]))]
    return np.hstack([covariances.diagonal(axis1=1, axis2=2), pairs]).T


def _factor_root(entries: Floats, basis: Basis, root: Floats) -> Floats:
    """From the rows of the variances and covariances to theta's. It is solved on the whitened columns."""
    q = len(basis.matrix)
    moves = correlation_matrix(root.T)
    moves[:, range(q), range(q)] = root[:q].T
    slopes = _covariance_slopes(entries, Basis(np.eye(q), np.eye(q), basis.shift))
    return linalg.lstsq(slopes, _distinct(basis.inverse @ moves @ basis.inverse.T), 1e-13)[0]


def read_coefficients(record: Record, layout: Layout) -> StoredCoefficients:
    size, location = layout.slots.size, record.record("location")
    require(3 * size**2, "The model's covariance", "The file may have been altered.")
    table, root = np.empty(layout.slots.shape), None
    if location.has("root"):
        rank = location.floats("root", (layout.k, None, None)).shape[2]
        location.require(rank <= size, "root", "no wider than the covariance")
        root = np.zeros((*table.shape, rank))
    for name, part in layout.parts.items():
        table[:, part.span] = part.held
        if part.free:
            own, shape = record.record(name), (layout.k, len(part.columns))
            table[:, part.span] = own.floats("values", shape, finite=False)
            check_values(own, "values", table[:, part.span], part)
            if root is not None:
                root[:, part.span] = own.floats("root", (*shape, rank))
    axes, q = None, len(layout.effects)
    if q and record.record("random").has("axes"):
        axes = record.record("random").floats("axes", (q, q))
    with np.errstate(all="ignore"):
        try:
            return _working(table, root, axes, layout)
        except ValueError:  # LAPACK's, or SciPy's refusal of what overflowed
            record.fail("location", "of coefficients and errors that a fit can give")


def _working(table: Floats, root: Floats | None, axes: Floats | None, layout: Layout) -> StoredCoefficients:
    bases = {name: CONSTANT if part.columns else ABSENT for name, part in layout.parts.items()}
    for name, part in layout.parts.items():
        if part.varies:
            bases[name] = _whitening(table[0, part.span], None if root is None else root[:, part.span])
    if q := len(layout.effects):
        if axes is None:  # these serve unless the columns are close to collinear
            sds = table[0, layout.span["random"]][:q]
            axes = np.where(sds > 0, sds, sds.max() or 1)[:, None] * oblique_axes(q)
        units = np.abs(axes).max(axis=1)
        bases["random"] = Basis(axes, np.linalg.inv(axes / units[:, None]) / units, np.zeros(q))
    coordinates = Coordinates(bases, np.zeros(len(layout.columns["location"])), 1.0, 1.0, 0.0)
    theta = theta_of_table(table, layout, coordinates)
    for name, part in layout.parts.items():
        own, basis = table[:, part.span], bases[name]
        if part.varies:  # a solve, unlike the inverse, gives the table back to rounding
            theta[:, part.span] = _solve(basis, (own - basis.shift).T).T
        elif part.link is SHARES:
            theta[:, part.span] -= theta[0, part.span].copy()
        if root is None or not part.free:
            continue
        rows = root[:, part.span]
        if part.effects:
            rows[:] = _factor_root(theta[0, part.span], basis, rows[0])
        elif part.link is IDENTITY:
            rows[:] = [_solve(basis, each) for each in rows]
        elif part.link is SHARES:
            rows /= own[..., None]
            rows -= rows[0].copy()
        else:
            slopes = part.link.slope(own)[..., None]
            rows[:] = np.where(slopes == 0, 0, rows / slopes)
    return StoredCoefficients(
        table, theta, coordinates, None if root is None else root.reshape(theta.size, -1)
    )


def _whitening(centre: Floats, root: Floats | None) -> Basis:
    """One in which the components' covariances add up to the identity."""
    matrix = np.eye(len(centre))
    if root is not None:
        rows = np.hstack(list(root))
        errors = np.hypot.reduce(rows, axis=1, initial=0)
        ridge = np.diag(np.where(errors > 0, LEAST_SPREAD * errors, 1))
        matrix = triangular_factor([np.hstack([rows, ridge]).T]).T
    return Basis(matrix, linalg.solve_triangular(matrix, np.eye(len(centre)), lower=True), centre)


def _solve(basis: Basis, values: Floats) -> Floats:
    return linalg.solve_triangular(basis.matrix, values, lower=True, check_finite=False)
