"""The bootstrap, for any fit whose model can refit."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from estimix.aliases import Floats, Ints, Seed
from estimix.design.table import listed
from estimix.exceptions import warn_unconverged
from estimix.inputs.arguments import check_choice, check_count, check_level
from estimix.inputs.weights import repeated_rows
from estimix.parallel.runner import MAX_REPLICATIONS, Streams, run_tasks
from estimix.parallel.threads import blas_threads
from estimix.report.summary import Column, Summary, Table
from estimix.results import intervals
from estimix.results.blocks import Blocks, persistence
from estimix.results.calibration import MANY_UNITS, Calibration
from estimix.results.covariance import SERIAL_KINDS
from estimix.results.full_refits import FullRefits
from estimix.results.maketables import Tabulated
from estimix.results.model import Model
from estimix.results.replications import (
    Failure,
    Replications,
    WholeLevelsError,
    check_storage,
    failure_of,
    known_deviations,
    known_means,
    known_quantiles,
)
from estimix.results.statistic import Statistic

if TYPE_CHECKING:
    from estimix.results.fit import Fit

METHODS = ("cases", "groups", "clusters", "blocks", "parametric")
MODEL_BASED = ("classical", "hessian", "opg")  # errors that assume as much as drawing from the model does
MAX_FAILED_SHARE = 0.1
# A coefficient that rests on one row or cluster is missing from 37% of resamples, and one on two from 14%.
# The resamples that hold a lone unit all hold the same one, so they cannot show its noise.
MAX_UNIDENTIFIED_SHARE = 0.25
# Up to this many observations are drawn one by one, as if the rows were repeated. More are drawn as counts.
FEW_OBSERVATIONS = 10_000

Resampler = Callable[[np.random.Generator], tuple[Ints, Floats | None]]  # rows, and their frequency weights


def bootstrap(
    fit: Fit,
    replications: int,
    method: str | None,
    block_length: int | None,
    seed: Seed,
    function: Callable[[Any], Any] | None,
    **runner: Any,
) -> Bootstrap:
    """See ``Fit.bootstrap``."""
    count = check_count("replications", replications, 2, MAX_REPLICATIONS)
    check_storage(count, len(fit.names))
    if fit.model is None:
        raise ValueError("This result has no model to refit. Bootstrap the fit that it came from.")
    may_draw = method is None and getattr(fit, "cov_type", None) in MODEL_BASED
    if hasattr(fit.model, "bootstrap_method"):
        method = fit.model.bootstrap_method("blocks" if method is None and block_length else method)
    if method is None:
        method = "blocks" if block_length is not None else _default_method(fit)
    method = check_choice("method", method, METHODS)
    groups = getattr(fit.model, "groups", None)
    if groups is not None and method in ("cases", "clusters"):  # no resample may split a group
        method = "clusters" if method == "clusters" and fit.model.cluster is not None else "groups"
    if groups is not None and method == "blocks":
        raise ValueError("method='blocks' would split the groups. The default resamples them whole.")
    if method == "clusters" and getattr(fit.model, "ways", None) is not None:
        raise ValueError(
            "The fit has clusters in several ways, and a bootstrap of whole clusters can follow only one. "
            "Use the fit's own errors, or refit with one column as cluster= to bootstrap it."
        )
    if block_length is not None and method != "blocks":
        raise ValueError(f"block_length is for method='blocks', not {method!r}.")
    if method != "parametric" and not fit.model.n_rows:
        raise ValueError("The data have no rows to resample.")
    resample, blocks = None, None
    if method == "blocks":
        resample, blocks = _runs_of_rows(fit, block_length)
    elif method != "parametric":
        resample = _cases(fit.model) if method == "cases" else _whole_units(fit.model, method)
    streams, model, statistic = Streams(seed), fit.model, None
    if function is not None:
        statistic = Statistic(function, fit)
        check_storage(count, len(statistic.names))
        model = FullRefits(model, method) if hasattr(model, "fit_to") else model

    refit = getattr(model, "refit_units", model.refit) if method in ("groups", "clusters") else model.refit

    def draw(rng: np.random.Generator) -> Any:
        return model.refit_simulated(fit, rng) if resample is None else refit(fit, *resample(rng))

    def replicate(number: int) -> Floats | Failure:
        return _refit(fit, draw, streams(number), statistic)

    try:
        outcomes = run_tasks(replicate, count, label="Bootstrap", **runner)
    except WholeLevelsError:
        if not may_draw:
            raise
        return bootstrap(fit, count, "parametric", None, seed, function, **runner)
    errors = [outcome for outcome in outcomes if isinstance(outcome, Failure) and outcome.kind == "error"]
    if len(errors) == count:
        raise ValueError(f"No replication could be fitted with method={method!r}. {errors[0].reason}")
    result = Bootstrap(fit, method, outcomes, blocks, statistic)
    if not result.converged:
        warn_unconverged(result.message)
    return result


def _refit(
    fit: Fit,
    draw: Callable[[np.random.Generator], Any],
    rng: np.random.Generator,
    statistic: Statistic | None,
) -> Floats | Failure:
    try:
        again = draw(rng)
    except (ValueError, ArithmeticError) as error:
        return Failure.raised(error)
    if failure := failure_of(again, again.estimates):
        return failure
    aligned, is_lost = again.aligned(fit), again._unidentified
    if statistic is not None:
        return statistic.of(aligned) if is_lost is None else statistic.of_partial(aligned, is_lost)
    return aligned.estimates if is_lost is None else np.where(is_lost, np.nan, aligned.estimates)


def _default_method(fit: Fit) -> str:
    if getattr(fit, "cov_type", None) in SERIAL_KINDS:
        return "blocks"
    if fit.model.cluster is not None:
        return "clusters"
    return "cases" if getattr(fit.model, "short_levels", None) is None else "groups"


def _cases(model: Model) -> Resampler:
    counts = model.freq_weights
    if counts is None or counts.sum() <= FEW_OBSERVATIONS:
        rows = _observations(model, 1)
        return lambda rng: (rows[rng.integers(len(rows), size=len(rows))], None)

    def by_counts(rng: np.random.Generator) -> tuple[Ints, Floats]:
        drawn = rng.multinomial(int(counts.sum()), counts / counts.sum())
        return np.flatnonzero(drawn), drawn[drawn > 0].astype(np.float64)

    return by_counts


def _unit_codes(model: Model, method: str) -> Ints:
    """Each row's cluster or group."""
    if (codes := getattr(model, "level_units", None)) is not None:
        return codes
    codes = model.cluster if method == "clusters" else getattr(model, "groups", None)
    if codes is None and method == "groups":
        codes = getattr(model, "short_levels", None)
    if codes is None and method == "groups" and hasattr(model, "short_levels"):
        raise ValueError(
            "To resample whole units here, name them in the fit's cluster=, and use the default method."
        )
    if codes is None:
        raise ValueError(f"method={method!r} needs a fit made with {method[:-1]}=.")
    return codes


def _whole_units(model: Model, method: str) -> Resampler:
    codes = _unit_codes(model, method)
    rows, counts = np.argsort(codes, kind="stable"), model.freq_weights
    _, starts, sizes = np.unique(codes[rows], return_index=True, return_counts=True)

    def draw(rng: np.random.Generator) -> tuple[Ints, Floats | None]:
        drawn = rng.integers(len(sizes), size=len(sizes))
        ends = np.cumsum(sizes[drawn])
        # A cluster's rows lie together, so each run of the resample is a run of `rows`, shifted.
        taken = rows[np.arange(ends[-1]) + np.repeat(starts[drawn] + sizes[drawn] - ends, sizes[drawn])]
        return taken, None if counts is None else counts[taken]

    return draw


def _runs_of_rows(fit: Fit, length: int | None) -> tuple[Resampler, Blocks]:
    rows = _observations(fit.model, 3 * getattr(fit, "n_moments", len(fit.names)) + 12)
    if length is not None:
        length = check_count("block_length", length, maximum=len(rows) // 2)
    if hasattr(fit.model, "influence"):
        with blas_threads(1):
            coefficients = persistence(fit.model.influence(fit)[rows])
    elif length is None:
        raise ValueError("method='blocks' needs block_length= here. Only ols and gmm can choose it.")
    else:
        coefficients = np.zeros(len(fit.names))
    blocks = Blocks.choose(len(rows), coefficients, length)
    return lambda rng: (rows[blocks.draw(rng)], None), blocks


def _observations(model: Model, numbers: int) -> Ints:
    """The row of each observation, for which a refit will hold so many ``numbers``."""
    if model.freq_weights is None:
        return np.arange(model.n_rows)
    return repeated_rows(model.freq_weights, numbers, "A bootstrap")


def _gap_notes(names: Sequence[str], gaps: Ints, is_lost: np.ndarray) -> list[str]:
    """Sentences on the coefficients that some resamples do not identify, for lack of a level."""
    notes, labels = [], np.array(names)
    if (is_thinned := (gaps > 0) & ~is_lost).any():
        notes.append(
            f"Up to {gaps[is_thinned].max():,} resamples lack a level, so redundant dummies are dropped and "
            f"they do not identify {listed(labels[is_thinned].tolist())}. Those figures rest on the others."
        )
    if is_lost.any():
        notes.append(
            f"There are no figures for {listed(labels[is_lost].tolist())}: over {MAX_UNIDENTIFIED_SHARE:.0%} "
            "of the resamples lack a level that they need, and have its redundant dummy dropped."
        )
    return notes


class Bootstrap(Tabulated, Replications):
    """The bootstrap distribution of a fit's estimates, or of a statistic.

    Attributes
    ----------
    method : str
        "cases", "groups", "clusters", "blocks" or "parametric".
    block_length : int or None
    nobs : int
    absorbed : tuple of str
        As on the fit.
    replications, n_failed : int
        How many refits were tried, and how many of them failed.
    converged : bool
        False if the fit did not converge, or more than a tenth of the refits failed.
    message : str
        Why, in that case.
    """

    def __init__(
        self,
        fit: Fit,
        method: str,
        outcomes: list[Floats | Failure],
        blocks: Blocks | None,
        statistic: Statistic | None = None,
    ) -> None:
        super().__init__((statistic or fit).names, outcomes)
        self.method = method
        self._title, self._response_name = fit._title(), getattr(fit, "_response_name", None)
        self._names_parts = statistic is None and fit._names_parts
        self.nobs, self.absorbed = fit.nobs, getattr(fit, "absorbed", ())
        self._original = (statistic or fit).estimates
        self._ranges = {} if statistic else fit._ranges_by_position()
        self._cautions = list(fit._bootstrap_notes(method))
        gaps = np.isnan(self._values).sum(axis=0)
        is_lost = gaps > MAX_UNIDENTIFIED_SHARE * len(self._values)
        self._usable = np.where(is_lost, np.nan, self._values) if is_lost.any() else self._values
        self._cautions += _gap_notes(self.names, gaps, is_lost)
        if method != "clusters" and fit.model.cluster is not None:
            self._cautions.append(f"The fit has clusters, which method={method!r} ignores.")
        if method != "blocks" and _default_method(fit) == "blocks":
            self._cautions.append(f"The fit allows for autocorrelation, which method={method!r} ignores.")
        if method in ("cases", "groups") and getattr(fit.model, "short_levels", None) is not None:
            self._cautions.append(
                "The groups are the levels of the largest absorbed factor."
                if method == "groups"
                else "Splitting the short absorbed levels overstates the errors. Use method='groups'."
            )
        self.block_length = None if blocks is None else blocks.length
        # Resamples of a few long units vary too little, and their spread is itself uncertain.
        self._inflation: Floats = np.ones(len(self.names))
        self._widening = Calibration.usual(len(self.names), np.inf)
        if blocks is not None:
            # A statistic may rest on any parameter, so it is widened as the most persistent one is.
            own = np.full(len(self.names), blocks.persistence.argmax()) if statistic else slice(None)
            self._inflation = blocks.variance_shares()[own] ** -0.5
            self._widening = Calibration(self._inflation, blocks.df[own])
            self._cautions.append("Errors and intervals are widened for the correlation lost between blocks.")
        elif (
            method in ("clusters", "groups")
            and (df := int(_unit_codes(fit.model, method).max())) < MANY_UNITS
        ):
            self._widening = Calibration(self._inflation * np.sqrt(1 + 1 / df), np.full(len(self.names), df))
            self._cautions.append(f"The intervals are widened by t's quantiles, as there are few {method}.")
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
        """The standard deviation of the replications. That of blocks is corrected for their joins."""
        return intervals.named_series(self._errors(), self.names, "se")

    @property
    def cov(self) -> pd.DataFrame:
        """The covariance of the replications."""
        with np.errstate(all="ignore"):
            is_known = ~np.isnan(self._usable)
            centred = np.where(is_known, self._usable - known_means(self._usable), 0)
            centred /= np.sqrt(np.maximum(is_known.sum(axis=0) - 1, 0))
            covariance = centred.T @ centred if len(centred) else np.full((len(self.names),) * 2, np.nan)
            covariance *= np.outer(self._inflation, self._inflation)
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
        method = self.method if self.block_length is None else f"blocks of {self.block_length:,}"
        facts = [("Method", method), ("Intervals", "percentile"), *self._count_facts()]
        notes = [*self._failure_notes(), *self._infinite_notes(), *self._cautions]
        if not self.converged:
            notes.insert(0, f"Not to be trusted: {self.message}")
        return Summary(f"Bootstrap: {self._title}", facts, [Table(self.names, columns)], notes)

    def _bias(self) -> Floats:
        with np.errstate(invalid="ignore"):
            return known_means(self._usable) - self._original

    def _errors(self) -> Floats:
        return known_deviations(self._usable) * self._inflation

    def _limits(self, level: float, method: str) -> Floats:
        tail = (1 - check_level(level)) / 2
        method = check_choice("method", method, ("percentile", "basic", "normal"))
        limits = known_quantiles(self._usable, [tail, 1 - tail]).T
        with np.errstate(invalid="ignore"):
            if method == "basic":
                limits = 2 * self._original[:, None] - limits[:, ::-1]
            elif method == "normal":
                limits = intervals.wald_limits(
                    self._original - self._bias(), known_deviations(self._usable), level, np.inf
                )
            widths = self._widening.multiples(level) / intervals.critical_value(level)
            if (widths != 1).any():
                centres = limits.mean(axis=1, keepdims=True)
                limits = np.where(
                    np.isfinite(centres), centres + widths[:, None] * (limits - centres), limits
                )
        for row, ends in self._ranges.items():
            limits[row] = np.clip(limits[row], *ends)
        return limits
