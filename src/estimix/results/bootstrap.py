"""The bootstrap, for any fit whose model can refit."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from estimix.aliases import Floats, Ints, Seed
from estimix.exceptions import warn_unconverged
from estimix.inputs.arguments import check_choice, check_count, check_level
from estimix.parallel.runner import MAX_REPLICATIONS, Streams, run_tasks
from estimix.report.summary import Column, Summary, Table
from estimix.results import intervals
from estimix.results.model import Model
from estimix.results.replications import (
    Failure,
    Replications,
    check_storage,
    column_deviations,
    column_means,
    failure_of,
    quantiles,
)

if TYPE_CHECKING:
    from estimix.results.fit import Fit

METHODS = ("cases", "clusters", "parametric")
MAX_FAILED_SHARE = 0.1
MAX_REPEATED_ROWS = 100_000_000

Resampler = Callable[[np.random.Generator], Ints]


def bootstrap(fit: Fit, replications: int, method: str | None, seed: Seed, **runner: Any) -> Bootstrap:
    """See ``Fit.bootstrap``."""
    count = check_count("replications", replications, 2, MAX_REPLICATIONS)
    check_storage(count, len(fit.names))
    if fit.model is None:
        raise ValueError("This result has no model to refit. Bootstrap the fit that it came from.")
    if method is None:
        method = "cases" if fit.model.cluster is None else "clusters"
    method = check_choice("method", method, METHODS)
    resample = None if method == "parametric" else _resampler(fit.model, method)
    streams = Streams(seed)

    def replicate(number: int) -> Floats | Failure:
        return _refit(fit, resample, streams(number))

    outcomes = run_tasks(replicate, count, label="Bootstrap", **runner)
    errors = [outcome for outcome in outcomes if isinstance(outcome, Failure) and outcome.kind == "error"]
    if len(errors) == count:
        raise ValueError(f"No replication could be fitted with method={method!r}. {errors[0].reason}")
    result = Bootstrap(fit, method, outcomes)
    if not result.converged:
        warn_unconverged(result.message)
    return result


def _refit(fit: Fit, resample: Resampler | None, rng: np.random.Generator) -> Floats | Failure:
    try:
        again = (
            fit.model.refit_simulated(fit, rng) if resample is None else fit.model.refit(fit, resample(rng))
        )
    except (ValueError, ArithmeticError) as error:
        return Failure.raised(error)
    return failure_of(again, again.estimates) or again.aligned(fit).estimates


def _resampler(model: Model, method: str) -> Resampler:
    """A function that draws the rows of one resample."""
    if not model.n_rows:
        raise ValueError("The data have no rows to resample.")
    rows = _observations(model)
    if method == "cases":
        return lambda rng: rows[rng.integers(len(rows), size=len(rows))]
    if model.cluster is None:
        raise ValueError("method='clusters' needs a fit made with cluster=.")
    rows = rows[np.argsort(model.cluster[rows], kind="stable")]
    _, starts, sizes = np.unique(model.cluster[rows], return_index=True, return_counts=True)

    def whole_clusters(rng: np.random.Generator) -> Ints:
        drawn = rng.integers(len(sizes), size=len(sizes))
        ends = np.cumsum(sizes[drawn])
        # A cluster's rows lie together, so each run of the resample is a run of `rows`, shifted.
        return rows[np.arange(ends[-1]) + np.repeat(starts[drawn] + sizes[drawn] - ends, sizes[drawn])]

    return whole_clusters


def _observations(model: Model) -> Ints:
    """The row of each observation: a row with a frequency weight appears that many times."""
    rows, counts = np.arange(model.n_rows), model.freq_weights
    if counts is None:
        return rows
    if (counts != np.round(counts)).any():
        raise ValueError("freq_weights must be whole numbers for their rows to be resampled.")
    if counts.sum() > MAX_REPEATED_ROWS:
        raise ValueError(
            f"freq_weights sum to {counts.sum():,.0f}, past the bootstrap's limit of {MAX_REPEATED_ROWS:,}."
        )
    return np.repeat(rows, counts.astype(np.intp))


class Bootstrap(Replications):
    """The bootstrap distribution of a fit's estimates.

    Attributes
    ----------
    method : str
        "cases", "clusters" or "parametric".
    replications, n_failed : int
        How many refits were tried, and how many of them failed.
    converged : bool
        False if the fit did not converge, or more than a tenth of the refits failed.
    message : str
        Why, in that case.
    """

    def __init__(self, fit: Fit, method: str, outcomes: list[Floats | Failure]) -> None:
        super().__init__(fit.names, outcomes)
        self.method = method
        self._title = fit._title()
        self._original = fit.estimates
        self._ranges = fit._ranges_by_position()
        self._cautions = list(fit._bootstrap_notes())
        if method != "clusters" and fit.model.cluster is not None:
            self._cautions.append(f"The fit has clusters, which method={method!r} ignores.")
        self.message = ""
        if not fit.converged:
            self.message = f"The fit being bootstrapped did not converge: {fit.message}"
        elif self.n_failed > MAX_FAILED_SHARE * self.replications:
            self.message = (
                f"{self.n_failed:,} of {self.replications:,} bootstrap refits failed, so the others may "
                f"understate the uncertainty. The first: {next(iter(self._reasons.values()))}"
            )
        self.converged = not self.message

    @property
    def params(self) -> pd.Series:
        """The original fit's estimates."""
        return intervals.named_series(self._original.copy(), self.names, "estimate")

    @property
    def bias(self) -> pd.Series:
        """The mean of the replications minus the original estimate."""
        return intervals.named_series(self._bias(), self.names, "bias")

    @property
    def se(self) -> pd.Series:
        """The standard deviation of the replications."""
        return intervals.named_series(self._errors(), self.names, "se")

    @property
    def cov(self) -> pd.DataFrame:
        """The covariance of the replications."""
        with np.errstate(all="ignore"):
            centred = self._values - column_means(self._values)
            covariance = centred.T @ centred / max(len(centred) - 1, 0)
        return pd.DataFrame(covariance, index=list(self.names), columns=list(self.names))

    def conf_int(self, level: float = 0.95, *, method: str = "percentile") -> pd.DataFrame:
        """Bootstrap confidence intervals.

        Parameters
        ----------
        level : float
            The confidence level.
        method : {"percentile", "basic", "normal"}
            Quantiles of the replications; those quantiles reflected about the estimate; or the estimate,
            less its bias, plus and minus a multiple of the bootstrap error. All stay in a parameter's range.

        Returns
        -------
        pandas.DataFrame
            One row a parameter, with columns ``lower`` and ``upper``.
        """
        return intervals.interval_frame(self._limits(level, method), intervals.name_index(self.names))

    def summary(self, level: float = 0.95) -> Summary:
        """The estimates with their bootstrap bias, errors and percentile intervals, and any failures."""
        errors = self._errors()
        columns = {
            "estimate": Column(self._original, "Estimate", errors=errors),
            "bias": Column(self._bias(), "Bias", errors=errors),
            "se": Column(errors, "Std. error"),
            **intervals.limit_columns(self._limits(level, "percentile"), level, errors),
        }
        facts = [("Method", self.method), ("Intervals", "percentile"), *self._count_facts()]
        notes = [*self._failure_notes(), *self._infinite_notes(), *self._cautions]
        if not self.converged:
            notes.insert(0, f"Not to be trusted: {self.message}")
        return Summary(f"Bootstrap: {self._title}", facts, [Table(self.names, columns)], notes)

    def _bias(self) -> Floats:
        with np.errstate(invalid="ignore"):
            return column_means(self._values) - self._original

    def _errors(self) -> Floats:
        return column_deviations(self._values)

    def _limits(self, level: float, method: str) -> Floats:
        tail = (1 - check_level(level)) / 2
        method = check_choice("method", method, ("percentile", "basic", "normal"))
        limits = quantiles(self._values, [tail, 1 - tail]).T
        with np.errstate(invalid="ignore"):
            if method == "basic":
                limits = 2 * self._original[:, None] - limits[:, ::-1]
            elif method == "normal":
                limits = intervals.wald_limits(self._original - self._bias(), self._errors(), level, np.inf)
        for row, ends in self._ranges.items():
            limits[row] = np.clip(limits[row], *ends)
        return limits
