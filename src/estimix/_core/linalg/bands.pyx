"""Products with a sparse basis, in which row i has `values[i]` in the columns `first[i] + pattern`.

`values` is None where every weight is 1.
"""

import numpy as np


cdef class SparseBasis:
    cdef const int[::1] first, pattern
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

    def cross_products(self, const double[:, ::1] columns, const double[::1] weights):
        """basis.T W basis, and columns W basis. The columns and the weights, if any, may be padded."""
        cdef Py_ssize_t i, a, b, count = self.count, p = columns.shape[0]
        if columns.shape[1] < self.rows or weights is not None and weights.shape[0] < self.rows:
            raise ValueError("The columns and the weights must cover the basis's rows.")
        own, mixed = np.zeros((self.size, self.size)), np.zeros((self.size, p))
        cdef double[:, ::1] square = own, oblong = mixed
        cdef double value
        cdef double* row
        with nogil:
            for i in range(self.rows):
                for a in range(count):
                    value = self.values[i, a] if weights is None else self.values[i, a] * weights[i]
                    row = &square[self.first[i] + self.pattern[a], self.first[i]]
                    for b in range(a + 1):
                        row[self.pattern[b]] += value * self.values[i, b]
                    row = &oblong[self.first[i] + self.pattern[a], 0]
                    for b in range(p):
                        row[b] += value * columns[b, i]
        return own + np.tril(own, -1).T, mixed.T
