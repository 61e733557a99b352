"""The moment conditions of a linear model with instruments."""

import functools
import math
from collections.abc import Callable

import numpy as np

from estimix.aliases import Floats
from estimix.caching import cached_property
from estimix.design import Design, algebra
from estimix.design.design import shared_columns
from estimix.design.magnitudes import check_magnitudes
from estimix.design.rank import check_rank, triangular_factor
from estimix.design.table import listed
from estimix.inputs.weights import Weighting
from estimix.moments.conditions import Local, MomentVariance, SearchEnd, spread_of_rows, weighted_inverse
from estimix.results.clusters import cluster_sums, count_clusters
from estimix.results.covariance import SERIAL_KINDS, serial_meat_slopes
from estimix.results.errors import Errors
from estimix.results.linear import cluster_factor


class InstrumentQR:
    """One QR of the instruments, the endogenous regressors and the response, and the checks on it.

    ``regressors`` holds the columns of X in the QR's basis, whose first ``q`` vectors span the instruments.
    ``R`` is the factor of X alone, and ``correlations`` is Q_z' Q_x, the Jacobian of the moments.
    """

    def __init__(self, design: Design, weighting: Weighting) -> None:
        X, Z = design.blocks["location"], design.blocks["instruments"]
        self.q = q = len(Z.names)
        shared = shared_columns(design)
        self.endogenous = [j for j in range(len(X.names)) if j not in shared]
        self.exogenous = list(shared)
        positions = shared | {j: q + at for at, j in enumerate(self.endogenous)}
        columns = [Z.matrix, *(X.columns[j] for j in self.endogenous), design.y]
        whole = triangular_factor(columns, weighting.roots())
        self.instruments, self.response = whole[:q, :q], whole[:, -1]
        self.regressors = whole[:, [positions[j] for j in range(len(X.names))]]

        Q, self.R = np.linalg.qr(self.regressors)
        check_rank(self.R, X.names, "the model", X.matrix.T, X.encoder)
        try:
            check_rank(whole, Z.names, "the instruments", Z.matrix.T, Z.encoder)
        except ValueError as error:
            raise type(error)(f"The weight matrix is singular. {error}") from None
        self.inverse, self.correlations = algebra.invert_upper(self.R), Q[:q]
        self.lengths, reach = algebra.lengths(self.R), algebra.lengths(self.inverse, axis=1)
        check_magnitudes(design.response, float(algebra.lengths(self.response)), X.names, reach)
        self.to_basis = algebra.invert_upper(self.instruments)
        check_magnitudes(design.response, 1.0, Z.names, algebra.lengths(self.to_basis, axis=1))
        self.weakest = float(np.linalg.svd(self.correlations, compute_uv=False)[-1])
        if self.weakest < max(1e-10, 100 * algebra.EPSILON * (self.lengths * reach).max()):
            names = [X.names[j] for j in self.endogenous]
            raise ValueError(
                f"The model is not identified: beyond the exogenous columns, the instruments explain nothing "
                f"of {'' if len(names) == 1 else 'a combination of '}{listed(names)}."
            )

    def outcomes(self) -> Floats:
        """The endogenous regressors and then the response, in the QR's basis."""
        return np.column_stack([self.regressors[:, self.endogenous], self.response])


def spread_factor(design: Design, errors: Errors) -> float:
    """What the moments' variance is multiplied by.

    Absorbed effects take a share of it that does not vanish in large samples, so they bring fixest's factors.
    """
    if design.absorbed is None or errors.kind == "HC0":
        return 1.0
    p = len(design.blocks["location"].names)
    return design.nobs / (design.nobs_within - p) if design.cluster is None else cluster_factor(design)


class LinearConditions:
    """The moments z (y - x'b), with z and x orthonormalised. It meets `Conditions`.

    A point is the departure from two-stage least squares, in the orthonormal basis of X. The large terms
    of a shifted column then cancel once, in ``origin_residuals``, and add no noise to a search.
    """

    def __init__(self, design: Design) -> None:
        self.design, self.weighting = design, design.weighting()
        self.factors = factors = InstrumentQR(design, self.weighting)
        self.names, self.n_moments = design.blocks["location"].names, factors.q
        self.X, Z = design.blocks["location"].matrix, design.blocks["instruments"].matrix
        self.basis = (factors.to_basis.T @ Z.T).T
        bread = weighted_inverse(np.eye(factors.q), factors.correlations)
        self.origin = factors.inverse @ (bread @ factors.response[: factors.q])
        self.origin_residuals = design.y - self.X @ self.origin
        self.origin_total = self.weighting.dot(self.origin_residuals, self.basis)
        length = math.sqrt(self.weighting.dot(self.origin_residuals, self.origin_residuals))
        terms = float(np.abs(self.origin) @ factors.lengths) / factors.weakest
        self.is_perfect = algebra.is_rounding_error(length, terms) or (
            design.absorbed is not None and design.absorbed.is_rounding_error(length, self.origin)
        )

    def coefficients(self, point: Floats) -> Floats:
        return self.origin + self.factors.inverse @ point

    def residuals(self, point: Floats) -> Floats:
        return self.origin_residuals - self.X @ (self.factors.inverse @ point)

    def total(self, point: Floats) -> Floats:
        return self.origin_total - self.factors.correlations @ point

    def linearise(self, point: Floats) -> Local:
        jacobian = -self.factors.correlations
        return Local(self.total(point), jacobian, np.eye(len(point)), np.eye(self.n_moments))

    def minimise(self, whitener: Floats, start: Floats) -> SearchEnd:
        if self.n_moments == len(start):
            whitener = np.eye(self.n_moments)  # the weights make no difference, and could only cost digits
        return SearchEnd(weighted_inverse(whitener, self.factors.correlations) @ self.origin_total)

    def spread(self, point: Floats, errors: Errors) -> MomentVariance:
        residuals = self.residuals(point)
        residuals *= math.sqrt(spread_factor(self.design, errors))
        if errors.kind != "iid":
            return self.spread_of(residuals, errors)
        sd = math.sqrt(self.weighting.squares_about_mean(residuals) / self.design.nobs)
        identity = np.eye(self.n_moments)
        return MomentVariance(
            identity * sd, identity / sd if sd else None, None, "The residuals are constant."
        )

    def spread_of(self, residuals: Floats, errors: Errors) -> MomentVariance:
        """The spread of the instruments times these residuals."""
        scores = self.basis * self.weighting.weigh(residuals)[:, None]
        R, names = self.factors.instruments, self.design.blocks["instruments"].names
        return spread_of_rows(
            scores, errors, self.weighting, self.design.cluster, R, self._width_basis, names
        )

    @cached_property
    def _width_basis(self) -> Floats:
        return algebra.bandwidth_basis(self.factors.instruments, self.design.blocks["instruments"].matrix)

    def cue_gradient(self, errors: Errors) -> Callable[[Floats], Floats] | None:
        return None if errors.ways else functools.partial(self._cue_gradient, errors)

    def _cue_gradient(self, errors: Errors, point: Floats) -> Floats:
        """With m the moments and S their variance, d(m' S^-1 m) = 2 a' dm - a' dS a, where a = S^-1 m."""
        whitener = self.spread(point, errors).inverse_root
        if whitener is None:
            return np.full(len(point), np.nan)
        a = whitener.T @ (whitener @ self.total(point))
        pull = spread_factor(self.design, errors) * self._variance_slopes(a, self.residuals(point), errors)
        return 2 * (self.weighting.dot(pull, self.X) @ self.factors.inverse - a @ self.factors.correlations)

    def _variance_slopes(self, a: Floats, residuals: Floats, errors: Errors) -> Floats:
        """Half the derivative of a' S a in each row's residual, for each unit of the row's weight."""
        weighting, cluster = self.weighting, self.design.cluster
        if errors.kind == "iid":
            return (residuals - np.average(residuals, weights=weighting.total)) * (a @ a / self.design.nobs)
        if errors.kind in SERIAL_KINDS:
            return self._serial_slopes(a, residuals, errors)
        combined = self.basis @ a
        scores = combined * weighting.weigh(residuals)
        scores -= np.average(scores, weights=weighting.counts)
        if cluster is not None:
            groups = count_clusters(cluster)
            scores = cluster_sums(scores[:, None], cluster, weighting.counts)[cluster, 0] * (
                groups / (groups - 1)
            )
            scores -= np.average(scores, weights=weighting.counts)
        return combined * scores

    def _serial_slopes(self, a: Floats, residuals: Floats, errors: Errors) -> Floats:
        assert errors.width is not None  # it is fixed at the first step
        counts, scores = self.weighting.counts, self.basis * self.weighting.weigh(residuals)[:, None]
        scores -= np.average(scores, axis=0, weights=counts)
        slopes = serial_meat_slopes(scores, a, errors.kind, errors.width, errors.prewhite, counts)
        slopes -= np.average(slopes, axis=0, weights=counts)
        return np.einsum("ij,ij->i", slopes, self.basis)
