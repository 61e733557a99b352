"""Least squares by QR, and its covariances."""

import copy
import math

import numpy as np

from estimix._core.linalg.least_squares import precise_residuals, scale_by_leverage, solve_factor
from estimix.aliases import Floats, Ints
from estimix.caching import cached_property
from estimix.design import Design, algebra
from estimix.design.absorb.within import within_again
from estimix.design.magnitudes import check_magnitudes
from estimix.design.rank import check_rank, triangular_factor
from estimix.inputs.weights import Weighting, repeated_rows
from estimix.least_squares.fit import OLSFit
from estimix.results.calibration import MANY_UNITS, Calibration
from estimix.results.clusters import Chunks, UnitRows
from estimix.results.covariance import meat, sandwich
from estimix.results.errors import Errors
from estimix.results.fit import Fit
from estimix.results.leverage import borrow_variance, borrowing_caution, is_nearly_singular, unit_rows
from estimix.results.linear import (
    PERFECT_FIT,
    DesignModel,
    LinearSolution,
    absorbed_fault,
    basis_rows,
    cluster_factor,
    row_chunks,
)
from estimix.results.lone_units import SUSPECT_LEVERAGE

LEVERAGE_POWERS = {"HC0": 0, "HC1": 0, "HC2": 1, "HC3": 2}  # of 1 - leverage, dividing each squared residual
# QR loses about as many digits as its input's terms cancel. Past two, they are won back.
REFINE_FROM = 100
ABSORBED_LEVERAGE_ERROR = 1e-8  # it comes from normal equations, which lose twice the digits of QR


class LeastSquares(DesignModel):
    """Least squares on a design. It meets `estimix.results.model.LikelihoodModel`."""

    def fit(self) -> OLSFit:
        with algebra.quiet_blas(self.n_rows, len(self.design.blocks["location"].names)):
            return self._fit()

    def _fit(self) -> OLSFit:
        design, block = self.design, self.design.blocks["location"]
        X, p = block.matrix, len(block.names)
        weighting = design.weighting()
        if p == 0:
            return self._effects_alone(weighting)
        augmented = triangular_factor([X, design.y], weighting.roots())
        check_rank(augmented, block.names, "the model", X.T, block.encoder)
        inverse, estimates, reach, cancellation, terms = solve_factor(augmented)
        R, response = augmented[:p, :p], augmented[:, p].tolist()
        check_magnitudes(design.response, math.hypot(*response), block.names, reach)

        if cancellation > REFINE_FROM or terms > REFINE_FROM * response[p]:
            estimates, residuals = _refine(X, design.y, estimates, inverse, weighting)
        else:
            residuals = design.y - X @ estimates
        rss = float(weighting.dot(residuals, residuals))
        is_perfect = algebra.is_rounding_error(math.sqrt(rss), terms)
        if design.absorbed is not None:
            is_perfect |= design.absorbed.is_rounding_error(math.sqrt(rss), estimates)

        df_resid, width, leverage, message = design.nobs_within - p, None, 1.0, ""
        kind, variance, crossed = self.errors.kind, rss / df_resid, None
        if kind == "classical":
            middle, leverage = np.eye(p) * variance, 0.0
        elif kind in LEVERAGE_POWERS:
            middle, leverage = self._heteroscedastic(inverse, residuals, weighting, cancellation)
        elif self.ways is not None:
            crossed = self.errors.multiway(self._scores(inverse, residuals, weighting), weighting.counts)
            middle = crossed.middle
        elif self.cluster is not None:
            middle, leverage = self._clustered(inverse, residuals, weighting)
        else:
            scores, basis = self._scores(inverse, residuals, weighting), algebra.bandwidth_basis(R, X)
            middle, width = self.errors.meat(scores, None, weighting.counts, basis)
        factor = _small_sample_factor(kind, design, df_resid)
        middle = middle * factor
        borrowed = None
        if design.absorbed is not None and leverage > SUSPECT_LEVERAGE and not is_perfect:
            rows = basis_rows(design, "location", inverse, weighting)
            borrowed = self.borrow_with_effects(middle, rows, inverse, residuals, weighting)
        if (
            not (borrowed or is_perfect)
            and leverage > 0.99
            and (crossed.is_suspect if crossed else is_nearly_singular(middle, variance))
        ):
            rows = basis_rows(design, "location", inverse, weighting)
            borrowed = borrow_variance(middle, rows, inverse, variance, weighting.relative)
        if borrowed:
            middle, is_borrowed = borrowed
            message = borrowing_caution(block.names, is_borrowed, self.cluster is not None)
        if crossed:
            message = borrowing_caution(
                block.names, crossed.is_changed(middle / factor, inverse), True, self.ways
            )
        return OLSFit(
            LinearSolution(weighting, R, inverse, middle, residuals, rss, is_perfect),
            width,
            leverage,
            model=self,
            names=block.names,
            estimates=estimates,
            covariance=sandwich(inverse, middle),
            nobs=design.nobs,
            df_resid=df_resid,
            converged=not absorbed_fault(design),
            message=absorbed_fault(design) or (PERFECT_FIT if is_perfect else message),
        )

    def _effects_alone(self, weighting: Weighting) -> OLSFit:
        """With no regressor but the absorbed effects, the residuals are already at hand."""
        design, empty = self.design, np.empty((0, 0))
        return OLSFit(
            LinearSolution(
                weighting, empty, empty, empty, design.y, float(weighting.dot(design.y, design.y)), False
            ),
            None,
            0.0,
            model=self,
            names=(),
            estimates=np.empty(0),
            covariance=empty,
            nobs=design.nobs,
            df_resid=design.nobs_within,
            converged=not absorbed_fault(design),
            message=absorbed_fault(design),
        )

    def calibration(self, fit: OLSFit) -> Calibration | None:
        if fit._leverage < 1 / MANY_UNITS:  # no unit's share of any variance is more than its leverage
            return None
        solution, kind = fit._solution, self.errors.kind
        rows = basis_rows(self.design, "location", solution.inverse, solution.weighting)
        factor = _small_sample_factor(kind, self.design, fit.df_resid)
        if self.cluster is not None:
            factor *= 1 + 1 / self.cluster.max()
        with algebra.quiet_blas(self.n_rows, len(fit.names)):
            power = LEVERAGE_POWERS.get(kind, 0)
            return self.calibrated(fit, rows, solution.inverse, factor, power, self._absorbed_leverages)

    @cached_property
    def _absorbed_leverages(self) -> Floats | None:
        """What absorbed effects add to each row's leverage, if the kind of errors needs that."""
        absorbed, kind = self.design.absorbed, self.errors.kind
        if absorbed is None or not LEVERAGE_POWERS.get(kind):
            return None
        return self.design.weighting().weigh(absorbed.projection.variances(absorbed.codes, f"cov={kind!r}"))

    def _heteroscedastic(
        self, inverse: Floats, residuals: Floats, weighting: Weighting, cancellation: float
    ) -> tuple[Floats, float]:
        """The meat of HC0 to HC3, a chunk of rows at a time, and the highest leverage."""
        X, kind = self.design.blocks["location"].matrix, self.errors.kind
        factors, power = weighting.weigh(residuals), LEVERAGE_POWERS[kind]
        nearly_one = 1 - max(1e-11, 100 * algebra.EPSILON * cancellation)
        if (absorbed := self._absorbed_leverages) is not None:
            nearly_one = min(nearly_one, 1 - ABSORBED_LEVERAGE_ERROR)
        total, most = np.zeros(inverse.shape), 0.0
        for rows in row_chunks(X):
            scores = inverse.T @ X[rows].T
            highest, leverage = scale_by_leverage(
                scores, factors[rows], _part(weighting.relative, rows), power, _part(absorbed, rows)
            )
            if power and leverage > nearly_one:
                raise ValueError(
                    f"Row {self.design.index[rows.start + highest]} has leverage one: it alone fixes a "
                    f"coefficient, as the only row of a level does. cov={kind!r} is then undefined. "
                    "Drop the row, or use cov='HC1'."
                )
            most = max(most, leverage)
            total += meat(scores.T, "robust", freq_weights=_part(weighting.counts, rows))
        return total, most

    def _clustered(self, inverse: Floats, residuals: Floats, weighting: Weighting) -> tuple[Floats, float]:
        """The meat of one-way clusters, and the highest sum of a cluster's leverages."""
        X = self.design.blocks["location"].matrix

        def chunks() -> Chunks:
            for rows in row_chunks(X):
                part = np.empty((len(inverse) + 1, len(X[rows])))
                scores = np.matmul(inverse.T, X[rows].T, out=part[:-1])
                np.einsum("ji,ji->i", scores, scores, out=part[-1])
                scores *= residuals[rows]
                yield rows, part.T

        sums = UnitRows(chunks, self.cluster, weighting.total).cluster_sums()
        return meat(sums[:, :-1], "cluster", np.arange(len(sums))), float(sums[:, -1].max())

    def _scores(self, inverse: Floats, residuals: Floats, weighting: Weighting) -> Floats:
        scores = inverse.T @ self.design.blocks["location"].matrix.T
        scores *= weighting.weigh(residuals)
        return scores.T

    def refit(self, fit: OLSFit, rows: Ints, counts: Floats | None = None) -> Fit:
        plain = self._plain
        return plain.refit_with(lambda design: LeastSquares(design, plain.errors).fit(), rows, counts)

    @cached_property
    def _plain(self) -> "LeastSquares":
        return _classical(copy.copy(self.design))

    def influence(self, fit: OLSFit) -> Floats:
        """What each observation adds to the error of each estimate, up to a factor."""
        solution = fit._solution
        rows = self.design.blocks["location"].matrix @ solution.inverse @ unit_rows(solution.inverse).T
        return rows * solution.weighting.weigh(solution.residuals)[:, None]

    def fit_to(self, design: Design) -> OLSFit:
        return LeastSquares(design, self.errors).fit()

    def draw_errors(self, fit: OLSFit, rng: np.random.Generator) -> tuple[Design, Ints | slice, Floats]:
        """The design with a row for each observation, which rows those are, and a normal error for each."""
        design, solution = self.design, fit._solution
        rows: Ints | slice = slice(None)
        if design.freq_weights is not None:
            rows = repeated_rows(design.freq_weights, 2 * len(fit.names) + 10, "Drawing a response")
            design = self.resample(rows)
        noise = rng.normal(0, math.sqrt(solution.rss / fit.df_resid), design.n_rows)
        if solution.weighting.relative is not None:
            noise /= np.sqrt(solution.weighting.relative[rows])
        return design, rows, noise

    def refit_simulated(self, fit: OLSFit, rng: np.random.Generator) -> OLSFit:
        (design, rows, noise), solution = self.draw_errors(fit, rng), fit._solution
        if (absorbed := design.absorbed) is None:
            return _classical(design.with_response(fit._fitted()[rows] + noise)).fit()
        design = design.with_response((self.design.y - solution.residuals)[rows] + noise)
        return _classical(within_again(design, absorbed, np.arange(self.n_rows)[rows])).fit()

    def profile_point(self, fit: OLSFit, name: str, value: float, start: None) -> tuple[float, None, bool]:
        solution, j = fit._solution, fit.names.index(name)
        if solution.is_perfect:
            raise ValueError("A perfect fit has no profile likelihood.")
        distance = (value - fit._estimates[j]) / algebra.lengths(solution.inverse[j])
        # Absorbed effects are conditioned on: maximising over so many would understate the variance.
        return fit.loglik - self.design.nobs_within / 2 * math.log1p(distance**2 / solution.rss), None, True


def _part(values: Floats | None, rows: slice) -> Floats | None:
    return None if values is None else values[rows]


def _classical(design: Design) -> LeastSquares:
    """Resampling reads only the estimates, so the cheapest covariance will do."""
    design.cluster = design.ways = None
    return LeastSquares(design, Errors("classical"))


def _refine(
    X: Floats, y: Floats, estimates: Floats, inverse: Floats, weighting: Weighting
) -> tuple[Floats, Floats]:
    """One step of iterative refinement, with sums in twice the working precision."""
    residuals, gradient = precise_residuals(X, y, estimates, weighting.total)
    step = inverse @ (gradient @ inverse)
    return estimates + step, residuals - X @ step


def _small_sample_factor(kind: str, design: Design, df_resid: int) -> float:
    """The factors of R's vcovHC, kernHAC and vcovCL."""
    if kind in ("HC1", "HAC"):
        return design.nobs / df_resid
    return cluster_factor(design) if kind == "cluster" else 1.0
