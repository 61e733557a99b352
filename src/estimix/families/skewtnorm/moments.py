"""Moments of the standardised skew-t-normal variable Z, for arrays of df and skew.

|Z| is distributed as |T|, so even moments are Student's. A moment of order df or more diverges: to an
infinity where one tail outweighs the other, and to NaN where the two balance.
"""

import math

import numpy as np
from numpy.typing import ArrayLike

from estimix.aliases import Floats
from estimix.families.skewtnorm.pointwise import log_density

# Moments differ from their limits by O(1 / df), which is below rounding from here on.
NORMAL_DF = 1e20
# The trapezoid rule's error is near exp(-pi^2 / step), or 1e-17.
STEP = 0.25
VALUES_PER_CHUNK = 1 << 15


def mean(df: ArrayLike, skew: ArrayLike) -> Floats:
    """E[Z]. For df <= 1 it is infinite with the sign of skew, or NaN without skew."""
    return raw_moment(1, df, skew)


def variance(df: ArrayLike, skew: ArrayLike) -> Floats:
    """Var[Z]. It is infinite for 1 < df <= 2, and NaN where there is no mean."""
    with np.errstate(invalid="ignore"):
        return raw_moment(2, df, skew) - mean(df, skew) ** 2


def skewness(df: ArrayLike, skew: ArrayLike) -> Floats:
    """The standardised third central moment. NaN where the variance is not finite."""
    m1, m2, m3 = (raw_moment(order, df, skew) for order in (1, 2, 3))
    with np.errstate(invalid="ignore"):
        return (m3 - 3 * m1 * m2 + 2 * m1**3) / (m2 - m1**2) ** 1.5


def excess_kurtosis(df: ArrayLike, skew: ArrayLike) -> Floats:
    """The standardised fourth central moment, less 3. NaN where the variance is not finite."""
    m1, m2, m3, m4 = (raw_moment(order, df, skew) for order in (1, 2, 3, 4))
    with np.errstate(invalid="ignore"):
        central = np.where(np.isinf(m4), m4, m4 - 4 * m1 * m3 + 6 * m1**2 * m2 - 3 * m1**4)
        return central / (m2 - m1**2) ** 2 - 3


def shifted_moment(order: int, df: ArrayLike, skew: ArrayLike, loc: Floats, scale: Floats) -> Floats:
    """E[(loc + scale Z) ** order]."""
    leading = scale**order * raw_moment(order, df, skew)
    with np.errstate(invalid="ignore"):
        rest = sum(
            math.comb(order, power) * loc ** (order - power) * scale**power * raw_moment(power, df, skew)
            for power in range(order)
        )
        return np.where(np.isfinite(leading), leading + rest, leading)


def raw_moment(order: int, df: ArrayLike, skew: ArrayLike) -> Floats:
    """E[Z ** order], for a whole order of zero or more."""
    df, skew = np.broadcast_arrays(np.minimum(df, NORMAL_DF), np.asarray(skew, dtype=np.float64))
    is_odd = order % 2 == 1
    moment = np.where(np.isnan(df) | np.isnan(skew), np.nan, np.inf)
    exists = (df > order) & ~np.isnan(skew)
    moment[exists] = _absolute_moment(order, df[exists])
    if is_odd:
        skewed = exists & (skew != 0)
        moment[skewed] *= _imbalance(order, df[skewed], np.abs(skew[skewed]))
        with np.errstate(invalid="ignore"):
            moment *= np.sign(skew)
    return moment


def _absolute_moment(order: int, df: Floats) -> Floats:
    """E|T| ** order, climbing two orders at a time. The gamma functions would cancel at large df."""
    moment = 2 * np.exp(log_density(0.0, df, 0.0)) * df / (df - 1) if order % 2 else np.ones_like(df)
    for reached in range(order % 2 + 2, order + 1, 2):
        moment *= (reached - 1) * (df / (df - reached))
    return moment


def _imbalance(order: int, df: Floats, skew: Floats) -> Floats:
    """E[Z ** order] / E|Z| ** order, for an odd order below df and a positive skew.

    Given the gamma variable that scales T, Z is skew-normal. Averaging its moments gives, with
    a = (df - order) / 2, x = 2 t / (df skew^2) and t ~ Gamma(1/2),

        E[(1 + x)^-a  sum over j < order / 2 of  (a)_j / j!  (x / (1 + x))^j].

    The integrand is bounded and smooth in log t, however slowly the moment's own integral converges.
    """
    shape = (df - order) / 2
    log_unit = np.log(df / 2) + 2 * np.log(skew)  # log t at x = 1
    # Below `knee` the integrand is a plain power of t; past `end` exp(-t) has extinguished it.
    knee = np.minimum(log_unit - np.log1p(shape), 0.0) - 2
    start, end = -4.5, 4.0 - knee
    n_nodes = math.ceil((end.max(initial=0.0) - start) / STEP * math.sqrt(1 + order // 2))
    fractions = np.linspace(0, 1, n_nodes)[:, None]
    imbalance = np.empty_like(df)
    chunk = max(1, VALUES_PER_CHUNK // n_nodes)
    for first in range(0, df.size, chunk):
        rows = slice(first, first + chunk)
        v = start + fractions * (end[rows] - start)
        squeeze = np.exp(-v)  # makes the left tail fall doubly exponentially
        log_t = knee[rows] + v - squeeze
        weights = np.exp(log_t / 2 - np.exp(log_t)) * (1 + squeeze)
        terms = _negative_binomial_cdf(order // 2, shape[rows], log_t - log_unit[rows])
        imbalance[rows] = (weights * terms).sum(axis=0)
    return imbalance * (end - start) / (n_nodes - 1) / math.sqrt(math.pi)


def _negative_binomial_cdf(count: int, shape: Floats, log_odds: Floats) -> Floats:
    log_success = -np.logaddexp(0.0, log_odds)
    total = term = np.exp(shape * log_success)
    for j in range(count):
        term = term * (shape + j) / (j + 1) * -np.expm1(log_success)
        total = total + term
    return total
