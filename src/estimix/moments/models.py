"""GMM estimators bound to their data. Both meet `estimix.results.model.Model`."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np
import pandas as pd

from estimix.aliases import Floats, Ints
from estimix.design import Design, algebra
from estimix.design.magnitudes import SMALLEST_LENGTH
from estimix.design.table import listed
from estimix.inputs.parameters import numbers
from estimix.moments import first_stage
from estimix.moments.fit import GMMFit, IVFit
from estimix.moments.function import MomentFunction
from estimix.moments.instruments import LinearConditions
from estimix.moments.methods import Estimate, estimate, locate, unit_frame
from estimix.moments.nonlinear import NonlinearConditions
from estimix.results.errors import Errors, sandwich
from estimix.results.fit import Fit
from estimix.results.linear import PERFECT_FIT, DesignModel, Solution, vanishing_errors


class Options(NamedTuple):
    """``weight_root`` is A, where A'A is the first step's weight matrix."""

    method: str
    weight_root: Floats | None


def weight_root(weight_matrix: Any, names: Sequence[str]) -> Floats | None:
    """The checked Cholesky factor of a user's weight matrix for the moments with these names."""
    if weight_matrix is None:
        return None
    if isinstance(weight_matrix, pd.DataFrame) and set(weight_matrix) == set(weight_matrix.index) == set(
        names
    ):
        weight_matrix = weight_matrix.loc[list(names), list(names)]
    matrix, q = np.atleast_2d(numbers("weight_matrix", weight_matrix)), len(names)
    if matrix.shape != (q, q):
        raise ValueError(
            f"weight_matrix must be {q} x {q}, for the moments {listed(names)}, not of shape {matrix.shape}."
        )
    if not np.isfinite(matrix).all():
        raise ValueError("weight_matrix must be finite.")
    if (matrix.diagonal() > 0).all():
        size = np.sqrt(matrix.diagonal())
        scaled = matrix / size / size[:, None]
        if np.abs(scaled - scaled.T).max() > 1e-6:
            raise ValueError("weight_matrix must be symmetric.")
        scaled = (scaled + scaled.T) / 2
        if np.linalg.eigvalsh(scaled)[0] > 10 * q * algebra.EPSILON:
            return np.linalg.cholesky(scaled).T * (size / size.max())
    raise ValueError("weight_matrix is singular or indefinite: a weight matrix must be positive definite.")


class _GMM(DesignModel):
    def __init__(self, design: Design, errors: Errors, options: Options) -> None:
        super().__init__(design, errors)
        self.options = options

    def refit_simulated(self, fit: GMMFit, rng: np.random.Generator) -> NoReturn:
        raise ValueError(
            "GMM assumes no distribution, so there is none to draw from. Resample cases instead."
        )


class LinearGMM(_GMM):
    """A linear model with instruments."""

    def fit(self) -> IVFit:
        with algebra.quiet_blas(self.n_rows, len(self.design.blocks["instruments"].names)):
            return self._fit()

    def _fit(self) -> IVFit:
        design, conditions = self.design, LinearConditions(self.design)
        factors, weighting, p = conditions.factors, conditions.weighting, len(conditions.names)
        is_perfect, method = conditions.is_perfect, self._method(conditions)
        found = estimate(conditions, method, self.errors, self._first_whitener(conditions), np.zeros(p))
        residuals = conditions.residuals(found.point)
        rss = float(weighting.dot(residuals, residuals))
        if method == "2sls":
            found = self._as_two_stage(conditions, found, rss, is_perfect)
        covariance = sandwich(factors.inverse, found.middle)
        cautions = [
            first_stage.weakness(factors, design.nobs),
            vanishing_errors(conditions.names, covariance, factors.inverse, rss / design.nobs),
        ]
        return IVFit(
            Solution(weighting, factors.R, factors.inverse, found.middle, residuals, rss, is_perfect),
            factors,
            found,
            model=self,
            names=conditions.names,
            estimates=conditions.coefficients(found.point),
            covariance=covariance,
            nobs=design.nobs,
            df_resid=design.nobs - p,
            converged=not found.fault,
            message=PERFECT_FIT if is_perfect else " ".join(filter(None, [found.fault, *cautions])),
        )

    def _method(self, conditions: LinearConditions) -> str:
        """Every weight matrix gives the same perfect fit, and none can be estimated from it."""
        return "2sls" if conditions.is_perfect else self.options.method

    def _first_whitener(self, conditions: LinearConditions) -> Floats:
        """The first step's weights, for the moments of the orthonormalised instruments."""
        method, root = self.options
        to_own_units = conditions.factors.instruments.T
        if root is not None:
            return root @ to_own_units
        return to_own_units if method == "one-step" else np.eye(conditions.n_moments)

    def _as_two_stage(
        self, conditions: LinearConditions, found: Estimate, rss: float, is_perfect: bool
    ) -> Estimate:
        """Two-stage least squares has conventions of its own: Sargan's test, and n - k under "iid"."""
        nobs, p = self.design.nobs, len(found.point)
        if self.errors.kind == "iid":
            root = unit_frame(conditions.linearise(found.point), np.eye(conditions.n_moments))
            found = found._replace(middle=root @ root.T * (rss / (nobs - p)))
        if conditions.n_moments == p:
            return found
        total = conditions.total(found.point)
        return found._replace(j_stat=math.nan if is_perfect else float(total @ total) * nobs / rss)

    def refit(self, fit: IVFit, rows: Ints) -> Fit:
        """Resampling reads only the estimates, so there is no covariance."""
        p = len(fit.names)
        with algebra.quiet_blas(len(rows), fit.n_moments):
            conditions = LinearConditions(self.resample(rows))
            whitener = self._first_whitener(conditions)
            found = locate(conditions, self._method(conditions), self.errors, whitener, np.zeros(p))[0]
        return Fit(
            model=None,
            names=fit.names,
            estimates=conditions.coefficients(found.point),
            covariance=np.full((p, p), np.nan),
            nobs=len(rows),
            converged=not found.fault,
            message=found.fault,
        )


class NonlinearGMM(_GMM):
    """A user's moment function. Its design holds only the weights and clusters of the rows in use."""

    def __init__(self, function: MomentFunction, design: Design, errors: Errors, options: Options) -> None:
        super().__init__(design, errors, options)
        self.function = function

    def fit(self, start: Floats) -> GMMFit:
        conditions = NonlinearConditions(self.function, self.design)
        method, root = self.options
        # A search may try points outside the function's domain.
        with np.errstate(all="ignore"), algebra.quiet_blas(self.n_rows, conditions.n_moments):
            first = np.eye(conditions.n_moments) if root is None else root
            found = estimate(conditions, method, self.errors, first, start)
            covariance = sandwich(found.frame, found.middle)
            found = self._judge(conditions, found, covariance)
            is_perfect = not found.fault and conditions.is_perfect(found.point)
        if is_perfect and conditions.n_moments > len(start):
            found = found._replace(j_stat=math.nan)
        return GMMFit(
            found,
            conditions.n_moments,
            model=self,
            names=conditions.names,
            estimates=found.point,
            covariance=covariance,
            nobs=self.design.nobs,
            df_resid=self.design.nobs - len(start),
            converged=not found.fault,
            message=PERFECT_FIT if is_perfect else found.fault,
        )

    def _judge(self, conditions: NonlinearConditions, found: Estimate, covariance: Floats) -> Estimate:
        if found.fault:
            conditions.require_distinct(found.point)
            is_exact = conditions.n_moments == len(found.point)
            return found._replace(j_stat=math.nan) if is_exact else found
        reach = algebra.lengths(found.frame, axis=1)
        if not np.isfinite(covariance).all() or reach.min() < SMALLEST_LENGTH:
            return found._replace(
                fault="The variances are out of floating-point range. Rescale the parameters."
            )
        return found

    def refit(self, fit: GMMFit, rows: Ints) -> GMMFit:
        model = NonlinearGMM(self.function.take(rows), self.resample(rows), self.errors, self.options)
        return model.fit(fit.estimates)
