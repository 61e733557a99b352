"""Sums over the rows of each level of a factor, and products that are wanted only on a sparse pattern."""

import numpy as np

from libc.math cimport sqrt


def add_columns(const int[::1] codes, const double[::1] weights, const double[:, ::1] columns,
                double[:, ::1] out):
    """out[level] += the weighted sum of its rows. `columns` has a column of data in each row."""
    cdef Py_ssize_t i, c, n = codes.shape[0], p = columns.shape[0]
    cdef double* row
    if weights.shape[0] < n or columns.shape[1] < n or out.shape[1] < p:
        raise ValueError("The weights, the columns and the result do not fit the codes.")
    with nogil:
        for i in range(n):
            row = &out[codes[i], 0]
            for c in range(p):
                row[c] += weights[i] * columns[c, i]


def add_basis(const int[::1] codes, const double[::1] weights, const int[::1] first, values,
              const int[::1] pattern, Py_ssize_t offset, double[:, ::1] out):
    """The same for a sparse basis, as in bands.pyx, whose columns start at `offset`."""
    cdef Py_ssize_t i, c, n = codes.shape[0], count = pattern.shape[0]
    cdef const double[:, :] entries = np.broadcast_to(1.0, (n, count)) if values is None else values
    cdef double* row
    if weights.shape[0] < n or first.shape[0] != n or entries.shape[0] != n or entries.shape[1] != count:
        raise ValueError("The weights and the basis do not fit the codes.")
    with nogil:
        for i in range(n):
            row = &out[codes[i], offset + first[i]]
            for c in range(count):
                row[pattern[c]] += weights[i] * entries[i, c]


def sampled_product(const Py_ssize_t[::1] starts, const Py_ssize_t[::1] columns, const double[::1] values,
                    const double[:, ::1] square):
    """The entries of `matrix @ square` where the matrix, which is given by compressed rows, has its own."""
    result = np.empty(values.shape[0])
    cdef double[::1] out = result
    cdef Py_ssize_t row, a, b
    cdef double total
    with nogil:
        for row in range(starts.shape[0] - 1):
            for a in range(starts[row], starts[row + 1]):
                total = 0
                for b in range(starts[row], starts[row + 1]):
                    total += values[b] * square[columns[a], columns[b]]
                out[a] = total
    return result


def add_node(double[:, ::1] scores, const double[:, ::1] slopes, const double[:, :, ::1] follow,
             const double[::1] shares, const double[:, ::1] gaps, double[:, :, ::1] moments):
    """Takes in one node of every level's integral, which has `shares` of them.

    The levels' `scores` in theta, and their `slopes` in each effect, come times those shares. The nodes move
    by minus `follow` with theta, which the scores are changed to allow for. `moments` gains them, and then
    their products with each effect's `gaps` from its mean. They are left over the roots of the shares.
    """
    cdef Py_ssize_t level, a, c, levels = scores.shape[0], size = scores.shape[1], count = slopes.shape[0]
    cdef double score, factor
    if not (slopes.shape[1] == follow.shape[1] == shares.shape[0] == gaps.shape[1] == moments.shape[1]
            == levels and follow.shape[0] == gaps.shape[0] == moments.shape[0] - 1 == count
            and follow.shape[2] == moments.shape[2] == size):
        raise ValueError("The arrays differ in their levels, effects or parameters.")
    with nogil:
        for level in range(levels):
            factor = 1 / sqrt(shares[level]) if shares[level] > 0 else 0
            for a in range(size):
                score = scores[level, a]
                for c in range(count):
                    score -= slopes[c, level] * follow[c, level, a]
                moments[0, level, a] += score
                for c in range(count):
                    moments[1 + c, level, a] += score * gaps[c, level]
                scores[level, a] = score * factor
