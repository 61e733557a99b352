"""Tail probabilities and quantiles of the standardised skew-t-normal variable.

Arguments broadcast, and the parameters must be valid or NaN. Values that share df and skew go fastest.
Each upper-tail function is its lower-tail twin for -Z, whose skew is -skew.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from estimix._core.families import cumulative
from estimix.aliases import Floats
from estimix.families.skewtnorm.pointwise import broadcast_call


def log_cdf(z: ArrayLike, df: ArrayLike, skew: ArrayLike) -> Floats:
    """log P(Z <= z)."""
    return _grouped_by_shape(cumulative.log_cdf, z, df, skew)


def log_sf(z: ArrayLike, df: ArrayLike, skew: ArrayLike) -> Floats:
    """log P(Z > z)."""
    return log_cdf(_negated(z), df, _negated(skew))


def cdf(z: ArrayLike, df: ArrayLike, skew: ArrayLike) -> Floats:
    """P(Z <= z)."""
    return _grouped_by_shape(cumulative.cdf, z, df, skew)


def sf(z: ArrayLike, df: ArrayLike, skew: ArrayLike) -> Floats:
    """P(Z > z)."""
    return cdf(_negated(z), df, _negated(skew))


def quantile(p: ArrayLike, df: ArrayLike, skew: ArrayLike) -> Floats:
    """The z with P(Z <= z) = p. NaN unless 0 <= p <= 1."""
    return _grouped_by_shape(cumulative.quantile, p, df, skew)


def upper_quantile(p: ArrayLike, df: ArrayLike, skew: ArrayLike) -> Floats:
    """The z with P(Z > z) = p."""
    return _negated(quantile(p, df, _negated(skew)))


def _grouped_by_shape(kernel: Callable[..., Floats], x: ArrayLike, df: ArrayLike, skew: ArrayLike) -> Floats:
    """Puts first the axes along which df or skew varies, as the kernel tabulates each run of equal shapes."""
    shapes = np.broadcast(df, skew)
    if shapes.size == 1:
        return broadcast_call(kernel, x, df, skew)
    arrays = np.broadcast_arrays(x, df, skew)
    lengths = (1,) * (arrays[0].ndim - shapes.ndim) + shapes.shape
    order = np.argsort(np.equal(lengths, 1), kind="stable")
    return broadcast_call(kernel, *(array.transpose(order) for array in arrays)).transpose(np.argsort(order))


def _negated(values: ArrayLike) -> Floats:
    return np.subtract(0.0, values, dtype=np.float64)  # unlike -values, never a negative zero
