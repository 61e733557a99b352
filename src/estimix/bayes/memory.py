"""Refuses at once what would not fit in memory."""

import math

import numpy as np
import psutil

from estimix.aliases import Floats

ALWAYS_FITS = 1 << 21  # numbers; asking the system costs as much as filling a smaller array


def require(numbers: int, what: str, advice: str) -> None:
    """Raise ValueError unless free memory holds this many doubles."""
    if numbers > ALWAYS_FITS and 8 * numbers > psutil.virtual_memory().available:
        raise _refusal(numbers, what, advice)


def allocate(shape: tuple[int, ...], what: str, advice: str, working: int = 0) -> Floats:
    """An empty array, if there is room for it and ``working`` more numbers."""
    numbers = math.prod(shape) + working
    require(numbers, what, advice)
    try:
        return np.empty(shape)
    except MemoryError:
        raise _refusal(numbers, what, advice) from None


def _refusal(numbers: int, what: str, advice: str) -> ValueError:
    return ValueError(f"{what} would need {8 * numbers // 10**6:,} MB, more memory than is free. {advice}")
