"""Small steps on triangular factors and design matrices, shared by the estimators."""

from contextlib import AbstractContextManager, nullcontext

import numpy as np
from scipy.linalg import lapack

from estimix.aliases import Floats
from estimix.parallel.threads import blas_threads

EPSILON = float(np.finfo(np.float64).eps)


def quiet_blas(n_rows: int, n_columns: int) -> AbstractContextManager[None]:
    """One BLAS thread, unless the matrix is too small for BLAS to start any, or wide enough to gain by them.

    On narrow matrices threads cost more than they save, and on a busy machine many times more.
    """
    return blas_threads(1) if n_rows * n_columns > 1000 and n_columns < 500 else nullcontext()


def one_blas_thread(matrix: Floats) -> AbstractContextManager[None]:
    """For the methods of a result, which have no ``threads`` option to say that more are welcome."""
    return blas_threads(1) if matrix.size > 1000 else nullcontext()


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
    """Maps scores of the orthonormalised ``matrix`` back to its own, less the intercept's, as R does."""
    intercept = constant_column(matrix)
    return R if intercept is None or len(R) == 1 else np.delete(R, intercept, axis=1)


def is_rounding_error(residual_length: float, terms: float) -> bool:
    """Whether residuals are only the rounding of the fit's terms, which have this summed length."""
    return residual_length <= 4 * EPSILON * terms
