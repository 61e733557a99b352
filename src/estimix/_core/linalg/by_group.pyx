"""Scans that take rows in their own order, and keep a running state for each group."""

from libc.math cimport isfinite, sqrt

import numpy as np


cdef check_codes(const Py_ssize_t[::1] codes, Py_ssize_t rows, Py_ssize_t groups):
    cdef bint is_outside = False
    cdef Py_ssize_t i
    for i in range(codes.shape[0]):
        is_outside |= <size_t>codes[i] >= <size_t>groups
    if is_outside or codes.shape[0] != rows:
        raise ValueError(f"Expected {rows} codes below {groups}.")


def accumulate(
    const double[:, :] values, const Py_ssize_t[::1] codes, double[:, ::1] totals, double[:, :] before=None
):
    """Adds each column of ``values`` to its group's ``totals``. ``before`` gets the total that it met."""
    cdef Py_ssize_t j, i
    cdef bint keeps = before is not None
    cdef double total
    check_codes(codes, values.shape[1], totals.shape[1])
    if totals.shape[0] != values.shape[0] or (keeps and np.shape(before) != np.shape(values)):
        raise ValueError("The arrays' shapes do not match.")
    with nogil:
        for j in range(values.shape[0]):
            for i in range(values.shape[1]):
                total = totals[j, codes[i]]
                totals[j, codes[i]] = total + values[j, i]
                if keeps:
                    before[j, i] = total


def filter_effects(
    const double[:, :] residuals,
    const double[:, :] variances,
    const double[:, :] columns,
    const Py_ssize_t[::1] codes,
    double[:, :, ::1] means,
    double[:, :, :, ::1] roots,
):
    """Learns each group's normal effects b from its rows, where residual = z'b + noise.

    This is Potter's square-root filter, under which a covariance S S' may be singular and stays positive.
    ``means`` (m x groups x q) and ``roots`` (S, m x groups x q x q) are updated in place. A row whose
    residual is not finite tells nothing. Returns the mean and variance of each row's z'b, given earlier rows.
    """
    cdef Py_ssize_t count = residuals.shape[0], n = residuals.shape[1], q = columns.shape[0], j, i, a, b
    cdef double shift, spread, total, inverse, step, shrink, gain
    cdef double* mean
    cdef double* root
    check_codes(codes, n, means.shape[1])
    shape = (count, means.shape[1], q)
    if (np.shape(variances), columns.shape[1], np.shape(means), np.shape(roots)) != (
        (count, n), n, shape, (*shape, q)
    ):
        raise ValueError("The arrays' shapes do not match.")
    found = np.empty((2, count, n))
    cdef double[:, :, ::1] out = found
    cdef double[::1] loading = np.empty(q)
    with nogil:
        for j in range(count):
            for i in range(n):
                mean, root = &means[j, codes[i], 0], &roots[j, codes[i], 0, 0]
                shift = spread = 0
                for b in range(q):
                    total = 0
                    for a in range(q):
                        total += columns[a, i] * root[a * q + b]
                    loading[b] = total
                    spread += total * total
                    shift += columns[b, i] * mean[b]
                out[0, j, i], out[1, j, i] = shift, spread
                if not isfinite(residuals[j, i]):
                    continue
                inverse = 1 / (spread + variances[j, i])
                step, shrink = residuals[j, i] - shift, 1 / (1 + sqrt(variances[j, i] * inverse))
                for a in range(q):
                    gain = 0
                    for b in range(q):
                        gain += root[a * q + b] * loading[b]
                    gain *= inverse
                    mean[a] += gain * step
                    for b in range(q):
                        root[a * q + b] -= shrink * gain * loading[b]
    return found
