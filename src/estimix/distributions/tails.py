"""Tail probabilities and quantiles of the standardised skew-t-normal variable.

Arguments broadcast, and the parameters must be valid or NaN. Scalar df and skew are much the fastest.
Each upper-tail function is its lower-tail twin for -Z, whose skew is -skew.
"""

import numpy as np
from numpy.typing import ArrayLike

from estimix._core import cumulative
from estimix.aliases import Floats
from estimix.distributions.pointwise import broadcast_call


def log_cdf(z: ArrayLike, df: ArrayLike, skew: ArrayLike) -> Floats:
    """log P(Z <= z)."""
    return broadcast_call(cumulative.log_cdf, z, df, skew)


def log_sf(z: ArrayLike, df: ArrayLike, skew: ArrayLike) -> Floats:
    """log P(Z > z)."""
    return log_cdf(_negated(z), df, _negated(skew))


def cdf(z: ArrayLike, df: ArrayLike, skew: ArrayLike) -> Floats:
    """P(Z <= z)."""
    return broadcast_call(cumulative.cdf, z, df, skew)


def sf(z: ArrayLike, df: ArrayLike, skew: ArrayLike) -> Floats:
    """P(Z > z)."""
    return cdf(_negated(z), df, _negated(skew))


def quantile(p: ArrayLike, df: ArrayLike, skew: ArrayLike) -> Floats:
    """The z with P(Z <= z) = p. NaN unless 0 <= p <= 1."""
    return broadcast_call(cumulative.quantile, p, df, skew)


def upper_quantile(p: ArrayLike, df: ArrayLike, skew: ArrayLike) -> Floats:
    """The z with P(Z > z) = p."""
    return _negated(quantile(p, df, _negated(skew)))


def _negated(values: ArrayLike) -> Floats:
    return np.subtract(0.0, values, dtype=np.float64)  # unlike -values, never a negative zero
