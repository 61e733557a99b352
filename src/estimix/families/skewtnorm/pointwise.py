"""The compiled log-density and its derivatives, for arguments of any shapes that broadcast."""

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from estimix._core.families import density
from estimix.aliases import Floats

SMALLEST_DF = 1e-20  # much below this, the kernels overflow far out in the tails


def broadcast_call(kernel: Callable[..., Floats], *arguments: ArrayLike) -> Floats:
    """Calls a kernel that takes 1-D arrays of length n or 1. A scalar is never expanded."""
    arrays = [np.asarray(argument, dtype=np.float64) for argument in arguments]
    shape = np.broadcast(*arrays).shape
    is_empty = 0 in shape
    flat = [
        array.ravel()
        if array.shape == shape or (array.size == 1 and not is_empty)
        else np.broadcast_to(array, shape).ravel()
        for array in arrays
    ]
    values = kernel(*flat)
    return values.reshape(shape + values.shape[1:])


def log_density(
    x: ArrayLike, df: ArrayLike, skew: ArrayLike, loc: ArrayLike = 0.0, scale: ArrayLike = 1.0
) -> Floats:
    """The log-density. The parameters must be valid."""
    return broadcast_call(density.log_density, x, df, skew, loc, scale)


def derivatives(
    x: ArrayLike, df: ArrayLike, skew: ArrayLike, loc: ArrayLike, scale: ArrayLike, *, order: int
) -> Floats:
    """The log-density's first or second derivatives in (df, skew, loc, scale), on trailing axes."""
    return broadcast_call(partial(density.derivatives, order=order), x, df, skew, loc, scale)
