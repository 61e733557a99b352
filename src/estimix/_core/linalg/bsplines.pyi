import numpy as np
from numpy.typing import NDArray

from estimix.aliases import Floats

def spline_rows(x: Floats, breaks: Floats, pieces: Floats) -> tuple[NDArray[np.int32], Floats]: ...
def row_moments(
    first: NDArray[np.int32],
    values: Floats,
    pattern: NDArray[np.int32],
    start: int,
    means: Floats,
    covariance: Floats,
) -> Floats: ...
def drop_repeats(values: Floats, tolerance: float) -> int: ...
def column_sums(
    first: NDArray[np.int32], values: Floats, pattern: NDArray[np.int32], weights: Floats, size: int
) -> Floats: ...
