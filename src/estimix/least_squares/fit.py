"""The result of least squares."""

import dataclasses
import math
from typing import Any, Self

import numpy as np
from scipy import linalg, special

from estimix.aliases import Floats
from estimix.caching import cached_property
from estimix.least_squares.check import check_line
from estimix.parallel.threads import blas_threads
from estimix.report.numbers import format_p_value
from estimix.results.calibration import Calibration
from estimix.results.checks.result import ModelCheck
from estimix.results.errors import ErrorDetails
from estimix.results.hypothesis import SINGULAR, HypothesisTest
from estimix.results.likelihood import LikelihoodFit
from estimix.results.linear import LinearPrediction, LinearSolution, dropped_facts
from estimix.results.stored import estimates_record
from estimix.storage.record import Fields
from estimix.storage.saveable import Rowless, require_rows


class OLSFit(LinearPrediction, ErrorDetails, LikelihoodFit):
    """A least-squares regression.

    Attributes
    ----------
    cov_type : str
        The kind of covariance.
    loglik : float
        The normal log-likelihood. Its ``n_parameters`` count the variance, as R's do.
    """

    def __init__(self, solution: LinearSolution, width: float | None, leverage: float, **fit: Any) -> None:
        """No unit's leverage is above ``leverage``, which is 0 where leverage does not bias the errors."""
        loglik = _normal_loglik(solution, fit["nobs"])
        super().__init__(loglik=loglik, n_parameters=fit["nobs"] - fit["df_resid"] + 1, use_t=True, **fit)
        self._solution, self._width, self._leverage = solution, width, leverage
        self.cov_type = self.model.errors.kind

    @property
    def r2_adjusted(self) -> float:
        """R-squared, adjusted for the number of coefficients."""
        return 1 - (1 - self.r2) * (self.nobs - self._has_constant) / self.df_resid

    def f_test(self) -> HypothesisTest:
        """The F test that every coefficient but the intercept is zero, under the fit's covariance.

        Returns
        -------
        HypothesisTest
            With ``statistic``, ``df``, ``df_resid`` and ``pvalue``.
        """
        R, intercept = self._solution.R, self._intercept
        slopes = np.eye(len(R)) if intercept is None else linalg.qr(R[:, [intercept]])[0][:, 1:]
        count = slopes.shape[1]
        if count == 0:
            raise ValueError("The model has only an intercept, so there is nothing for an F test to test.")
        variances, directions = np.linalg.eigh(slopes.T @ self._solution.middle @ slopes)
        if self._solution.is_perfect or not variances[0] > SINGULAR * variances[-1]:
            raise ValueError(
                "The slopes' covariance is singular, so they have no joint test: there are too few clusters, "
                "some rows have leverage one, or the fit is perfect."
            )
        estimates = self.estimates
        if intercept is not None:
            estimates[intercept] = 0
        distances = R @ estimates @ slopes @ directions
        statistic = float(np.sum(distances**2 / variances)) / count
        return HypothesisTest(
            "F test", statistic, count, self._test_df(), ("Hypothesis: every slope is zero",)
        )

    def check(self) -> ModelCheck:
        """Tests the residuals' mean along each covariate, and under classical errors their spread too.

        The tests allow for the fit's weights, clusters, autocorrelation and absorbed effects, and for errors
        of any shape. Unlike a likelihood's check, this one is not in ``message`` or the summary.

        Returns
        -------
        ModelCheck
            With ``passed``, ``message``, ``pvalue``, ``table`` and ``summary()``.
        """
        require_rows(self.model, "check()")
        with blas_threads(1):
            return check_line(self)

    def lr_test(self, other: LikelihoodFit) -> HypothesisTest:
        """The likelihood-ratio test between this fit and another to the same data.

        Parameters
        ----------
        other : fit
            A larger or a smaller model. The one with fewer parameters must be a restriction of the other.

        Returns
        -------
        HypothesisTest
            With ``statistic``, ``df`` and ``pvalue``. With absorbed effects, whose number grows with the
            rows, the statistic is not chi-squared, and ``pvalue`` is that of the equivalent F test.
        """
        if (
            isinstance(other, LikelihoodFit)
            and (lost := getattr(other, "n_singletons", 0)) != self.n_singletons
            and other.nobs != self.nobs
        ):
            raise ValueError(
                f"other: the fits have different rows, as they leave out {self.n_singletons:,} and {lost:,} "
                "singletons. Fit both to the rows in the index of the shorter residuals."
            )
        test = super().lr_test(other)
        if not (isinstance(other, OLSFit) and (self.absorbed or other.absorbed)):
            return test
        df_resid = min(self.df_resid, other.df_resid)
        exact = special.fdtrc(test.df, df_resid, math.expm1(test.statistic / self.nobs) * df_resid / test.df)
        note = f"The p-value is exact: that of the equivalent F test, on {test.df:,} and {df_resid:,} df."
        return dataclasses.replace(test, exact_pvalue=float(exact), notes=(*test.notes, note))

    def _title(self) -> str:
        return f"{'Weighted least' if self._is_weighted else 'Least'} squares: {self._response_name}"

    def _facts(self) -> list[tuple[str, Any]]:
        observations, *likelihood = super()._facts()
        return [
            observations,
            *dropped_facts(self.model.design),
            *self._absorbed_facts(),
            self._errors_fact(),
            ("Residual sd", self.sigma),
            ("Residual df", self.df_resid),
            ("R-squared", f"{self.r2:.4f}"),
            ("Adjusted R-squared", f"{self.r2_adjusted:.4f}"),
            *self._within_facts(),
            *self._f_facts(),
            *likelihood,
        ]

    def _f_facts(self) -> list[tuple[str, Any]]:
        try:
            test = self.f_test()
        except ValueError:
            return []
        return [
            (f"F({test.df}, {test.df_resid})", test.statistic),
            ("F p-value", format_p_value(test.pvalue)),
        ]

    def _notes(self) -> list[str]:
        notes = [self.message] if self.converged and self.message else []
        notes += self._absorbed_notes()
        if self._n_clusters is not None:
            which = "clusters" if self.model.ways is None else "the fewest clusters"
            notes.append(f"Wald tests use t with {self._test_df()} degrees of freedom: {which} less one.")
        return notes

    def _calibrate(self) -> Calibration | None:
        return self.model.calibration(self)

    def _is_likelihood(self) -> bool:
        return self._n_clusters is None

    def _response(self) -> Floats | None:
        return None if isinstance(self.model, Rowless) else self.model.design.given_y

    @cached_property
    def _log_weights(self) -> float:
        return _log_weights(self._solution)

    def _record(self) -> Fields:
        from estimix.results.stored_linear import errors_record, line_record

        shared = estimates_record(self) | errors_record(self) | line_record(self)
        return {"kind": "ols", **shared, "sum_log_weights": self._log_weights}

    def _lr_notes(self, smaller: Self) -> list[str]:
        if self._solution.is_perfect:
            raise ValueError("other: a perfect fit has an unbounded likelihood, so it has no such test.")
        if isinstance(smaller, OLSFit):
            ours, theirs = self._log_weights, smaller._log_weights
            if not math.isclose(ours, theirs, rel_tol=1e-9, abs_tol=1e-9):
                raise ValueError("other: the fits have different weights.")
        if self.cov_type == "classical":
            return []
        return [
            f"This test assumes independent errors of one variance. wald_test uses cov={self.cov_type!r}."
        ]


def _log_weights(solution: LinearSolution) -> float:
    relative, counts = solution.weighting.relative, solution.weighting.counts
    if relative is None:
        return 0.0
    return float(np.log(relative).sum() if counts is None else np.log(relative) @ counts)


def _normal_loglik(solution: LinearSolution, nobs: int) -> float:
    if solution.rss == 0:
        return math.inf
    return (_log_weights(solution) - nobs * (math.log(2 * math.pi * solution.rss / nobs) + 1)) / 2
