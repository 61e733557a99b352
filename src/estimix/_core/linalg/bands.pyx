"""Products with a sparse basis, in which row i has `values[i]` in the columns `first[i] + pattern`."""

import numpy as np

cdef enum:
    RUN = 4  # a spline's pattern is 0, 1, 2, 3, and its loops are unrolled

# Steps are in elements.
ctypedef struct Rows:
    const int* first
    const int* pattern
    const double* values
    Py_ssize_t first_step
    Py_ssize_t row_step
    Py_ssize_t step
    Py_ssize_t count


cdef inline Rows as_spline(Rows rows) noexcept nogil:
    rows.pattern, rows.step, rows.count = NULL, 1, RUN
    return rows


cdef inline Py_ssize_t place(Rows rows, Py_ssize_t i, Py_ssize_t c) noexcept nogil:
    return rows.first[i * rows.first_step] + (c if rows.pattern == NULL else rows.pattern[c])


cdef inline double value(Rows rows, Py_ssize_t i, Py_ssize_t c) noexcept nogil:
    return rows.values[i * rows.row_step + c * rows.step]


cdef inline double dot(Rows rows, Py_ssize_t i, const double* coefficients) noexcept nogil:
    cdef double total = 0
    cdef Py_ssize_t c
    for c in range(rows.count):
        total += value(rows, i, c) * coefficients[place(rows, i, c)]
    return total


cdef inline void add_row(Rows rows, Py_ssize_t i, double factor, double* out) noexcept nogil:
    cdef Py_ssize_t c
    for c in range(rows.count):
        out[place(rows, i, c)] += factor * value(rows, i, c)


cdef class SparseBasis:
    """`values` is None where every weight is 1."""

    cdef Rows at
    cdef object arrays
    cdef Py_ssize_t size, rows
    cdef bint is_spline

    def __init__(self, const int[:] first, values, const int[::1] pattern, Py_ssize_t size):
        self.rows, self.size = len(first), size
        cdef const double[:, :] own = (
            np.broadcast_to(1.0, (self.rows, len(pattern))) if values is None else values)
        if own.shape[0] != self.rows or own.shape[1] != len(pattern):
            raise ValueError("The basis must have a value for each row and each place in its pattern.")
        self.arrays = first, own, pattern
        if self.rows:
            self.at = Rows(&first[0], &pattern[0], &own[0, 0], first.strides[0] // <int>sizeof(int),
                           own.strides[0] // <int>sizeof(double), own.strides[1] // <int>sizeof(double),
                           len(pattern))
        self.is_spline = self.at.count == RUN and self.at.step == 1 and pattern[RUN - 1] == RUN - 1

    def add_combinations(self, const double[:, ::1] coefficients, double[:, ::1] out):
        """out += coefficients @ basis.T"""
        cdef Rows at = self.at
        cdef Py_ssize_t j, i
        if (len(out), out.shape[1], self.size) != (len(coefficients), self.rows, coefficients.shape[1]):
            raise ValueError("The coefficients and the result do not fit the basis.")
        with nogil:
            for j in range(out.shape[0]):
                if self.is_spline:
                    for i in range(out.shape[1]):
                        out[j, i] += dot(as_spline(at), i, &coefficients[j, 0])
                else:
                    for i in range(out.shape[1]):
                        out[j, i] += dot(at, i, &coefficients[j, 0])

    def products(self, SparseBasis other not None, const double[::1] weights):
        """basis.T @ diag(weights) @ other. The weights may be padded, or None."""
        cdef Rows left = self.at, right = other.at
        cdef Py_ssize_t i, a, rows = self.rows
        cdef bint is_spline = other.is_spline, is_weighted = weights is not None
        if other.rows != rows or is_weighted and len(weights) < rows:
            raise ValueError("The bases and the weights must have the same rows.")
        out = np.zeros((self.size, other.size))
        cdef double[:, ::1] sums = out
        cdef double factor
        with nogil:
            for i in range(rows):
                for a in range(left.count):
                    factor = value(left, i, a) * weights[i] if is_weighted else value(left, i, a)
                    if is_spline:
                        add_row(as_spline(right), i, factor, &sums[place(left, i, a), 0])
                    else:
                        add_row(right, i, factor, &sums[place(left, i, a), 0])
        return out

    def add_forms(self, SparseBasis other not None, const double[:, ::1] matrix, double[::1] out):
        """out += the diagonal of basis @ matrix @ other.T"""
        cdef Rows left = self.at, right = other.at
        cdef Py_ssize_t i, a
        cdef bint is_spline = other.is_spline
        cdef const double* row
        cdef double total
        if (len(matrix), matrix.shape[1], len(out), self.rows) != (self.size, other.size, *[other.rows] * 2):
            raise ValueError("The matrix and the result do not fit the bases.")
        with nogil:
            for i in range(out.shape[0]):
                total = 0
                for a in range(left.count):
                    row = &matrix[place(left, i, a), 0]
                    total += value(left, i, a) * (
                        dot(as_spline(right), i, row) if is_spline else dot(right, i, row))
                out[i] += total
