"""The Cholesky factor of a sparse, positive semidefinite matrix, kept within its envelope.

Row i of the lower triangle is ``values[ends[i] : ends[i + 1]]``: from its first entry to the diagonal.
"""

from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport sqrt
from scipy.linalg.cython_blas cimport daxpy, ddot


cdef inline double dot(const double* a, const double* b, Py_ssize_t count) noexcept nogil:
    cdef int size = <int>count, one = 1
    return ddot(&size, <double*>a, &one, <double*>b, &one)


def factorise(double[::1] values, const Py_ssize_t[::1] ends, const double[::1] scales, double negligible):
    """Works in place.

    A pivot below ``negligible`` times its row's scale is replaced by that scale. In a singular matrix
    that fixes a free unknown at zero, so the factor still solves any system that has a solution.
    """
    cdef Py_ssize_t m = scales.shape[0], i, j, first, start
    if ends.shape[0] != m + 1 or ends[m] != values.shape[0]:
        raise ValueError("values, ends and scales do not match in shape.")
    cdef double* row
    cdef double* other
    cdef double pivot
    with nogil:
        for i in range(m):
            row, first = &values[0] + ends[i + 1] - 1 - i, i + 1 - (ends[i + 1] - ends[i])
            for j in range(first, i):
                other = &values[0] + ends[j + 1] - 1 - j
                start = max(first, j + 1 - (ends[j + 1] - ends[j]))
                row[j] = (row[j] - dot(row + start, other + start, j - start)) / other[j]
            pivot = row[i] - dot(row + first, row + first, i - first)
            row[i] = sqrt(pivot if pivot > negligible * scales[i] else scales[i])
            if i - first > 1000:
                with gil:
                    PyErr_CheckSignals()


def substitute(const double[::1] values, const Py_ssize_t[::1] ends, double[:, ::1] sides):
    """Solves L L' x = b for each row b of ``sides``, in place."""
    cdef Py_ssize_t m = sides.shape[1], i, k
    if ends.shape[0] != m + 1 or ends[m] != values.shape[0]:
        raise ValueError("values, ends and sides do not match in shape.")
    cdef int count, one = 1
    cdef double step
    cdef double* x
    with nogil:
        for i in range(m):
            count = <int>(ends[i + 1] - ends[i] - 1)
            for k in range(sides.shape[0]):
                x = &sides[k, i]
                x[0] = (x[0] - dot(&values[ends[i]], x - count, count)) / values[ends[i + 1] - 1]
        for i in range(m - 1, -1, -1):
            count = <int>(ends[i + 1] - ends[i] - 1)
            for k in range(sides.shape[0]):
                x = &sides[k, i]
                x[0] /= values[ends[i + 1] - 1]
                step = -x[0]
                daxpy(&count, &step, <double*>&values[ends[i]], &one, x - count, &one)
