"""The steps of least squares that NumPy does slowly, or cannot do."""

cimport numpy as cnp
from libc.math cimport fabs, fma, fmax, hypot, sqrt
from scipy.linalg.cython_blas cimport dnrm2
from scipy.linalg.cython_lapack cimport dtrtri

import numpy as np

cnp.import_array()


def solve_factor(const double[::1, :] augmented):
    """Solves least squares from the triangular factor of [X, y], where X has full rank.

    Returns the inverse of X's factor, the coefficients, the lengths of the inverse's rows, the most that a
    column of X cancels against the others, and the summed lengths of the terms that make up the fit.
    """
    cdef Py_ssize_t p = augmented.shape[0] - 1, i, j
    if p < 1 or augmented.shape[1] != p + 1:
        raise ValueError("augmented must be square, with a column for y.")
    cdef cnp.npy_intp[2] shape = [p, p]
    cdef cnp.ndarray inverse = cnp.PyArray_ZEROS(2, shape, cnp.NPY_FLOAT64, 1)
    cdef cnp.ndarray coefficients = cnp.PyArray_ZEROS(1, shape, cnp.NPY_FLOAT64, 0)
    cdef cnp.ndarray reach = cnp.PyArray_ZEROS(1, shape, cnp.NPY_FLOAT64, 0)
    cdef double* U = <double*>cnp.PyArray_DATA(inverse)
    cdef double* b = <double*>cnp.PyArray_DATA(coefficients)
    cdef double* row_lengths = <double*>cnp.PyArray_DATA(reach)
    cdef double length, cancellation = 0, terms = 0
    cdef int size = <int>p, one = 1, info
    with nogil:
        for j in range(p):
            b[j] = augmented[j, p]
            for i in range(j + 1):
                U[j * p + i] = augmented[i, j]
        dtrtri("U", "N", &size, U, &size, &info)
        for j in range(p - 1, -1, -1):
            b[j] /= augmented[j, j]
            for i in range(j):
                b[i] -= b[j] * augmented[i, j]
                row_lengths[i] = hypot(row_lengths[i], U[j * p + i])
            row_lengths[j] = hypot(row_lengths[j], U[j * p + j])
            length = dnrm2(&size, <double*>&augmented[0, j], &one)
            cancellation = fmax(cancellation, length * row_lengths[j])
            terms += length * fabs(b[j])
    return inverse, coefficients, reach, cancellation, terms


def scale_by_leverage(
    double[:, ::1] basis, const double[:] factors, const double[:] weights, int power,
    const double[:] absorbed,
):
    """Turns orthonormalised rows (the columns of basis, in place) into scores.

    Each is multiplied by its factor over (1 - leverage) ** (power / 2), for a power of 0, 1 or 2.
    ``absorbed`` is None, or what other columns add to the leverage.
    Returns the row of highest leverage, and that leverage.
    """
    cdef Py_ssize_t p = basis.shape[0], n = basis.shape[1], i, j, highest = 0
    if n == 0 or factors.shape[0] != n or (weights is not None and weights.shape[0] != n):
        raise ValueError("basis, factors and weights do not match in shape.")
    if absorbed is not None and absorbed.shape[0] != n:
        raise ValueError("basis and absorbed do not match in shape.")
    cdef cnp.npy_intp size = n
    cdef cnp.ndarray scratch = cnp.PyArray_ZEROS(1, &size, cnp.NPY_FLOAT64, 0)
    cdef double* h = <double*>cnp.PyArray_DATA(scratch)
    cdef double* column
    cdef double leverage, most = 0
    cdef bint has_weights = weights is not None, has_effects = absorbed is not None
    with nogil:
        for j in range(p):
            column = &basis[j, 0]
            for i in range(n):
                h[i] += column[i] * column[i]
        for i in range(n):
            leverage = h[i] * weights[i] if has_weights else h[i]
            if has_effects:
                leverage += absorbed[i]
            if leverage > most:
                highest, most = i, leverage
            h[i] = factors[i]
            if power:
                h[i] /= sqrt(1 - leverage) if power == 1 else 1 - leverage
        for j in range(p):
            column = &basis[j, 0]
            for i in range(n):
                column[i] *= h[i]
    return highest, most


def symmetrise(double[:, :] matrix):
    """Makes a covariance exactly symmetric, in place, and lifts any variance rounded below zero."""
    cdef Py_ssize_t i, j
    if matrix.shape[0] != matrix.shape[1]:
        raise ValueError("matrix must be square.")
    for i in range(matrix.shape[0]):
        if matrix[i, i] < 0:
            matrix[i, i] = 0
        for j in range(i):
            matrix[i, j] = matrix[j, i]


cdef inline void add_product(double a, double b, double *high, double *low) noexcept nogil:
    """Adds a * b to high + low, keeping both rounding errors (Ogita, Rump and Oishi's Dot2)."""
    cdef double product = a * b
    cdef double total = high[0] + product
    cdef double taken = total - high[0]
    low[0] += fma(a, b, -product) + ((high[0] - (total - taken)) + (product - taken))
    high[0] = total


def precise_residuals(
    const double[:, :] X, const double[:] y, const double[::1] coefficients, const double[:] weights
):
    """The residuals r = y - X b and the sums X' (w r), each as if summed with 32 digits."""
    cdef Py_ssize_t n = X.shape[0], p = X.shape[1], i, j
    if y.shape[0] != n or coefficients.shape[0] != p or (weights is not None and weights.shape[0] != n):
        raise ValueError("X, y, coefficients and weights do not match in shape.")
    residuals, sums = np.empty(n), np.zeros((2, p))
    cdef double[::1] r = residuals
    cdef double[:, ::1] parts = sums
    cdef double high, low, weight
    cdef bint has_weights = weights is not None
    with nogil:
        for i in range(n):
            high, low = y[i], 0
            for j in range(p):
                add_product(X[i, j], -coefficients[j], &high, &low)
            r[i] = high + low
            weight = weights[i] if has_weights else 1
            high, low = r[i] * weight, ((high - r[i]) + low) * weight
            for j in range(p):
                add_product(X[i, j], high, &parts[0, j], &parts[1, j])
                parts[1, j] += X[i, j] * low
    return residuals, sums[0] + sums[1]
