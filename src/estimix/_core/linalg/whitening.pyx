"""The two passes that whiten tall data: one to copy it and sum its cross-products, and one to solve."""

import numpy as np

from estimix._core.dispatch cimport current
from estimix._core.kernel.interface cimport BLOCK, ROW_MULTIPLE


def padded_columns(Py_ssize_t count, Py_ssize_t rows):
    """Zeros with one row for each column of data, padded and aligned as the kernel needs."""
    cdef Py_ssize_t length = (rows + ROW_MULTIPLE - 1) // ROW_MULTIPLE * ROW_MULTIPLE
    raw = np.zeros(count * length + ROW_MULTIPLE)
    cdef double[::1] view = raw
    cdef Py_ssize_t skip = (-<size_t>&view[0] // sizeof(double)) % ROW_MULTIPLE
    return raw[skip:skip + count * length].reshape(count, length)


cdef const double* checked(const double[:, ::1] columns, const double[::1] weights, Py_ssize_t start,
                           Py_ssize_t stop) except? NULL:
    """The weights' address."""
    if start % ROW_MULTIPLE or columns.shape[1] % ROW_MULTIPLE or not 0 <= start <= stop <= columns.shape[1]:
        raise ValueError("start must lie on the padding's boundaries, and stop within the rows.")
    if weights is None:
        return NULL
    if weights.shape[0] != columns.shape[1]:
        raise ValueError("The weights must be padded as the columns are.")
    return &weights[0]


def copy_rows(list sources, double[:, ::1] columns, const double[::1] weights, Py_ssize_t start,
              Py_ssize_t stop, bint multiply):
    """Copies rows start:stop of some vectors into the first of the columns, a block at a time.

    With `multiply`, returns the lower triangle of all the columns' weighted cross-products on those rows.
    """
    cdef const double* weight = checked(columns, weights, start, stop)
    cdef Py_ssize_t size = columns.shape[0], count = len(sources), position, rows, a
    cdef Py_ssize_t[:, ::1] places = np.empty((count + 1, 2), dtype=np.intp)
    cdef const double[:] source
    cdef const char* address
    cdef double* target
    for a in range(count):
        source = sources[a]
        if a >= size or source.shape[0] < stop:
            raise ValueError("The vectors do not fit the columns.")
        places[a, 0], places[a, 1] = <Py_ssize_t>&source[0], source.strides[0]
    out = np.zeros([size if multiply else 1] * 2)
    cdef double[:, ::1] products = out
    cdef double[::1] scratch = np.empty(size * (BLOCK + 4) if multiply else 1)
    with nogil:
        for position from start <= position < stop by BLOCK:
            rows = min(<Py_ssize_t>BLOCK, stop - position)
            for a in range(count):
                address, target = <const char*>places[a, 0] + position * places[a, 1], &columns[a, position]
                copy_strided(address, places[a, 1], rows, target)
            if multiply:
                current().cross_products(&columns[0, position], columns.shape[1], size,
                                         shifted(weight, position), rows, &scratch[0],
                                         &products[0, 0])
    return np.tril(out)


cdef inline const double* shifted(const double* weight, Py_ssize_t position) noexcept nogil:
    if weight == NULL:
        return NULL
    return weight + position


cdef inline void copy_strided(const char* source, Py_ssize_t stride, Py_ssize_t rows,
                              double* target) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(rows):
        target[i] = (<const double*>(source + i * stride))[0]


def whiten(double[:, ::1] columns, const double[:, ::1] factor, const double[::1] weights, Py_ssize_t start,
           Py_ssize_t stop):
    """Replaces rows start:stop of the data A by A @ inv(factor), for an upper-triangular factor.

    Returns the new columns' weighted sums, which are cheap while a block is in cache.
    """
    cdef const double* weight = checked(columns, weights, start, stop)
    cdef Py_ssize_t size = columns.shape[0], position, rows, a, b
    cdef double[:, ::1] coefficients = np.empty((size, size))
    out = np.zeros(size)
    cdef double[::1] sums = out
    with nogil:
        for a in range(size):
            for b in range(a):
                coefficients[a, b] = -factor[b, a] / factor[a, a]
            coefficients[a, a] = 1 / factor[a, a]
        for position from start <= position < stop by BLOCK:
            rows = (min(<Py_ssize_t>BLOCK, stop - position) + ROW_MULTIPLE - 1) // ROW_MULTIPLE * ROW_MULTIPLE
            for a in range(size):
                current().combine(&columns[0, position], columns.shape[1], &coefficients[a, 0], a + 1, rows,
                                  &columns[a, position])
                sums[a] += current().weighted_sum(&columns[a, position],
                                                  shifted(weight, position), rows)
    return out
