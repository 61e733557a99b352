"""The result that every estimator returns, and the inference that follows from estimates and a covariance."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import Executor
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from estimix.aliases import Floats, Seed
from estimix.arguments import check_level
from estimix.report.summary import Column, Summarized, Summary, Table
from estimix.report.table import Sections
from estimix.results import intervals


class Fit(Summarized):
    """Estimates, their covariance, and the tests and intervals that follow from them.

    Attributes
    ----------
    names : tuple of str
        The parameters' names.
    nobs : int
        Observations used, counting frequency weights.
    df_resid : int or None
        Residual degrees of freedom.
    converged : bool
        Whether the result can be trusted.
    message : str
        Why not, if it cannot.
    """

    def __init__(
        self,
        *,
        model: Any,
        names: Sequence[str],
        estimates: Floats,
        covariance: Floats,
        nobs: Any,
        converged: bool = True,
        message: str = "",
        df_resid: Any = None,
        use_t: bool = False,
    ) -> None:
        self.model = model
        self.names = tuple(names)
        self._estimates = estimates
        self._covariance = covariance
        self.nobs = nobs
        self.converged = bool(converged)
        self.message = message
        self.df_resid = df_resid
        self.use_t = use_t

    # Everything handed out is a copy, so that nothing done to it can change the fit.

    @property
    def estimates(self) -> Floats:
        """The estimates as an array."""
        return self._estimates.copy()

    @property
    def covariance(self) -> Floats:
        """The estimates' covariance as an array."""
        return self._covariance.copy()

    @property
    def standard_errors(self) -> Floats:
        """The standard errors as an array."""
        return intervals.standard_errors(self._covariance)

    @property
    def params(self) -> pd.Series:
        """The estimates, by name."""
        return self._series(self.estimates, "estimate")

    @property
    def se(self) -> pd.Series:
        """The standard errors, by name."""
        return self._series(self.standard_errors, "se")

    @property
    def cov(self) -> pd.DataFrame:
        """The estimates' covariance, by name."""
        return pd.DataFrame(self.covariance, index=self._index(), columns=self._index(), copy=False)

    @property
    def statistics(self) -> pd.Series:
        """Each estimate over its standard error: t for least squares, otherwise z."""
        return self._series(self._statistics(), "t" if self.use_t else "z")

    @property
    def pvalues(self) -> pd.Series:
        """Two-sided p-values for each parameter being zero. NaN where zero is no meaningful value."""
        return self._series(intervals.p_values(self._statistics(), self._test_df()), "p")

    def conf_int(self, level: float = 0.95) -> pd.DataFrame:
        """Wald confidence intervals.

        A parameter with a restricted range, such as a proportion, gets its interval on the log or logit
        scale, so that the interval stays in range.

        Parameters
        ----------
        level : float
            The confidence level.

        Returns
        -------
        pandas.DataFrame
            One row a parameter, with columns ``lower`` and ``upper``.
        """
        return intervals.interval_frame(self._limits(level), self._index())

    def summary(self, level: float = 0.95) -> Summary:
        """A table of the estimates, with standard errors, tests and intervals.

        Parameters
        ----------
        level : float
            The intervals' confidence level.

        Returns
        -------
        Summary
            It prints as text, and has ``to_frame``, ``to_html``, ``to_markdown`` and ``to_latex``.
        """
        columns = intervals.inference_columns(
            self._estimates,
            self.standard_errors,
            self._limits(level),
            level,
            self._test_df(),
            untested=[name in self._untested() for name in self.names],
        )
        notes = list(self._notes())
        if not self.converged:
            notes.insert(0, f"Not converged: {self.message}")
        return Summary(self._title(), self._facts(), [Table(self.names, columns, sections=self._sections())], notes)

    def aligned(self, reference: Fit | Mapping[str, float]) -> Self:
        """This fit with its components numbered as in ``reference``. Only a mixture has any to renumber.

        Parameters
        ----------
        reference : fit or mapping
            Another fit of the same model, or values of its parameters by name.
        """
        return self

    # What a subclass may say about itself.

    def _title(self) -> str:
        return "Fit"

    def _facts(self) -> list[tuple[str, Any]]:
        """Labels and values for the top of the summary."""
        return [] if self.nobs is None else [("Observations", self.nobs)]

    def _notes(self) -> list[str]:
        """Sentences for the foot of the summary, which itself reports a failure to converge."""
        return []

    def _ranges(self) -> Mapping[str, tuple[float, float]]:
        """The ends of each restricted parameter's range. An open end is infinite."""
        return {}

    def _untested(self) -> Collection[str]:
        """Parameters for which a test against zero means nothing."""
        return ()

    def _sections(self) -> Sections:
        """Groups of rows in the summary, as (heading, [(label, name), ...])."""
        return ()

    def _test_df(self) -> float:
        """Degrees of freedom of t and F tests. Infinity gives z and chi-squared tests."""
        return self.df_resid if self.use_t else math.inf

    # Shared steps.

    def _index(self) -> pd.Index:
        return intervals.name_index(self.names)

    def _series(self, values: Floats, name: str) -> pd.Series:
        return pd.Series(values, index=self._index(), name=name, copy=False)

    def _statistics(self) -> Floats:
        statistics = intervals.ratios(self._estimates, self.standard_errors)
        if untested := set(self._untested()):
            statistics[[name in untested for name in self.names]] = np.nan
        return statistics

    def _limits(self, level: float) -> Floats:
        """Lower and upper confidence limits, one row a parameter."""
        ranges = self._ranges()
        restricted = {row: ranges[name] for row, name in enumerate(self.names) if name in ranges}
        return intervals.wald_limits(self._estimates, self.standard_errors, level, self._test_df(), restricted)


class LikelihoodFit(Fit):
    """A fit with a likelihood.

    Attributes
    ----------
    loglik : float
        The log-likelihood at the estimates, without any penalty.
    n_parameters : int
        The number of free parameters.
    """

    def __init__(self, *, loglik: float, n_parameters: int, **fit: Any) -> None:
        super().__init__(**fit)
        self.loglik = loglik
        self.n_parameters = n_parameters

    @property
    def aic(self) -> float:
        """Akaike's information criterion. Lower is better."""
        return 2 * self.n_parameters - 2 * self.loglik

    @property
    def bic(self) -> float:
        """The Bayesian information criterion. Lower is better."""
        if self.nobs is None:
            raise ValueError("BIC needs the number of observations. Pass nobs= when fitting.")
        return math.log(self.nobs) * self.n_parameters - 2 * self.loglik

    def _facts(self) -> list[tuple[str, Any]]:
        facts = [*super()._facts(), ("Log-likelihood", f"{self.loglik:.3f}"), ("AIC", f"{self.aic:.3f}")]
        return facts if self.nobs is None else [*facts, ("BIC", f"{self.bic:.3f}")]

    def _response(self) -> Floats | None:
        """The values that the likelihood is of, by which ``lr_test`` tells that two fits share their data."""
        return None

    def _lr_notes(self, smaller: Self) -> list[str]:
        """Cautions on testing ``smaller`` against this fit. Raises ValueError if the test is invalid."""
        return []
