"""Householder QR of a tall matrix, a block of rows at a time, keeping only R."""

cimport numpy as cnp
from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport copysign, fabs, hypot, sqrt
from libc.stdlib cimport free, malloc
from libc.string cimport memset
from scipy.linalg.cython_blas cimport daxpy, ddot, dnrm2, dscal
from scipy.linalg.cython_lapack cimport dtpqrt

import numpy as np

cnp.import_array()

cdef enum:
    ROWS = 256  # a block of this many rows stays in the fastest caches
    LAPACK_FROM = 64  # columns from which matrix products beat one reflection at a time
    SLOW_FROM = 400  # columns from which a group of blocks is too long to wait for Ctrl-C
    PANEL = 16
    BLOCKS_PER_GROUP = 64


cdef struct Column:
    const char* data
    Py_ssize_t stride


cdef void reflect(double* R, double* block, Py_ssize_t rows, Py_ssize_t p) noexcept nogil:
    """Fold a block into R, one reflection a column. Both are column-major.

    BLAS picks the widest vectors that the CPU has, and keeps calls this short on one thread.
    """
    cdef Py_ssize_t j, k
    cdef int count = <int>rows, one = 1
    cdef double norm, top, pivot, tau, step
    cdef double* v
    cdef double* other
    for j in range(p):
        v = block + j * rows
        norm = sqrt(ddot(&count, v, &one, v, &one))
        if not 1e-140 < norm < 1e140:  # the squares may have overflowed or vanished
            norm = dnrm2(&count, v, &one)
            if norm < 1e-300:
                continue
        top = R[j * p + j]
        pivot = -copysign(hypot(top, norm), top)
        tau = (pivot - top) / pivot
        step = 1 / (top - pivot)
        dscal(&count, &step, v, &one)
        R[j * p + j] = pivot
        for k in range(j + 1, p):
            other = block + k * rows
            step = -tau * (R[k * p + j] + ddot(&count, v, &one, other, &one))
            R[k * p + j] += step
            daxpy(&count, &step, v, &one, other, &one)


cdef void fold(double* R, double* block, Py_ssize_t rows, Py_ssize_t p, double* work) noexcept nogil:
    cdef int m = <int>rows, n = <int>p, trapezoid = 0, panel = PANEL, info
    if p < LAPACK_FROM:
        reflect(R, block, rows, p)
    else:
        dtpqrt(&m, &n, &trapezoid, &panel, R, &n, block, &m, work, &panel, work + PANEL * p, &info)


cdef void gather(
    double* block, const Column* columns, Py_ssize_t p, Column weights, Py_ssize_t start, Py_ssize_t count
) noexcept nogil:
    """Copy weighted rows into the block."""
    cdef Py_ssize_t i, j, stride
    cdef const char* source
    cdef double* target
    for j in range(p):
        stride, target = columns[j].stride, block + j * count
        source = columns[j].data + start * stride
        for i in range(count):
            target[i] = (<const double*>(source + i * stride))[0]
        if weights.data != NULL:
            source = weights.data + start * weights.stride
            for i in range(count):
                target[i] *= (<const double*>(source + i * weights.stride))[0]


cdef int fold_rows(
    double* R, const Column* columns, Py_ssize_t p, Column weights, Py_ssize_t start, Py_ssize_t stop,
    double* block,
) except -1 nogil:
    cdef Py_ssize_t count
    while start < stop:
        count = min(<Py_ssize_t>ROWS, stop - start)
        gather(block, columns, p, weights, start, count)
        fold(R, block, count, p, block + ROWS * p)
        start += count
        if p >= SLOW_FROM:
            with gil:
                PyErr_CheckSignals()
    return 0


cdef cnp.ndarray as_floats(values):
    return cnp.PyArray_FROMANY(values, cnp.NPY_FLOAT64, 1, 2, cnp.NPY_ARRAY_ALIGNED)


def triangular_factor(columns, sqrt_weights):
    """R, with a diagonal that is not negative, of vectors and matrices side by side."""
    cdef list arrays = [as_floats(values) for values in columns]
    cdef cnp.ndarray array = arrays[0]
    cdef Py_ssize_t n = array.shape[0], p = 0, j
    cdef Column weights = Column(NULL, 0)
    for array in arrays:
        if array.shape[0] != n:
            raise ValueError("The columns differ in length.")
        p += 1 if array.ndim == 1 else array.shape[1]
    if sqrt_weights is not None:
        array = sqrt_weights = as_floats(sqrt_weights)
        if array.ndim != 1 or array.shape[0] != n:
            raise ValueError("There must be one weight a row.")
        weights = Column(cnp.PyArray_BYTES(array), array.strides[0])

    cdef Column* sources = <Column*>malloc(2 * (p + 1) * sizeof(Column))
    if sources == NULL:
        raise MemoryError
    try:
        p = 0
        for array in arrays:
            for j in range(1 if array.ndim == 1 else array.shape[1]):
                sources[p].data = cnp.PyArray_BYTES(array) + j * array.strides[array.ndim - 1]
                sources[p].stride = array.strides[0]
                p += 1
        return factor(sources, n, p, weights)
    finally:
        free(sources)


cdef cnp.ndarray factor(Column* sources, Py_ssize_t n, Py_ssize_t p, Column weights):
    """Groups of blocks are factored apart and then merged, so rounding error grows slowly with n.

    sources has room for 2p columns: the second half describes a group's own R.
    """
    cdef Py_ssize_t group = ROWS * BLOCKS_PER_GROUP, start = group, i, j
    cdef cnp.npy_intp[2] shape = [p, p]
    cdef cnp.npy_intp size = (ROWS + 2 * PANEL + (p if n > group else 0)) * p + 8
    cdef cnp.ndarray result = cnp.PyArray_ZEROS(2, shape, cnp.NPY_FLOAT64, 1)
    cdef cnp.ndarray scratch = cnp.PyArray_EMPTY(1, &size, cnp.NPY_FLOAT64, 0)
    cdef double* R = <double*>cnp.PyArray_DATA(result)
    cdef double* block = <double*>((<size_t>cnp.PyArray_DATA(scratch) + 63) // 64 * 64)
    cdef double* part = block + (ROWS + 2 * PANEL) * p
    with nogil:
        fold_rows(R, sources, p, weights, 0, min(n, group), block)
    while start < n:
        PyErr_CheckSignals()
        with nogil:
            memset(part, 0, p * p * sizeof(double))
            fold_rows(part, sources, p, weights, start, min(n, start + group), block)
            for j in range(p):
                sources[p + j] = Column(<const char*>(part + j * p), sizeof(double))
            fold_rows(R, sources + p, p, Column(NULL, 0), 0, p, block)
        start += group
    for i in range(p):
        if R[i * p + i] < 0:
            for j in range(i, p):
                R[j * p + i] = -R[j * p + i]
    return result


def first_dependent(const double[:, :] R, Py_ssize_t count, double tolerance):
    """The first column that earlier ones explain, with their coefficients at unit length, or None.

    What is left of a column is compared with the size of the terms that cancel to leave it, since that
    sets its rounding error: x - z is dependent on x and z even where both are a million times larger.
    """
    if R.shape[0] < count or R.shape[1] < count:
        raise ValueError("R is smaller than the number of names.")
    cdef double[:, ::1] work = np.empty((2, count))
    cdef Py_ssize_t i, j, k
    cdef double size, coefficient
    cdef double* lengths = &work[0, 0] if count else NULL
    cdef double* shares = &work[1, 0] if count else NULL
    for j in range(count):
        lengths[j] = 0
        for i in range(j + 1):
            lengths[j] = hypot(lengths[j], R[i, j])
        if lengths[j] == 0:
            return j, np.zeros(j)
        for i in range(j):
            shares[i] = R[i, j] / lengths[j]
        size = 1
        for k in range(j - 1, -1, -1):
            shares[k] /= R[k, k] / lengths[k]
            size += fabs(shares[k])
            coefficient = shares[k] / lengths[k]
            for i in range(k):
                shares[i] -= coefficient * R[i, k]
        if fabs(R[j, j]) / lengths[j] <= tolerance * size:
            return j, np.array(work[1, :j])
    return None
