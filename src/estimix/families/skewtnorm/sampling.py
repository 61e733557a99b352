"""Random draws of the standardised skew-t-normal variable."""

import numpy as np
from numpy.typing import ArrayLike

from estimix.aliases import Floats

# NumPy's t generator gives NaN for infinite df. From here on, its draws are normal to rounding.
NORMAL_DF = 1e40


def draw(
    rng: np.random.Generator | np.random.RandomState,
    df: ArrayLike,
    skew: ArrayLike,
    size: int | tuple[int, ...] | None = None,
) -> Floats:
    """Draws T from Student's t and U from the normal, and keeps T if U < skew T, else -T."""
    if size is None:
        size = np.broadcast(df, skew).shape
    t = rng.standard_normal(size) if np.all(np.isinf(df)) else rng.standard_t(np.minimum(df, NORMAL_DF), size)
    if not np.any(skew):
        return t
    with np.errstate(over="ignore", invalid="ignore"):  # T itself can overflow when df is near zero
        return np.where(rng.standard_normal(size) >= np.multiply(skew, t), -t, t)
