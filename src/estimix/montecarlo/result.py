"""The result of a Monte Carlo study: how the estimator performed, and how precisely that is known."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from estimix.aliases import Floats
from estimix.inputs.arguments import check_count
from estimix.parallel.runner import Streams
from estimix.report.summary import Column, Summary, Table
from estimix.results.intervals import named_series
from estimix.results.replications import Failure, Replications, column_deviations, column_means, quantiles


class Success(NamedTuple):
    """A replication that succeeded. A row of ``figures`` holds an estimate, its error and its limits."""

    figures: Floats
    used_rng: bool


class Study(Replications):
    """The result of a Monte Carlo study.

    Attributes
    ----------
    replications, n_failed : int
        How many data sets were drawn, and how many of them gave no usable fit.
    level : float
        The confidence level of the intervals.
    converged : bool
        False if every replication failed, or data sets recurred because ``simulate`` ignored its ``rng``.
    message : str
        Why, in that case.
    """

    def __init__(
        self,
        truth: Mapping[str, float],
        level: float,
        outcomes: Sequence[Success | Failure],
        streams: Streams,
    ) -> None:
        super().__init__(list(truth), [o.figures[:, 0] if isinstance(o, Success) else o for o in outcomes])
        self.level = level
        self._streams = streams
        self._truth = np.array(list(truth.values()))
        kept = [outcome for outcome in outcomes if isinstance(outcome, Success)]
        figures = np.array([outcome.figures for outcome in kept]).reshape(len(kept), len(truth), 4)
        self._errors, self._lower, self._upper = (figures[:, :, column].copy() for column in (1, 2, 3))
        self.message = ""
        if not kept:
            self.message = f"Every replication failed. The first: {self._reasons[0]}"
        elif not any(outcome.used_rng for outcome in kept) and _repeats_in_blocks(self._values):
            self.message = (
                "simulate drew nothing from the rng that it was given, and the same estimates recur: workers "
                "have probably each repeated the draws of a copied generator. Draw from that rng."
            )
        self.converged = not self.message

    @property
    def truth(self) -> pd.Series:
        """The true values."""
        return named_series(self._truth.copy(), self.names, "truth")

    @property
    def standard_errors(self) -> pd.DataFrame:
        """The standard errors that each fit reported, laid out like ``estimates``."""
        return self._by_replication(self._errors)

    @property
    def table(self) -> pd.DataFrame:
        """The estimator's performance, one row a parameter.

        The columns are ``truth``, ``mean``, ``median``, ``bias``, ``sd`` (of the estimates), ``mean_se``
        (of the errors that the fits reported), ``mse``, ``rmse`` and ``coverage``; and the Monte Carlo errors
        ``bias_mcse``, ``mse_mcse`` and ``coverage_mcse``.
        """
        return pd.DataFrame(self._performance(), index=list(self.names))

    def rng(self, replication: int) -> np.random.Generator:
        """The generator that a replication was given: ``simulate(result.rng(7))`` repeats its data."""
        return self._streams(check_count("replication", replication, 0, self.replications - 1))

    def summary(self) -> Summary:
        """Bias, mean squared error and coverage, each with its Monte Carlo error, and any failures."""
        figures = self._performance()
        spread = figures["bias_mcse"]
        columns = {
            "truth": Column(figures["truth"], "Truth"),
            "mean": Column(figures["mean"], "Mean", errors=spread),
            "bias": Column(figures["bias"], "Bias", errors=10 * spread),
            "bias_mcse": Column(spread, "MCSE", errors=10 * spread),
            "mse": Column(figures["mse"], "MSE", errors=figures["mse_mcse"]),
            "mse_mcse": Column(figures["mse_mcse"], "MCSE", errors=10 * figures["mse_mcse"]),
            "coverage": Column(figures["coverage"], "Coverage", 3),
            "coverage_mcse": Column(figures["coverage_mcse"], "MCSE", 3),
        }
        notes = [] if self.converged else [f"Not to be trusted: {self.message}"]
        notes += [*self._failure_notes(), *self._infinite_notes(), *self._interval_notes()]
        notes.append("MCSE is the Monte Carlo standard error of the column before it.")
        facts = [*self._count_facts(), ("Intervals", f"{100 * self.level:g}%")]
        return Summary("Monte Carlo study", facts, [Table(self.names, columns)], notes)

    def _performance(self) -> dict[str, Floats]:
        with np.errstate(all="ignore"):
            # An infinite estimate of an infinite truth is exactly right.
            misses = np.where(self._values == self._truth, 0.0, self._values - self._truth)
            squares, root_count = misses**2, np.sqrt(len(misses))
            intervals = self._interval_counts()
            coverage = ((self._lower <= self._truth) & (self._truth <= self._upper)).sum(axis=0) / intervals
            return {
                "truth": self._truth.copy(),
                "mean": column_means(self._values),
                "median": quantiles(self._values, [0.5])[0],
                "bias": column_means(misses),
                "bias_mcse": column_deviations(misses) / root_count,
                "sd": column_deviations(self._values),
                "mean_se": np.nansum(self._errors, axis=0) / (~np.isnan(self._errors)).sum(axis=0),
                "mse": column_means(squares),
                "mse_mcse": column_deviations(squares) / root_count,
                "rmse": np.sqrt(column_means(squares)),
                "coverage": coverage,
                "coverage_mcse": np.sqrt(coverage * (1 - coverage) / intervals),
            }

    def _interval_counts(self) -> Floats:
        return (~np.isnan(self._lower) & ~np.isnan(self._upper)).sum(axis=0)

    def _interval_notes(self) -> list[str]:
        counts, total = self._interval_counts(), len(self._values)
        if total and not counts.any():
            return ["The estimates came without intervals, so there is no coverage."]
        return [
            f"{name} had no interval in {total - count:,} of the replications, which its coverage leaves out."
            for name, count in zip(self.names, counts, strict=True)
            if count < total
        ]


def _repeats_in_blocks(values: Floats) -> bool:
    """Whether a run of replications recurs that is too long for chance, as when batches copy a generator."""
    _, codes, counts = np.unique(values, axis=0, return_inverse=True, return_counts=True)
    chance_of_tie = np.sum((counts / len(values)) ** 2)
    if chance_of_tie > 0.5:
        return False
    length = math.ceil(math.log(1e-4 / len(values) ** 2) / math.log(chance_of_tie))
    runs = [tuple(codes.flat[first : first + length]) for first in range(len(values) - length + 1)]
    varied = [run for run in runs if len(set(run)) > length // 2]
    return len(set(varied)) < len(varied)
