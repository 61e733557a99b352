"""Small steps on triangular factors and design matrices, shared by the linear estimators."""

import numpy as np
from scipy.linalg import lapack

from estimix.aliases import Floats

EPSILON = float(np.finfo(np.float64).eps)
# Variances are squares, so a length outside this range overflows or vanishes.
SMALLEST_LENGTH, LARGEST_LENGTH = 1e-150, 1e150


def invert_upper(R: Floats) -> Floats:
    return lapack.dtrtri(R)[0]


def lengths(matrix: Floats, axis: int = 0) -> Floats:
    """The Euclidean lengths of the columns (or rows), without overflow."""
    return np.hypot.reduce(matrix, axis=axis, initial=0.0)


def constant_column(matrix: Floats) -> int | None:
    """Where the intercept is, if any column is constant."""
    for j in np.flatnonzero(matrix[0] == matrix[-1]):
        if (matrix[:100, j] == matrix[0, j]).all() and (matrix[:, j] == matrix[0, j]).all():
            return int(j)
    return None


def bandwidth_basis(R: Floats, matrix: Floats) -> Floats:
    """Maps scores of the orthonormalised ``matrix`` back to its own, leaving out the intercept's as R does."""
    intercept = constant_column(matrix)
    return R if intercept is None or len(R) == 1 else np.delete(R, intercept, axis=1)


def is_rounding_error(residual_length: float, estimates: Floats, column_lengths: Floats) -> bool:
    """Whether residuals are no larger than the rounding of the terms that cancel in them."""
    return bool(residual_length <= 4 * EPSILON * (np.abs(estimates) @ column_lengths))


def check_magnitudes(response: str, length: float, names: tuple[str, ...], reach: Floats) -> None:
    """Refuses units in which variances cannot be held. ``reach`` is each error for each unit of ``length``."""
    advice = "for its variance to be held in floating point. Rescale"
    if not SMALLEST_LENGTH < length < LARGEST_LENGTH:
        raise ValueError(f"The response {response!r} is too large or too small {advice} it.")
    for name, each in zip(names, reach.tolist(), strict=True):
        if not (SMALLEST_LENGTH < each < LARGEST_LENGTH and SMALLEST_LENGTH < each * length < LARGEST_LENGTH):
            raise ValueError(f"The coefficient of {name!r} is too large or too small {advice} the column.")
