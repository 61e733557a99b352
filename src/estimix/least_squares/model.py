"""Least squares by QR, and its covariances."""

import math

import numpy as np

from estimix._core.linalg.least_squares import precise_residuals, scale_by_leverage, solve_factor
from estimix.aliases import Floats, Ints
from estimix.design import Design, algebra
from estimix.design.magnitudes import check_magnitudes
from estimix.design.rank import check_rank, triangular_factor
from estimix.inputs.weights import Weighting
from estimix.least_squares.fit import OLSFit
from estimix.results.covariance import meat
from estimix.results.errors import Errors, sandwich
from estimix.results.linear import PERFECT_FIT, DesignModel, Solution, row_chunks, vanishing_errors

LEVERAGE_POWERS = {"HC0": 0, "HC1": 0, "HC2": 1, "HC3": 2}  # of 1 - leverage, dividing each squared residual
# QR loses about as many digits as its input's terms cancel. Past two, they are won back.
REFINE_FROM = 100
MAX_SIMULATED_ROWS = 100_000_000


class LeastSquares(DesignModel):
    """Least squares on a design. It meets `estimix.results.model.LikelihoodModel`."""

    def fit(self) -> OLSFit:
        with algebra.quiet_blas(self.n_rows, len(self.design.blocks["location"].names)):
            return self._fit()

    def _fit(self) -> OLSFit:
        design, block = self.design, self.design.blocks["location"]
        X, p = block.matrix, len(block.names)
        weighting = Weighting.of(design.weights, design.freq_weights)
        augmented = triangular_factor([X, design.y], weighting.roots())
        check_rank(augmented, block.names, "the model", X.T)
        inverse, estimates, reach, cancellation, terms = solve_factor(augmented)
        R, response = augmented[:p, :p], augmented[:, p].tolist()
        check_magnitudes(design.response, math.hypot(*response), block.names, reach)

        if cancellation > REFINE_FROM or terms > REFINE_FROM * response[p]:
            estimates, residuals = _refine(X, design.y, estimates, inverse, weighting)
        else:
            residuals = design.y - X @ estimates
        rss = float(weighting.dot(residuals, residuals))
        is_perfect = algebra.is_rounding_error(math.sqrt(rss), terms)

        df_resid, width, message = design.nobs - p, None, ""
        if self.errors.kind == "classical":
            middle = np.eye(p) * (rss / df_resid)
        elif self.errors.kind in LEVERAGE_POWERS:
            middle, message = self._heteroscedastic(inverse, residuals, weighting, cancellation)
        else:
            middle, width = self._correlated(R, inverse, residuals, weighting)
        middle *= _small_sample_factor(self.errors.kind, design.nobs, df_resid)
        covariance = sandwich(inverse, middle)
        if self.cluster is not None:
            message = vanishing_errors(block.names, covariance, inverse, rss / df_resid)
        return OLSFit(
            Solution(weighting, R, inverse, middle, residuals, rss, is_perfect),
            width,
            model=self,
            names=block.names,
            estimates=estimates,
            covariance=covariance,
            nobs=design.nobs,
            df_resid=df_resid,
            message=PERFECT_FIT if is_perfect else message,
        )

    def _heteroscedastic(
        self, inverse: Floats, residuals: Floats, weighting: Weighting, cancellation: float
    ) -> tuple[Floats, str]:
        """The meat of HC0 to HC3, a chunk of rows at a time, and a caution if a row has leverage one."""
        X, kind = self.design.blocks["location"].matrix, self.errors.kind
        factors, power = weighting.weigh(residuals), LEVERAGE_POWERS[kind]
        nearly_one = 1 - max(1e-11, 100 * algebra.EPSILON * cancellation)
        total, caution = np.zeros(inverse.shape), ""
        for rows in row_chunks(X):
            scores = inverse.T @ X[rows].T
            highest, leverage = scale_by_leverage(
                scores, factors[rows], _part(weighting.relative, rows), power
            )
            if leverage > nearly_one:
                caution = self._leverage_caution(rows.start + highest)
            total += meat(scores.T, "robust", freq_weights=_part(weighting.counts, rows))
        return total, caution

    def _leverage_caution(self, row: int) -> str:
        kind, label = self.errors.kind, self.design.index[row]
        fact = f"Row {label} has leverage one: it alone fixes a coefficient, as the only row of a level does."
        if LEVERAGE_POWERS[kind]:
            raise ValueError(f"{fact} cov={kind!r} is then undefined. Drop the row, or use cov='HC1'.")
        return f"{fact} Its residual is zero, so that coefficient's error is too small."

    def _correlated(
        self, R: Floats, inverse: Floats, residuals: Floats, weighting: Weighting
    ) -> tuple[Floats, float | None]:
        X = self.design.blocks["location"].matrix
        scores = inverse.T @ X.T
        scores *= weighting.weigh(residuals)
        return self.errors.meat(scores.T, self.cluster, weighting.counts, algebra.bandwidth_basis(R, X))

    def refit(self, fit: OLSFit, rows: Ints) -> OLSFit:
        return _classical_fit(self.resample(rows))

    def refit_simulated(self, fit: OLSFit, rng: np.random.Generator) -> OLSFit:
        design, solution = self.design, fit._solution
        rows: Ints | slice = slice(None)
        if design.freq_weights is not None:
            if design.nobs > MAX_SIMULATED_ROWS:
                raise ValueError(
                    f"freq_weights add up to more than the {MAX_SIMULATED_ROWS:,} that can be drawn."
                )
            rows = np.repeat(np.arange(design.n_rows), design.freq_weights.astype(np.intp))
            design = self.resample(rows)
        noise = rng.normal(0, math.sqrt(solution.rss / fit.df_resid), design.n_rows)
        if solution.weighting.relative is not None:
            noise /= np.sqrt(solution.weighting.relative[rows])
        return _classical_fit(design.with_response(fit._fitted()[rows] + noise))

    def profile_point(self, fit: OLSFit, name: str, value: float, start: None) -> tuple[float, None, bool]:
        solution, j = fit._solution, fit.names.index(name)
        if solution.is_perfect:
            raise ValueError("A perfect fit has no profile likelihood.")
        distance = (value - fit._estimates[j]) / algebra.lengths(solution.inverse[j])
        return fit.loglik - fit.nobs / 2 * math.log1p(distance**2 / solution.rss), None, True


def _part(values: Floats | None, rows: slice) -> Floats | None:
    return None if values is None else values[rows]


def _classical_fit(design: Design) -> OLSFit:
    """Resampling reads only the estimates, so the cheapest covariance will do."""
    design.cluster = None
    return LeastSquares(design, Errors("classical")).fit()


def _refine(
    X: Floats, y: Floats, estimates: Floats, inverse: Floats, weighting: Weighting
) -> tuple[Floats, Floats]:
    """One step of iterative refinement, with sums in twice the working precision."""
    residuals, gradient = precise_residuals(X, y, estimates, weighting.total)
    step = inverse @ (gradient @ inverse)
    return estimates + step, residuals - X @ step


def _small_sample_factor(kind: str, nobs: int, df_resid: int) -> float:
    """The factors of R's vcovHC, kernHAC and vcovCL."""
    if kind in ("HC1", "HAC"):
        return nobs / df_resid
    return (nobs - 1) / df_resid if kind == "cluster" else 1.0
