"""Convergence diagnostics for the draws of any sampler.

Each function takes an array of chains x draws, or chains x draws x parameters; one chain may be a vector.
It also takes a posterior, or a dict of chains x draws arrays, and then labels its answer with their names.
Units do not matter. A parameter whose draws are constant or not finite gives NaN.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from arviz_stats.base import array_stats
from scipy import linalg, special

from estimix.aliases import Floats
from estimix.bayes import mixing
from estimix.bayes.cases import BATCH_VALUES
from estimix.inputs.arguments import check_count, check_flag, check_level
from estimix.inputs.parameters import numbers

__all__ = [
    "GelmanRubin",
    "autocorr",
    "ess_bulk",
    "ess_tail",
    "gelman_rubin",
    "geweke",
    "hpd",
    "mcse_mean",
    "rhat",
]

MIN_RHAT_DRAWS = 4  # each half of a chain needs a variance
LARGEST_DRAW = 1e290
MIN_WINDOW = 4  # draws from which a spectrum can be estimated


class GelmanRubin(NamedTuple):
    """Potential scale reduction factors. Values above about 1.1 mean that the chains disagree.

    Attributes
    ----------
    point : float, array or Series
        Each parameter's factor.
    upper : float, array or Series
        Its upper confidence limit.
    multivariate : float
        The factor of the worst linear combination of the parameters.
    """

    point: Any
    upper: Any
    multivariate: float


def gelman_rubin(draws: Any, *, level: float = 0.95) -> GelmanRubin:
    """Gelman and Rubin's potential scale reduction factor, with Brooks and Gelman's corrections.

    No draws are discarded. A single chain is split in two. A chain that never moves gives infinity.

    Parameters
    ----------
    draws : array, dict or posterior
        Chains x draws [x parameters].
    level : float
        ``upper`` is the upper end of an interval at this level.

    Returns
    -------
    GelmanRubin
        With ``point``, ``upper`` and ``multivariate``.
    """
    level = check_level(level)
    given = _Draws(draws, "gelman_rubin", MIN_RHAT_DRAWS)
    chains = np.ascontiguousarray(given.values) if given.values.shape[1] > 1 else mixing.split(given.values)
    usable = mixing.judgeable(chains)
    stuck = usable & mixing.stuck_chains(chains).any(axis=1)
    moving = usable & ~stuck
    factors = np.where([stuck, stuck], np.inf, np.nan)
    multivariate = math.nan
    if moving.any():
        chains = mixing.standardize(chains if moving.all() else chains[moving])[0]
        means = chains.mean(axis=2)
        chains -= means[..., None]
        variances = np.vecdot(chains, chains) / (chains.shape[2] - 1)
        factors[:, moving] = _scale_reduction(means, variances, chains.shape[2], level)
        multivariate = _multivariate_reduction(means, chains)
    point, upper = (given.labelled(values) for values in factors)
    return GelmanRubin(point, upper, math.inf if stuck.any() else multivariate)


def rhat(draws: Any) -> Any:
    """The rank-normalised, folded, split R-hat of Vehtari et al. (2021). It should be 1.01 at most.

    Parameters
    ----------
    draws : array, dict or posterior
        Chains x draws [x parameters]. A single chain is judged by its halves.

    Returns
    -------
    float, array or Series
        One value a parameter.
    """
    given = _Draws(draws, "rhat", MIN_RHAT_DRAWS)
    return given.labelled(given.each(mixing.rhat))


def ess_bulk(draws: Any) -> Any:
    """The effective sample size for the centre of the distribution. Aim for 100 a chain or more.

    Parameters
    ----------
    draws : array, dict or posterior
        Chains x draws [x parameters].

    Returns
    -------
    float, array or Series
        One value a parameter.
    """
    given = _Draws(draws, "ess_bulk", mixing.MIN_DRAWS)
    return given.labelled(given.each(mixing.ess_bulk))


def ess_tail(draws: Any) -> Any:
    """The smaller of the effective sample sizes for the 5% and 95% quantiles.

    Parameters
    ----------
    draws : array, dict or posterior
        Chains x draws [x parameters].

    Returns
    -------
    float, array or Series
        One value a parameter.
    """
    given = _Draws(draws, "ess_tail", mixing.MIN_DRAWS)
    return given.labelled(given.each(mixing.ess_tail))


def mcse_mean(draws: Any) -> Any:
    """The Monte Carlo standard error of the mean.

    Parameters
    ----------
    draws : array, dict or posterior
        Chains x draws [x parameters].

    Returns
    -------
    float, array or Series
        One value a parameter, in its own units.
    """
    given = _Draws(draws, "mcse_mean", mixing.MIN_DRAWS)
    return given.labelled(given.each(mixing.mcse_mean))


def autocorr(draws: Any, max_lag: int | None = None) -> Any:
    """Autocorrelations at lags 0 to ``max_lag``, averaged over the chains.

    A chain that never moves counts as having correlation 1 at every lag.

    Parameters
    ----------
    draws : array, dict or posterior
        Chains x draws [x parameters].
    max_lag : int, optional
        By default 50, or as many as the chains allow.

    Returns
    -------
    array or DataFrame
        [Parameters x] lags.
    """
    given = _Draws(draws, "autocorr", 2)
    length = given.values.shape[2]
    lags = 1 + (min(50, length - 1) if max_lag is None else check_count("max_lag", max_lag, minimum=0))
    if lags > length:
        raise ValueError(f"max_lag is {max_lag}, but chains of {length} draws reach only lag {length - 1}.")

    def average(values: Floats) -> Floats:
        correlations = array_stats.autocorr(_standardize_chains(values))[..., :lags]
        correlations[mixing.stuck_chains(values)] = 1
        return correlations.mean(axis=1)

    return given.labelled(given.each(average, lags))


def hpd(draws: Any, prob: float = 0.95, *, by_chain: bool = False) -> Any:
    """The highest posterior density interval: the shortest that holds a share ``prob`` of the draws.

    Parameters
    ----------
    draws : array, dict or posterior
        Chains x draws [x parameters].
    prob : float
        The interval's probability.
    by_chain : bool
        Give an array with each chain's own intervals. By default the chains are pooled.

    Returns
    -------
    array or DataFrame
        [Chains x] [parameters x] lower and upper limits.
    """
    prob = check_level(prob, "prob")
    given = _Draws(draws, "hpd", 2)
    values = given.values
    if not check_flag("by_chain", by_chain):
        values = values.reshape(len(values), -1)
    size = values.shape[-1]
    # coda rounds the number of draws spanned, and arviz-stats rounds it down.
    span = min(max(round(size * prob), 1), size - 1)
    limits = np.full((*values.shape[:-1], 2), np.nan)
    finite = np.isfinite(values).all(axis=-1)
    if finite.any():
        limits[finite] = array_stats.hdi(values[finite], (span + 0.5) / size)
    if by_chain:
        return limits[0] if given.single else limits.swapaxes(0, 1)
    return given.labelled(limits, ["lower", "upper"])


def geweke(draws: Any, first: float = 0.1, last: float = 0.5) -> Any:
    """Geweke's z-score for the difference between the means of each chain's start and end.

    Parameters
    ----------
    draws : array, dict or posterior
        Chains x draws [x parameters].
    first, last : float
        The shares of the chain that count as its start and its end.

    Returns
    -------
    array or DataFrame
        Chains [x parameters]. About standard normal for a stationary chain, and NaN for a stuck one.
    """
    if check_level(first, "first") + check_level(last, "last") > 1:
        raise ValueError(f"first and last must have a sum of 1 at most, not {first} and {last}.")
    given = _Draws(draws, "geweke", math.ceil((MIN_WINDOW - 1) / max(min(first, last), 1e-18)))
    length = given.values.shape[2]
    head, tail = math.ceil(1 + first * (length - 1)), math.floor(length - last * (length - 1)) - 1

    def scores(values: Floats) -> Floats:
        standard = _standardize_chains(np.concatenate([values[..., :head], values[..., tail:]], axis=2))
        start, end = standard[..., :head], standard[..., head:]
        variance = _variance_of_mean(start) + _variance_of_mean(end)
        with np.errstate(invalid="ignore", divide="ignore"):
            z = (start.mean(axis=2) - end.mean(axis=2)) / np.sqrt(variance)
        return np.where(mixing.stuck_chains(values), np.nan, z)

    labelled = given.labelled(given.each(scores, given.values.shape[1]))
    return labelled.T


class _Draws:
    """A user's draws as parameters x chains x draws, and the way back to the form that they came in."""

    def __init__(self, draws: Any, diagnostic: str, shortest: int) -> None:
        source = draws if isinstance(draws, pd.DataFrame) else getattr(draws, "draws", draws)
        self.names = list(source.keys()) if isinstance(source, Mapping | pd.DataFrame) else None
        if self.names is None:
            array = _floats(source)
        else:
            parts = [np.atleast_2d(_floats(source[name])) for name in self.names]
            if len({part.shape for part in parts}) != 1:
                raise ValueError("draws must hold a chains x draws array of one shape for each parameter.")
            array = np.moveaxis(np.stack(parts), 0, -1)
        if not 1 <= array.ndim <= 3 or array.size == 0:
            raise ValueError(f"draws must be chains x draws [x parameters], not of shape {array.shape}.")
        is_moderate = array.min() > -LARGEST_DRAW and array.max() < LARGEST_DRAW
        if not is_moderate and np.abs(array).max(where=np.isfinite(array), initial=0) >= LARGEST_DRAW:
            raise ValueError(f"draws holds a value beyond {LARGEST_DRAW:g}, where sums overflow. Rescale it.")
        self.single = array.ndim < 3
        self.values = np.atleast_2d(array)[None] if self.single else np.moveaxis(array, 2, 0)
        _, chains, length = self.values.shape
        if length < shortest:
            raise ValueError(
                f"draws is too short: {diagnostic} needs at least {shortest} draws in each chain, but there "
                f"are {chains} chains of {length}. The axes must run chains x draws [x parameters]."
            )

    def each(self, statistic: Callable[[Floats], Floats], *shape: int) -> Floats:
        """``statistic`` of the parameters that can be judged, and NaN for the others."""
        result = np.full((len(self.values), *shape), np.nan)
        step = max(1, BATCH_VALUES // self.values[0].size)
        for first in range(0, len(result), step):
            batch, out = np.ascontiguousarray(self.values[first : first + step]), result[first : first + step]
            if (usable := mixing.judgeable(batch)).any():
                out[usable] = statistic(batch if usable.all() else batch[usable])
        return result

    def labelled(self, values: Floats, columns: list[str] | None = None) -> Any:
        if self.names is None:
            return values[0] if self.single else values
        if values.ndim == 1:
            return pd.Series(values, index=self.names)
        return pd.DataFrame(values, index=self.names, columns=columns)


def _floats(draws: Any) -> Floats:
    """Nothing here writes to the draws, so a plain array needs no copy."""
    return draws if type(draws) is np.ndarray and draws.dtype == np.float64 else numbers("draws", draws)


def _standardize_chains(values: Floats) -> Floats:
    """Each chain in its own unit, so that one that has run away does not round the others to constants."""
    return mixing.standardize(values.reshape(-1, 1, values.shape[2]))[0].reshape(values.shape)


def _scale_reduction(means: Floats, variances: Floats, n: int, level: float) -> Floats:
    """The factors and their upper limits, after Gelman and Rubin (1992) and Brooks and Gelman (1998)."""
    m = means.shape[1]
    offsets = (means - means.mean(axis=1, keepdims=True)) ** 2
    within, between = variances.mean(axis=1), offsets.sum(axis=1) / (m - 1)
    kept, added = (n - 1) / n, 1 + 1 / m
    within_variance = variances.var(axis=1, ddof=1) / m
    covariance = ((variances - within[:, None]) * offsets).sum(axis=1) / (m * (m - 1))
    pooled = kept * within + added * between
    pooled_variance = (
        kept**2 * within_variance + 2 * (added * between) ** 2 / (m - 1) + 2 * kept * added * covariance
    )
    # (d + 3) / (d + 1) for d = 2 pooled^2 / pooled_variance, in a form that allows identical chains.
    correction = 1 + 2 * pooled_variance / (2 * pooled**2 + pooled_variance)
    within_df = 2 / np.maximum(within_variance / within**2, 1e-12)
    quantile = special.fdtri(m - 1, within_df, (1 + level) / 2)
    ratio = added * between / within
    return np.sqrt(correction * (kept + np.stack([ratio, quantile * ratio])))


def _multivariate_reduction(means: Floats, centred: Floats) -> float:
    size, m, n = centred.shape
    centred = centred.reshape(size, -1)
    within = centred @ centred.T / (m * (n - 1))
    units = np.sqrt(within.diagonal())[:, None]
    # The pseudo-inverse passes over exact constraints, such as proportions that sum to one.
    precision = linalg.pinvh(within / units / units.T)
    offsets = (means - means.mean(axis=1, keepdims=True)) / units
    largest = np.linalg.eigvalsh(offsets.T @ precision @ offsets / (m - 1))[-1]
    return math.sqrt((n - 1) / n + (1 + 1 / m) * largest)


def _variance_of_mean(windows: Floats) -> Floats:
    """From the spectrum at zero of the Yule-Walker autoregression with the lowest AIC, for each window."""
    n = windows.shape[2]
    covariances = array_stats.autocov(windows)[..., : min(n - 1, int(10 * math.log10(n))) + 1]
    moving = ~mixing.stuck_chains(windows)
    result = np.zeros(moving.shape)
    result[moving] = _spectrum_at_zero(covariances[moving], n) / n
    return result


def _spectrum_at_zero(covariances: Floats, n: int) -> Floats:
    """Levinson and Durbin's recursion on each row of autocovariances."""
    coefficients = np.empty((len(covariances), 0))
    innovation = covariances[:, 0]
    best, spectrum = n * np.log(innovation), innovation * n / (n - 1)
    for order in range(1, min(covariances.shape[1], n - 1)):
        explained = (coefficients * covariances[:, order - 1 : 0 : -1]).sum(axis=1)
        partial = ((covariances[:, order] - explained) / innovation)[:, None]
        coefficients = np.hstack([coefficients - partial * coefficients[:, ::-1], partial])
        innovation = innovation * (1 - partial[:, 0] ** 2)
        aic = n * np.log(innovation) + 2 * order
        density = innovation * n / (n - order - 1) / (1 - coefficients.sum(axis=1)) ** 2
        spectrum, best = np.where(aic < best, density, spectrum), np.minimum(aic, best)
    return spectrum
