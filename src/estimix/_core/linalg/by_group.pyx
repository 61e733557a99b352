"""Scans that take rows in their own order, and keep a running state for each group."""

from libc.math cimport isfinite, log, sqrt

import numpy as np

cdef enum:
    TOGETHER = 4  # filters that take a row in turn, as each step waits on a root and a division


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


cdef struct Step:
    double shift, spread, misfit


cdef inline Step learn(
    Py_ssize_t q, const double* z, double residual, double variance, double* mean, double* root,
    double* loading,
) noexcept nogil:
    """One row's step. ``loading`` is scratch, for S'z."""
    cdef Py_ssize_t a, b
    cdef double total, centre = 0, square = 0, inverse, shrink
    for b in range(q):
        total = 0
        for a in range(q):
            total += z[a] * root[a * q + b]
        loading[b] = total
        square += total * total
        centre += z[b] * mean[b]
    if not isfinite(residual):
        return Step(centre, square, 0)
    inverse = 1 / (square + variance)
    shrink = 1 / (square + variance + sqrt(variance * (square + variance)))
    for a in range(q):
        total = 0
        for b in range(q):
            total += root[a * q + b] * loading[b]
        mean[a] += total * inverse * (residual - centre)
        for b in range(q):
            root[a * q + b] -= shrink * total * loading[b]
    return Step(centre, square, (residual - centre) * (residual - centre) * inverse - log(inverse))


def filter_effects(
    const double[:] y,
    const double[:, :] locations,
    const double[:, :] variances,
    const double[:, :] columns,
    const Py_ssize_t[::1] codes,
    double[:, :, ::1] means,
    double[:, :, :, ::1] roots,
    double[:, :, ::1] steps=None,
):
    """Learns each group's normal effects b from its rows, where y = location + z'b + noise.

    This is Potter's square-root filter, under which a covariance S S' may be singular and stays positive.
    ``means`` (m x groups x q) and ``roots`` (S, m x groups x q x q) are updated in place. A row whose
    residual is not finite tells nothing. A row's misfit is e^2 / v + log v, for the error e and variance v
    of its forecast from the earlier rows. Returns each group's total of these. ``steps`` (3 x m x n) gets
    the forecast's mean and variance of z'b, and the misfit.
    """
    cdef Py_ssize_t count = locations.shape[0], n = locations.shape[1], q = columns.shape[0]
    cdef Py_ssize_t run, j, i, a, g
    cdef bint keeps = steps is not None
    cdef Step step
    cdef double residual
    check_codes(codes, n, means.shape[1])
    shape = (count, means.shape[1], q)
    if (y.shape[0], np.shape(variances), columns.shape[1], np.shape(means), np.shape(roots)) != (
        n, (count, n), n, shape, (*shape, q)
    ) or (keeps and np.shape(steps) != (3, count, n)):
        raise ValueError("The arrays' shapes do not match.")
    found = np.zeros(shape[:2])
    cdef double[:, ::1] misfits = found
    cdef double[::1] z = np.empty(q), loading = np.empty(q)
    cdef double* mean
    cdef double* root
    with nogil:
        for run in range((count + TOGETHER - 1) // TOGETHER):
            for i in range(n):
                g = codes[i]
                for a in range(q):
                    z[a] = columns[a, i]
                for j in range(run * TOGETHER, min(count, (run + 1) * TOGETHER)):
                    residual, mean, root = y[i] - locations[j, i], &means[j, g, 0], &roots[j, g, 0, 0]
                    if q == 1:  # the usual sizes, whose loops the compiler can then unroll
                        step = learn(1, &z[0], residual, variances[j, i], mean, root, &loading[0])
                    elif q == 2:
                        step = learn(2, &z[0], residual, variances[j, i], mean, root, &loading[0])
                    else:
                        step = learn(q, &z[0], residual, variances[j, i], mean, root, &loading[0])
                    misfits[j, g] += step.misfit
                    if keeps:
                        steps[0, j, i], steps[1, j, i], steps[2, j, i] = step.shift, step.spread, step.misfit
    return found
