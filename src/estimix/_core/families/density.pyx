"""Log-densities element by element: any family's, and the skew-t-normal's with its derivatives.

Each argument is a contiguous float64 array of length n or 1. Parameters are taken to be valid.
"""

import numpy as np

from estimix._core.dispatch cimport current, family_number
from estimix._core.kernel.interface cimport Argument


cdef Py_ssize_t read(tuple arrays, Argument* arguments) except -1:
    """Returns n."""
    cdef const double[::1] values
    lengths = {len(array) for array in arrays} - {1}
    if len(lengths) > 1:
        raise ValueError(f"Arguments must have one length or length 1, not {sorted(lengths)}.")
    cdef Py_ssize_t a, n = lengths.pop() if lengths else 1
    for a in range(len(arrays) if n else 0):
        values = arrays[a]
        arguments[a] = Argument(&values[0], values.shape[0] > 1)
    return n


def family_log_density(str family, *arrays):
    """A family's kernel at the residual, scale, skew and tail, and then its response columns."""
    cdef Argument arguments[8]
    cdef Py_ssize_t count = len(arrays)
    if not 4 <= count <= 8:
        raise ValueError(f"A kernel takes 4 to 8 arrays, not {count}.")
    cdef Py_ssize_t n = read(arrays, arguments)
    cdef int number = family_number(family)
    out = np.empty(n)
    cdef double[::1] values = out
    if n:
        with nogil:
            current().log_densities(number, arguments, count, n, &values[0])
    return out


cdef object evaluate(tuple arrays, int order):
    cdef Argument arguments[5]
    cdef Py_ssize_t n = read(arrays, arguments)
    out = np.empty((1 << (2 * order), n))
    if n == 0:
        return out
    cdef double[:, ::1] columns = out
    with nogil:
        current().density(arguments, n, order, &columns[0, 0])
    return out


def log_density(x, df, skew, loc, scale):
    return evaluate((x, df, skew, loc, scale), 0)[0]


def derivatives(x, df, skew, loc, scale, int order):
    """Order 1 gives n x 4 and order 2 gives n x 4 x 4, in (df, skew, loc, scale)."""
    if order not in (1, 2):
        raise ValueError(f"order must be 1 or 2, not {order}.")
    out = evaluate((x, df, skew, loc, scale), order)
    return out.reshape((4,) * order + (out.shape[1],)).T
