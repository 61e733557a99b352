"""What a linear regression offers however it was estimated: fitted values, R-squared and prediction."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from estimix.aliases import Floats, Ints
from estimix.caching import cached_property
from estimix.design import Design, new_rows
from estimix.design.absorb.within import UNCONVERGED, within_again
from estimix.design.algebra import constant_column, one_blas_thread
from estimix.design.categories import factorize
from estimix.design.magnitudes import refusing_overflow
from estimix.design.rank import CollinearError
from estimix.design.redundancy import drop_redundant_dummies
from estimix.inputs.arguments import check_choice
from estimix.inputs.weights import Weighting, resampled_clusters
from estimix.results.absorbed import AbsorbedEffects, within_new_rows
from estimix.results.calibration import Calibration, DummyProjection, calibrate
from estimix.results.clusters import UnitRows
from estimix.results.covariance import sandwich
from estimix.results.effects.fit import LinearEffects
from estimix.results.effects.question import read_centre
from estimix.results.errors import Errors
from estimix.results.fit import Fit
from estimix.results.intervals import critical_value, name_index
from estimix.results.leverage import borrow_variance
from estimix.results.lone_units import Completed, LoneUnit, complete, find_lone_units
from estimix.results.regression import RowValues
from estimix.storage.saveable import require_rows

PERFECT_FIT = "The fit is perfect: its residuals are only rounding, so errors and tests mean nothing."
# Resampling rows overstates errors by about 0.7 / T, for T rows in an absorbed level. Resampling G whole
# levels adds noise of 0.7 / sqrt(G). They are taken whole if that is less, and T is no more than this.
SHORT_LEVEL = 20
CELLS_PER_CHUNK = 32_768  # rows times columns that stay in cache between the steps of a pass


class LinearSolution(NamedTuple):
    """A solved linear model. ``X @ inverse`` is orthonormal, and ``middle`` is the covariance in that basis.

    Variances worked out there keep their digits however nearly collinear X is. ``rss`` is weighted by
    ``weighting.total``.
    """

    weighting: Weighting
    R: Floats
    inverse: Floats
    middle: Floats
    residuals: Floats
    rss: float
    is_perfect: bool


def row_chunks(matrix: Floats) -> list[slice]:
    size = max(CELLS_PER_CHUNK // max(matrix.shape[1], 1), 256)
    return [slice(start, start + size) for start in range(0, len(matrix), size)]


def require_spare_rows(design: Design) -> None:
    p = len(design.blocks["location"].names)
    if design.absorbed is not None and design.nobs_within <= p:
        raise ValueError(
            f"The model for {design.response!r} leaves no degrees of freedom: its coefficients ({p:,}) and "
            f"absorbed effects ({design.df_absorbed:,}) use up the {design.nobs:,} rows."
        )
    design.require_rows(p)
    if design.nobs == p:
        raise ValueError(
            f"The model for {design.response!r} has as many parameters as rows ({p:,}), so it fits "
            "perfectly and leaves no degrees of freedom for standard errors."
        )


def basis_rows(design: Design, part: str, to_basis: Floats, weighting: Weighting) -> UnitRows:
    """A block's columns times ``to_basis``, with each row times the root of its relative weight."""
    matrix = design.blocks[part].matrix
    rows = UnitRows(
        lambda: ((span, matrix[span]) for span in row_chunks(matrix)),
        design.cluster,
        weighting.counts,
        design.ways,
    )
    return rows.times(to_basis).scaled(None if weighting.relative is None else np.sqrt(weighting.relative))


def dropped_facts(design: Design) -> list[tuple[str, Any]]:
    counts = [("Dropped (missing)", design.n_dropped), ("Dropped (zero weight)", design.n_zero_weight)]
    return [(label, count) for label, count in counts if count]


def absorbed_fault(design: Design) -> str:
    return "" if design.absorbed is None or design.absorbed.converged else UNCONVERGED


def cluster_factor(design: Design) -> float:
    """(n - 1) / (n - K), which multiplies clustered errors' G / (G - 1)."""
    return (design.nobs - 1) / (design.nobs - len(design.blocks["location"].names) - design.df_charged)


def _effects(design: Design, weighting: Weighting, leverages: Floats | None = None) -> DummyProjection | None:
    """The absorbed effects as a sandwich meets them. Those nested in the clusters change nothing."""
    if (absorbed := design.absorbed) is None or not (absorbed.counts.unnested or design.ways):
        return None
    roots = 1.0 if weighting.relative is None else np.sqrt(weighting.relative)
    share, added = design.df_charged / design.nobs, 0.0 if leverages is None else leverages
    system = cache(absorbed.projection.system)
    return DummyProjection(
        lambda columns: absorbed.explained(columns / roots, system()) * roots, share, added
    )


class DesignModel:
    """A design and a choice of errors: what ols and gmm share of `estimix.results.model.Model`."""

    _lone_units: list[LoneUnit] | None = None

    def __init__(self, design: Design, errors: Errors) -> None:
        self.design, self.ways = design, design.ways
        self.errors = errors if errors.ways is self.ways else errors._replace(ways=self.ways)
        self.n_rows, self.cluster, self.freq_weights = design.n_rows, design.cluster, design.freq_weights

    def _complete(self, rows: UnitRows, effects: DummyProjection) -> Completed | None:
        """The errors and the intervals both need the lone units, which are slow to find and small to keep."""
        if self._lone_units is None:
            self._lone_units = find_lone_units(rows, effects)
        return complete(rows, effects, self._lone_units)

    def borrow_with_effects(
        self, middle: Floats, rows: UnitRows, contrasts: Floats, residuals: Floats, weighting: Weighting
    ) -> tuple[Floats, np.ndarray] | None:
        """`borrow_variance` on orthonormal ``rows``, if some unit has leverage one by the effects' help."""
        design, size = self.design, len(middle)
        if (effects := _effects(design, weighting)) is None or (
            found := self._complete(rows, effects)
        ) is None:
            return None
        if self.ways is None:
            middle = sandwich(found.lift, middle)
        else:  # the unit's score is not zero in the other ways
            weighted = residuals if weighting.relative is None else residuals * np.sqrt(weighting.relative)
            scores = found.rows.scaled(weighted).whole()
            middle = self.errors.multiway(scores, weighting.counts).middle * cluster_factor(design)
        variance = float(weighting.dot(residuals, residuals)) / (design.nobs_within - size)
        middle, is_borrowed = borrow_variance(
            middle, found.rows, found.padded(contrasts), variance, weighting.relative
        )
        return middle[:size, :size], is_borrowed

    def calibrated(
        self,
        fit: Any,
        rows: UnitRows,
        contrasts: Floats,
        factor: float,
        power: int = 0,
        leverages: Floats | None = None,
    ) -> Calibration:
        """`calibrate` on orthonormal ``rows``. ``leverages`` is what absorbed effects add to theirs."""
        effects = _effects(self.design, fit._solution.weighting, leverages)
        if effects is not None and (found := self._complete(rows, effects)) is not None:
            rows, contrasts, effects = found.rows, found.padded(contrasts), found.effects
        return calibrate(rows, contrasts, fit._test_df(), factor, power, effects)

    @property
    def short_levels(self) -> Ints | None:
        """Each row's level of the largest absorbed factor, if those have too few rows to be split."""
        if (absorbed := self.design.absorbed) is None:
            return None
        count = max(absorbed.counts.levels)
        if self.design.nobs / count > min(SHORT_LEVEL, math.sqrt(count)):
            return None
        return factorize(absorbed.codes[0], "absorb")[0]

    def resample(self, rows: Ints, counts: Floats | None = None) -> Design:
        """These rows, with these frequency weights. Each copy of a cluster is a cluster of its own."""
        design = self.design.take(rows)
        design.freq_weights = counts
        if self.cluster is not None:
            design.cluster = resampled_clusters(self.cluster, rows)
        if self.ways is not None:
            design.ways = replace(
                self.ways, codes=tuple(resampled_clusters(c, rows) for c in self.ways.codes)
            )
        return design

    def refit_with(self, estimate: Callable[[Design], Fit], rows: Ints, counts: Floats | None) -> Fit:
        design = self.resample(rows, counts)
        if design.absorbed is not None:
            design = within_again(design, design.absorbed, rows)
        return self.refit_on(estimate, design)

    def refit_on(self, estimate: Callable[[Design], Fit], design: Design) -> Fit:
        """The fit to a resample, without any dummies that it makes redundant."""
        try:
            again = estimate(design)
        except CollinearError:  # most resamples have every level, so looking first would only slow them
            drop_redundant_dummies(design)
            again = estimate(design)
        return self._as_whole(again, design)

    def _as_whole(self, again: Fit, design: Design) -> Fit:
        """A refit to ``design`` with every coefficient of this model, marking those that it cannot tell."""
        ours, theirs = self.design.blocks["location"].encoder, design.blocks["location"].encoder
        if not (steps := theirs.dropped[len(ours.dropped) :]):
            return again
        lost = {name for step in steps for name in step.names + step.entangled}
        found = dict(zip(again.names, again.estimates.tolist(), strict=True))
        whole = Fit(
            model=None,
            names=ours.names,
            estimates=np.array([found.get(name, 0.0) for name in ours.names]),
            covariance=np.broadcast_to(np.nan, (len(ours.names),) * 2),
            nobs=again.nobs,
            converged=again.converged,
            message=again.message,
        )
        whole._unidentified = np.array([name in lost for name in ours.names])
        whole._reduced = again
        return whole


class LinearPrediction(AbsorbedEffects, RowValues, LinearEffects):
    """The part of a fit that follows from a `LinearSolution`."""

    df_resid: Any
    _solution: LinearSolution
    _estimates: Floats
    _test_df: Callable[[], float]

    @property
    def rss(self) -> float:
        """The residual sum of squares, weighted if there are weights."""
        return self._solution.rss * self._solution.weighting.unit

    @property
    def sigma(self) -> float:
        """The residual standard deviation, of a row of weight 1 if there are weights."""
        return math.sqrt(self.rss / self.df_resid)

    @property
    def r2(self) -> float:
        """The share of the response's variation that is explained: about zero, if no column is constant."""
        return float(1 - self._solution.rss / self._total_squares)

    @cached_property
    def _total_squares(self) -> Any:
        y, weighting = self.model.design.given_y, self._solution.weighting
        return weighting.squares_about_mean(y) if self._has_constant else weighting.dot(y, y)

    @cached_property
    def _is_weighted(self) -> bool:
        return self.model.design.weights is not None

    @refusing_overflow
    def predict(
        self,
        new: Any = None,
        *,
        of: str | float | None = None,
        interval: str | None = None,
        level: float = 0.95,
        weights: Any = None,
        absorb: Any = None,
    ) -> pd.Series | pd.DataFrame:
        """The fitted line on new rows, with intervals if asked.

        Parameters
        ----------
        new : frame, dict or matrix, optional
            The columns that the formula's right side uses, or X. By default, the rows that were fitted.
            A row with a missing value gives NaN.
        of : {"mean"}, optional
            As for a likelihood's fit, but these estimators model only the mean.
        interval : {"confidence", "prediction"}, optional
            For the line itself, or for a new observation. Both use the fit's covariance. A prediction
            interval also assumes normal errors of one variance.
        level : float
            The intervals' coverage.
        weights : float or vector, optional
            The new rows' weights, for a prediction interval. By default the fitted rows keep their own,
            and new rows have the mean of those.
        absorb : vectors, optional
            The new rows' levels, if the fit was given its absorbed factors as vectors.

        Returns
        -------
        pandas.Series or pandas.DataFrame
            The predictions; with ``interval``, the columns ``mean``, ``lower`` and ``upper``.
        """
        design = self.model.design
        if of is not None and read_centre(of, "mean")[0] != "mean":
            raise ValueError("ols and gmm model only the mean. To predict a median or a quantile, use mle.")
        if interval is not None:
            interval = check_choice("interval", interval, ("confidence", "prediction"))
        if weights is not None and interval != "prediction":
            raise ValueError("weights is only for interval='prediction'.")
        absorbed, rows = design.absorbed, None
        if absorb is not None and (absorbed is None or new is None):
            raise ValueError("absorb is only for new rows, in a model that has absorbed effects.")
        if absorbed is not None and interval == "confidence" and not self.model.errors.is_classical:
            raise ValueError(
                f"Absorbed effects have no errors under cov={self.model.errors.kind!r}, as each rests on its "
                "own few rows, so the line has no confidence interval. Fit with errors of one variance."
            )
        if new is not None:
            self._require_own_levels()
        if new is None:
            require_rows(self.model, "predict() with no rows given", "Pass new rows.")
            X, index, mean = design.blocks["location"].matrix, design.index.view(), self._fitted()
        elif absorbed is not None and interval is None and self._is_plainly_absorbed:
            mean, index = self._absorbed_mean(new, absorb)
        elif absorbed is not None:
            rows = within_new_rows(design, absorbed, new, absorb)
            with one_blas_thread(rows.X):
                X, index, mean = rows.X, rows.index, rows.effects + rows.X @ self._estimates
        else:
            matrices, index = new_rows({"location": design.encoders["location"]}, new)
            X = matrices["location"]
            with one_blas_thread(X):
                mean = X @ self._estimates
        if interval is None:
            return pd.Series(mean, index=index, name="mean", copy=False)
        multiple = critical_value(level, self._test_df())
        with one_blas_thread(X):
            variance = self._line_variance(X)
            if absorbed is not None:
                codes, known = (
                    (absorbed.codes, slice(None)) if rows is None else (rows.codes, rows.is_complete)
                )
                absorbed.require_means(codes, "An interval")
                shares = absorbed.projection.variances(codes, "An interval")
                variance[known] += self._solution.rss / self.df_resid * shares
        if interval == "prediction":
            variance += self._solution.rss / self.df_resid / self._new_weights(weights, index, new is None)
        reach = multiple * np.sqrt(variance)
        values = np.array([mean, mean - reach, mean + reach]).T
        return pd.DataFrame(values, index, name_index(("mean", "lower", "upper")), copy=False)

    def _line_variance(self, X: Floats) -> Floats:
        variances, directions = np.linalg.eigh(self._solution.middle)
        root = self._solution.inverse @ (directions * np.sqrt(np.maximum(variances, 0)))
        variance = np.empty(len(X))
        for rows in row_chunks(X):
            part = X[rows] @ root
            np.einsum("ij,ij->i", part, part, out=variance[rows])
        return variance

    def _new_weights(self, weights: Any, index: pd.Index, are_fitted_rows: bool) -> Floats | float:
        """Weights relative to the mean of those fitted."""
        weighting = self._solution.weighting
        if weights is None:
            return weighting.relative if are_fitted_rows and weighting.relative is not None else 1.0
        values = np.asarray(weights)
        if values.dtype.kind not in "iuf":
            raise TypeError(f"weights must be a number or a vector of numbers, not {weights!r:.80}.")
        if values.shape not in ((), (len(index),)) or not (np.isfinite(values) & (values > 0)).all():
            raise ValueError(
                f"weights must be a positive number, or one for each of the {len(index):,} rows."
            )
        return values / weighting.unit

    @cached_property
    def _intercept(self) -> int | None:
        return constant_column(self.model.design.blocks["location"].matrix)

    @property
    def _has_constant(self) -> bool:
        return self.model.design.absorbed is not None or self._intercept is not None

    def _fitted(self) -> Floats:
        return self.model.design.given_y - self._solution.residuals

    def _residuals(self) -> Floats:
        return self._solution.residuals
