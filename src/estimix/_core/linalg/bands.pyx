"""Products with a sparse basis, in which row i has `values[i]` in the columns `first[i] + pattern`.

`values` is None where every weight is 1.
"""

import numpy as np


cdef class SparseBasis:
    cdef const int[:] first
    cdef const int[::1] pattern
    cdef const double[:, :] values
    cdef Py_ssize_t size, rows, count

    def __init__(self, first, values, pattern, Py_ssize_t size):
        self.first, self.pattern, self.size = first, pattern, size
        self.rows, self.count = len(first), len(pattern)
        self.values = np.broadcast_to(1.0, (self.rows, self.count)) if values is None else values
        if self.values.shape[0] != self.rows or self.values.shape[1] != self.count:
            raise ValueError("The basis must have a value for each row and each place in its pattern.")

    def add_combinations(self, const double[:, ::1] coefficients, double[:, ::1] out):
        """out += coefficients @ basis.T"""
        cdef Py_ssize_t j, i, c
        cdef double total
        if (len(out), out.shape[1], self.size) != (len(coefficients), self.rows, coefficients.shape[1]):
            raise ValueError("The coefficients and the result do not fit the basis.")
        with nogil:
            for j in range(out.shape[0]):
                for i in range(self.rows):
                    total = 0
                    for c in range(self.count):
                        total += self.values[i, c] * coefficients[j, self.first[i] + self.pattern[c]]
                    out[j, i] += total

    def products(self, SparseBasis other not None, const double[::1] weights):
        """basis.T @ diag(weights) @ other. The weights may be padded, or None."""
        cdef Py_ssize_t i, a, b
        if other.rows != self.rows or weights is not None and len(weights) < self.rows:
            raise ValueError("The bases and the weights must have the same rows.")
        out = np.zeros((self.size, other.size))
        cdef double[:, ::1] sums = out
        cdef double value
        cdef double* row
        with nogil:
            for i in range(self.rows):
                for a in range(self.count):
                    value = self.values[i, a] if weights is None else self.values[i, a] * weights[i]
                    row = &sums[self.first[i] + self.pattern[a], other.first[i]]
                    for b in range(other.count):
                        row[other.pattern[b]] += value * other.values[i, b]
        return out

    def add_forms(self, SparseBasis other not None, const double[:, :] matrix, double[::1] out):
        """out += the diagonal of basis @ matrix @ other.T"""
        cdef Py_ssize_t i, a, b
        cdef double total, inner
        if (len(matrix), matrix.shape[1], len(out)) != (self.size, other.size, self.rows) or (
                other.rows != self.rows):
            raise ValueError("The matrix and the result do not fit the bases.")
        with nogil:
            for i in range(self.rows):
                total = 0
                for a in range(self.count):
                    inner = 0
                    for b in range(other.count):
                        inner += (matrix[self.first[i] + self.pattern[a], other.first[i] + other.pattern[b]]
                                  * other.values[i, b])
                    total += self.values[i, a] * inner
                out[i] += total
