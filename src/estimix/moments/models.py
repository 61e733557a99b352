"""GMM estimators bound to their data. Both meet `estimix.results.model.Model`."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np
import pandas as pd

from estimix.aliases import Floats, Ints
from estimix.design import Design, algebra
from estimix.design.dropped import Dropped
from estimix.design.magnitudes import SMALLEST_LENGTH
from estimix.design.table import listed
from estimix.inputs.parameters import numbers
from estimix.inputs.weights import Weighting
from estimix.moments import liml
from estimix.moments.conditions import SearchEnd
from estimix.moments.fit import GMMFit, IVFit
from estimix.moments.function import MomentFunction
from estimix.moments.instruments import InstrumentQR, LinearConditions, spread_factor
from estimix.moments.methods import K_CLASS, Estimate, estimate, locate, unit_frame
from estimix.moments.nonlinear import NonlinearConditions
from estimix.results.calibration import Calibration, calibrate_scores
from estimix.results.clusters import UnitRows
from estimix.results.covariance import sandwich
from estimix.results.errors import Errors
from estimix.results.fit import Fit
from estimix.results.leverage import (
    borrow_variance,
    borrowing_caution,
    exact_fits,
    is_nearly_singular,
    orthonormaliser,
    unit_rows,
)
from estimix.results.linear import (
    PERFECT_FIT,
    DesignModel,
    LinearSolution,
    absorbed_fault,
    basis_rows,
)

LOST_SHARE = 1e-6  # of a parameter's variance; less may be only the error of the numerical Jacobian


class Criterion(NamedTuple):
    """``weight_root`` is A, where A'A is the first step's weight matrix. ``is_corrected`` under HC1."""

    method: str
    weight_root: Floats | None
    is_corrected: bool = False

    def without(self, dropped: Dropped) -> "Criterion":
        """The same criterion in fewer moments, of which the dropped ones are combinations."""
        if self.weight_root is None and self.method != "one-step":
            return self
        root = np.eye(len(dropped.among)) if self.weight_root is None else self.weight_root
        passed_on = 0 if dropped.relation is None else root[:, dropped.positions] @ dropped.relation.T
        return self._replace(weight_root=root[:, dropped.kept] + passed_on)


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
    def __init__(self, design: Design, errors: Errors, options: Criterion) -> None:
        super().__init__(design, errors)
        self.options = options

    def _correction(self, p: int) -> float:
        """The factor on the covariance of p estimates. Absorbed effects bring their own, in any case."""
        if not self.options.is_corrected or self.design.absorbed is not None:
            return 1.0
        return (self.design.nobs - (self.cluster is not None)) / (self.design.nobs - p)

    def _repair_caution(self, names: Sequence[str], found: Estimate, contrasts: Floats) -> str:
        if found.crossed is None:
            return ""
        is_changed = found.crossed.is_changed(found.middle / self._correction(len(names)), contrasts)
        return borrowing_caution(names, is_changed, True, self.ways)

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
        if method == "liml":
            found = liml.estimate(conditions, self.errors)
        else:
            found = estimate(conditions, method, self.errors, self._first_whitener(conditions), np.zeros(p))
        residuals = conditions.residuals(found.point)
        rss = float(weighting.dot(residuals, residuals))
        if method in K_CLASS:
            found = self._as_two_stage(conditions, found, rss, is_perfect)
        found = found._replace(middle=found.middle * self._correction(p))
        caution, fault = "", absorbed_fault(design) or found.fault
        if self.errors.kind != "iid" and not is_perfect:
            found, caution = self._with_borrowed_variance(
                conditions, found, residuals, rss / (design.nobs_within - p)
            )
        caution = self._repair_caution(conditions.names, found, factors.inverse) or caution
        return IVFit(
            LinearSolution(weighting, factors.R, factors.inverse, found.middle, residuals, rss, is_perfect),
            factors,
            found,
            model=self,
            names=conditions.names,
            estimates=conditions.coefficients(found.point),
            covariance=sandwich(factors.inverse, found.middle),
            nobs=design.nobs,
            df_resid=design.nobs_within - p,
            converged=not fault,
            message=PERFECT_FIT if is_perfect and not fault else f"{fault} {caution}".strip(),
        )

    def _with_borrowed_variance(
        self, conditions: LinearConditions, found: Estimate, residuals: Floats, variance: float
    ) -> tuple[Estimate, str]:
        factors, weighting = conditions.factors, conditions.weighting
        # Arbitrary weights leave a cluster of leverage one a little short of an exact fit.
        is_loose = (
            self.options.method == "one-step" and self.cluster is not None and factors.q > len(found.point)
        )
        is_suspect = found.crossed is not None and found.crossed.meat.is_suspect
        is_suspect = is_loose or is_suspect or is_nearly_singular(found.middle, variance)
        if not is_suspect and self.design.absorbed is None:
            return found, ""
        rows, R = self._projected(factors, weighting)
        back = algebra.invert_upper(R)
        middle, contrasts = sandwich(R, found.middle), factors.inverse @ back
        borrowed = self.borrow_with_effects(middle, rows, contrasts, residuals, weighting)
        if not (borrowed or is_suspect):
            return found, ""
        middle, is_borrowed = borrowed or borrow_variance(
            middle, rows, contrasts, variance, weighting.relative
        )
        if not is_borrowed.any():
            return found, ""
        caution = borrowing_caution(conditions.names, is_borrowed, self.cluster is not None)
        return found._replace(middle=sandwich(back, middle)), caution

    def _projected(self, factors: InstrumentQR, weighting: Weighting) -> tuple[UnitRows, Floats]:
        """The regressors' first-stage fits, orthonormalised, and what takes a point to their coordinates."""
        Q, R = np.linalg.qr(factors.correlations)
        return basis_rows(self.design, "instruments", factors.to_basis @ Q, weighting), R

    def calibration(self, fit: IVFit) -> Calibration | None:
        if self.errors.kind == "iid":
            return None
        with algebra.quiet_blas(self.n_rows, fit.n_moments):
            rows, R = self._projected(fit._factors, fit._solution.weighting)
            factor = 1.0 if self.cluster is None else 1 + 1 / self.cluster.max()
            factor *= spread_factor(self.design, self.errors) * self._correction(len(fit.names))
            contrasts = fit._factors.inverse @ algebra.invert_upper(R)
            return self.calibrated(fit, rows, contrasts, factor)

    def influence(self, fit: IVFit) -> Floats:
        weighting = fit._solution.weighting
        rows, R = self._projected(fit._factors, weighting)
        rows = rows.times(unit_rows(fit._factors.inverse @ algebra.invert_upper(R)).T)
        roots = 1 if weighting.relative is None else np.sqrt(weighting.relative)
        return rows.whole() * (roots * fit._solution.residuals)[:, None]

    def _method(self, conditions: LinearConditions) -> str:
        """Every weight matrix gives the same perfect fit, and none can be estimated from it."""
        return "2sls" if conditions.is_perfect else self.options.method

    def _first_whitener(self, conditions: LinearConditions) -> Floats:
        """The first step's weights, for the moments of the orthonormalised instruments."""
        method, root = self.options.method, self.options.weight_root
        to_own_units = conditions.factors.instruments.T
        if root is not None:
            return root @ to_own_units
        return to_own_units if method == "one-step" else np.eye(conditions.n_moments)

    def _as_two_stage(
        self, conditions: LinearConditions, found: Estimate, rss: float, is_perfect: bool
    ) -> Estimate:
        """The k-class has conventions of its own: Sargan's test, and n - p under "iid"."""
        nobs, p = self.design.nobs_within, len(found.point)
        if self.errors.kind == "iid":
            bread = found.middle
            if self._method(conditions) == "2sls":
                root = unit_frame(conditions.linearise(found.point), np.eye(conditions.n_moments))
                bread = root @ root.T
            found = found._replace(middle=bread * (rss / (nobs - p)))
        if conditions.n_moments == p:
            return found._replace(j_stat=0.0)
        total = conditions.total(found.point)
        return found._replace(j_stat=math.nan if is_perfect else float(total @ total) * nobs / rss)

    def fit_to(self, design: Design) -> IVFit:
        return self._on(design).fit()

    def _on(self, design: Design) -> "LinearGMM":
        """The same model on a resample, which may have lost instruments."""
        instruments, options = design.blocks["instruments"].encoder, self.options
        if len(instruments.names) < len(design.blocks["location"].names):
            raise ValueError("The model is not identified: the resample has too few instruments left.")
        for step in instruments.dropped[len(self.design.blocks["instruments"].encoder.dropped) :]:
            options = options.without(step)
        return LinearGMM(design, self.errors, options)

    def draw_errors(self, fit: IVFit, rng: np.random.Generator) -> NoReturn:
        self.refit_simulated(fit, rng)

    def refit(self, fit: IVFit, rows: Ints, counts: Floats | None = None) -> Fit:
        return self.refit_with(self._estimates_on, rows, counts)

    def _estimates_on(self, design: Design) -> Fit:
        """Resampling reads only the estimates, so there is no covariance."""
        p, model = len(design.blocks["location"].names), self._on(design)
        with algebra.quiet_blas(design.n_rows, len(design.blocks["instruments"].names)):
            conditions = LinearConditions(design)
            if (method := model._method(conditions)) == "liml":
                found = SearchEnd(liml.solve(conditions)[0])
            else:
                found = locate(
                    conditions, method, model.errors, model._first_whitener(conditions), np.zeros(p)
                )[0]
        return Fit(
            model=None,
            names=conditions.names,
            estimates=conditions.coefficients(found.point),
            covariance=np.full((p, p), np.nan),
            nobs=design.nobs,
            converged=not found.fault,
            message=found.fault,
        )


class NonlinearGMM(_GMM):
    """A user's moment function. Its design holds only the weights and clusters of the rows in use."""

    def __init__(self, function: MomentFunction, design: Design, errors: Errors, options: Criterion) -> None:
        super().__init__(design, errors, options)
        self.function = function

    def fit(self, start: Floats) -> GMMFit:
        conditions = NonlinearConditions(self.function, self.design)
        method, root = self.options.method, self.options.weight_root
        # A search may try points outside the function's domain.
        with np.errstate(all="ignore"), algebra.quiet_blas(self.n_rows, conditions.n_moments):
            first = np.eye(conditions.n_moments) if root is None else root
            found = estimate(conditions, method, self.errors, first, start)
            found = found._replace(middle=found.middle * self._correction(len(start)))
            covariance = sandwich(found.frame, found.middle)
            found = self._judge(conditions, found, covariance)
            is_perfect = not found.fault and conditions.is_perfect(found.point)
            caution = "" if found.fault or is_perfect else self._unbound(conditions, found, covariance)
            caution = caution or self._repair_caution(conditions.names, found, found.frame)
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
            message=PERFECT_FIT if is_perfect else found.fault or caution,
        )

    def _unbound(self, conditions: NonlinearConditions, found: Estimate, covariance: Floats) -> str:
        """Makes infinite the variances that depend on a unit of leverage one, and says so.

        A function does not tell its instruments from its errors, so that unit's variance cannot be borrowed.
        """
        rows = conditions.row_slopes(found.point, found.frame)
        design = UnitRows.of(rows, self.cluster, self.freq_weights, self.ways)
        ways = design.each_way() if np.isfinite(rows).all() else []
        fits = [fit for way in ways for fit in exact_fits(way, orthonormaliser(design.gram())[0])]
        if not fits:
            return ""
        unseen = np.hstack([fit.directions for fit in fits])
        is_lost = np.sum((unit_rows(found.frame) @ unseen) ** 2, axis=1) > LOST_SHARE
        if not is_lost.any():
            return ""
        covariance[is_lost] = covariance[:, is_lost] = np.nan
        covariance[is_lost, is_lost] = np.inf
        return (
            f"The errors of {listed(np.array(conditions.names)[is_lost].tolist())} are infinite: they depend "
            f"on a {'row' if self.cluster is None else 'cluster'} of leverage one, whose variance is unknown."
        )

    def influence(self, fit: GMMFit) -> Floats:
        conditions = NonlinearConditions(self.function, self.design)
        with np.errstate(all="ignore"):
            rows, loadings = conditions.nearby_rows(fit.estimates)
            return conditions.weighting.weigh(unit_rows(loadings) @ rows.T).T

    def calibration(self, fit: GMMFit) -> Calibration | None:
        conditions = NonlinearConditions(self.function, self.design)
        with np.errstate(all="ignore"), algebra.quiet_blas(self.n_rows, conditions.n_moments):
            rows, loadings = conditions.nearby_rows(fit.estimates)
            if not (np.isfinite(rows).all() and np.isfinite(loadings).all()):
                return None
            basis = np.linalg.qr(unit_rows(loadings).T)[0]
            scores = UnitRows.of(rows @ basis, self.cluster, self.freq_weights, self.ways)
            return calibrate_scores(scores, loadings @ basis, fit._test_df(), conditions.weighting.relative)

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

    def refit(self, fit: GMMFit, rows: Ints, counts: Floats | None = None) -> GMMFit:
        model = NonlinearGMM(self.function.take(rows), self.resample(rows, counts), self.errors, self.options)
        return model.fit(fit.estimates)
