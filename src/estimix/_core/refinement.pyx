"""Least-squares residuals in twice the working precision, for iterative refinement."""

from libc.math cimport fma

import numpy as np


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
    cdef double high, low, weighted
    cdef bint has_weights = weights is not None
    with nogil:
        for i in range(n):
            high, low = y[i], 0
            for j in range(p):
                add_product(X[i, j], -coefficients[j], &high, &low)
            r[i] = high + low
            weighted = r[i] * weights[i] if has_weights else r[i]
            for j in range(p):
                add_product(X[i, j], weighted, &parts[0, j], &parts[1, j])
    return residuals, sums[0] + sums[1]
