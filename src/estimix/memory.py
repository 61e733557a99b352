"""Refuses at once what would not fit in memory."""

import math
import mmap

import numpy as np

from estimix.aliases import Floats

ALWAYS_FITS = 1 << 21  # numbers; asking the system costs as much as filling a smaller array


def require(numbers: int, what: str, advice: str) -> None:
    """Raise ValueError unless free memory holds this many doubles."""
    if numbers > ALWAYS_FITS and not _has_room(numbers):
        raise ValueError(f"{what} would need {8 * numbers // 10**6:,} MB, more memory than is free. {advice}")


def allocate(shape: tuple[int, ...], what: str, advice: str, working: int = 0) -> Floats:
    """An empty array, if there is room for it and ``working`` more numbers."""
    require(math.prod(shape) + working, what, advice)
    return np.empty(shape)


def _has_room(numbers: int) -> bool:
    import psutil  # small fits never need it

    if 8 * numbers > psutil.virtual_memory().available:
        return False
    try:
        # Untouched pages cost nothing, but do count against a cap on the process, such as ulimit -v.
        mmap.mmap(-1, 8 * numbers).close()
    except OSError:
        return False
    return True
