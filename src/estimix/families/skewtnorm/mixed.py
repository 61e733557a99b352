"""Tail probabilities and quantiles of skew-t-normal mixtures, one mixture a row.

``proportions``, ``loc`` and ``scale`` broadcast to n by k; ``df`` and ``skew`` to k; ``y`` and ``p`` to n.
A row with a missing value gives NaN.
"""

import numpy as np
from numpy.typing import ArrayLike

from estimix._core.families.cumulative import Mixture
from estimix.aliases import Floats


def mixture_log_tails(
    y: ArrayLike, proportions: ArrayLike, loc: ArrayLike, scale: ArrayLike, df: ArrayLike, skew: ArrayLike
) -> tuple[Floats, Floats]:
    """log P(Y <= y) and log P(Y > y)."""
    rows, mixture = _aligned(y, proportions, loc, scale, df, skew)
    log_cdf, log_sf = mixture.log_tails(rows)
    return log_cdf, log_sf


def mixture_quantile(
    p: ArrayLike, proportions: ArrayLike, loc: ArrayLike, scale: ArrayLike, df: ArrayLike, skew: ArrayLike
) -> Floats:
    """The y with P(Y <= y) = p."""
    rows, mixture = _aligned(p, proportions, loc, scale, df, skew)
    return mixture.quantile(rows)


def _aligned(rows: ArrayLike, *parameters: ArrayLike) -> tuple[Floats, Mixture]:
    """Broadcasts without copying: the compiled loops check no bounds."""
    column = np.asarray(rows, dtype=np.float64).reshape(-1, 1)
    arrays = [np.asarray(parameter, dtype=np.float64) for parameter in parameters]
    n, k = np.broadcast(column, *arrays).shape
    proportions, loc, scale = (np.broadcast_to(array, (n, k)) for array in arrays[:3])
    df, skew = (np.broadcast_to(array, k) for array in arrays[3:])
    return np.broadcast_to(column[:, 0], n), Mixture(proportions, loc, scale, df, skew)
