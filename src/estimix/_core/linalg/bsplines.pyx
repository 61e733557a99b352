"""Cubic B-splines on rows, held as the first basis function that is not zero and a few weights."""

import numpy as np


def spline_rows(const double[:] x, const double[::1] breaks, const double[:, :, ::1] pieces):
    """Each row's interval, and its four weights. Past the ends of ``breaks`` they go on in straight lines.

    ``pieces[j, m]`` holds weight m on interval j, as a cubic in the fraction of the interval, constant first.
    """
    cdef Py_ssize_t n = x.shape[0], count = pieces.shape[0], i, j, m, left, half
    first_array, values_array = np.empty(n, np.int32), np.empty((n, 4))
    cdef int[::1] first = first_array
    cdef double[:, ::1] values = values_array
    cdef const double[::1] inverse_widths = 1 / np.diff(breaks)
    cdef const double* c
    cdef double t, end
    with nogil:
        for i in range(n):
            j, left = 0, count
            while left > 1:  # a bisection with no branch on the data
                half = left >> 1
                j += half * (breaks[j + half] <= x[i])
                left -= half
            first[i] = <int>j
            t = (x[i] - breaks[j]) * inverse_widths[j]
            end = min(max(t, 0), 1)
            for m in range(4):
                c = &pieces[j, m, 0]
                values[i, m] = c[0] + end * (c[1] + end * (c[2] + end * c[3]))
                if t != end:
                    values[i, m] += (t - end) * (c[1] + end * (2 * c[2] + 3 * end * c[3]))
    return first_array, values_array


def row_moments(
    const int[::1] first,
    const double[:, ::1] values,
    const int[::1] pattern,
    int start,
    const double[::1] means,
    const double[:, ::1] covariance,
):
    """The mean and variance of each row of Bc, for a c that is zero outside a run from ``start``."""
    out_array = np.zeros((2, first.shape[0]))
    cdef double[:, ::1] out = out_array
    cdef Py_ssize_t i, at, m, other
    cdef double mean, variance, inner
    with nogil:
        for i in range(first.shape[0]):
            at, mean, variance = first[i] - start, 0, 0
            if not 0 <= at < means.shape[0]:
                continue
            for m in range(pattern.shape[0]):
                inner = 0
                for other in range(pattern.shape[0]):
                    inner += covariance[at + pattern[m], at + pattern[other]] * values[i, other]
                mean += values[i, m] * means[at + pattern[m]]
                variance += values[i, m] * inner
            out[0, i], out[1, i] = mean, variance
    return out_array


def drop_repeats(double[::1] values, double tolerance):
    """Moves each sorted value that is over ``tolerance`` above the last to the front, and counts those."""
    cdef Py_ssize_t count = 1, i
    cdef double last = values[0], value
    with nogil:
        for i in range(1, values.shape[0]):
            value = values[count] = values[i]
            count += value - last > tolerance
            last = value
    return count


def column_sums(
    const int[::1] first, const double[:, ::1] values, const int[::1] pattern, const double[:] weights, size
):
    """B'w, for the basis B of ``size`` columns."""
    sums_array = np.zeros(size)
    cdef double[::1] sums = sums_array
    cdef Py_ssize_t i, m
    with nogil:
        for i in range(first.shape[0]):
            for m in range(pattern.shape[0]):
                sums[first[i] + pattern[m]] += values[i, m] * weights[i]
    return sums_array
