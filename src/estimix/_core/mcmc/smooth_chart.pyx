"""A chart that follows the smoothing sds: the posterior given them, were the rest of the density normal.

In its `order`, a point has dense entries and then the levels of large random effects. The rest of the density
is exp(linear x - x H x / 2), where H is [[information, border'], [border, diag(diagonal)]]. The levels are
eliminated first, so nothing is levels by levels.
"""

import numpy as np

from libc.math cimport log, sqrt
from libc.string cimport memcpy
from scipy.linalg.cython_blas cimport dgemv, dsyrk, dtrmv, dtrsv
from scipy.linalg.cython_lapack cimport dpotrf

from estimix._core.mcmc.smooth_prior cimport CurvePrior

cdef int STEP = 1
cdef double ONE = 1, MINUS_ONE = -1


cdef class SmoothChart(Charts):
    """It serves one chain, whose `density` holds the sds. Its curves lie at the end of `order`, in turn.

    `roots` are those of the levels' precisions, and `scaled` is the border over them. `factor` is the
    Cholesky factor of the dense entries' marginal precision.
    """

    def __init__(self, SmoothPosterior density not None, order, information, border, diagonal, linear):
        self.density, self.order, self.information, self.border = density, order, information, border
        self.diagonal, self.linear = diagonal, linear
        self.levels, self.dense = border.shape
        self.count = self.labellings = 1
        self.size, self.log_weights = density.size, np.zeros(1)
        self.df = 10 + 3 * self.size
        if not (len(order) == len(linear) == self.size == self.dense + len(diagonal)
                and information.shape == (self.dense, self.dense) and len(diagonal) == self.levels):
            raise ValueError("The arrays' shapes disagree.")
        self.factor, self.scaled = np.empty_like(information), np.empty_like(border)
        self.roots, self.centre, self.spare = np.empty((3, self.size))
        self.refresh()

    def point_at(self, const double[::1] whitened):
        """The point with these coordinates, at the density's present sds."""
        cdef double[::1] out = np.empty(self.size)
        if whitened.shape[0] != self.size:
            raise ValueError(f"A point must have {self.size} entries, not {whitened.shape[0]}.")
        self.refresh()
        self.locate(0, &whitened[0], 1, &out[0])
        return np.asarray(out)

    cdef int refresh(self) except -1 nogil:
        """Takes up the sds."""
        cdef Py_ssize_t a, b, dense = self.dense, start = self.size
        cdef void* curve = <void*>self.density.first
        cdef double* centre = &self.centre[0]
        cdef double inverse
        memcpy(&self.factor[0, 0], &self.information[0, 0], dense * dense * sizeof(double))
        memcpy(centre, &self.linear[0], self.size * sizeof(double))
        while curve != <void*>None:
            start -= (<CurvePrior>curve).size
            curve = <void*>(<CurvePrior>curve).next
        curve = <void*>self.density.first
        while curve != <void*>None:
            if start < dense:
                (<CurvePrior>curve).add_precision(
                    &(<CurvePrior>curve).precisions[0], &self.factor[start, start], dense)
            else:
                for a in range((<CurvePrior>curve).size):
                    self.roots[start + a] = sqrt(
                        self.diagonal[start + a - dense] + (<CurvePrior>curve).precisions[a])
            start += (<CurvePrior>curve).size
            curve = <void*>(<CurvePrior>curve).next
        for a in range(self.levels):
            inverse = 1 / self.roots[dense + a]
            centre[dense + a] *= inverse
            for b in range(dense):
                self.scaled[a, b] = self.border[a, b] * inverse
        if self.levels:
            dsyrk("U", "N", &self.dense, &self.levels, &MINUS_ONE, &self.scaled[0, 0], &self.dense, &ONE,
                  &self.factor[0, 0], &self.dense)
        if not factorise(&self.factor[0, 0], self.dense):
            with gil:
                raise ValueError("The posterior is too flat to sample. Give narrower priors.")
        self.add_scaled(False, -1, centre)
        solve(&self.factor[0, 0], self.dense, False, centre)
        solve(&self.factor[0, 0], self.dense, True, centre)
        self.add_scaled(True, -1, centre)
        for a in range(dense, self.size):
            centre[a] /= self.roots[a]
        return 0

    cdef void add_scaled(self, bint to_levels, double amount, double* values) noexcept nogil:
        """Adds `scaled` times the dense values to the levels', or its transpose times those to the dense."""
        cdef double* levels = values + self.dense
        if self.levels:
            dgemv("T" if to_levels else "N", &self.dense, &self.levels, &amount, &self.scaled[0, 0],
                  &self.dense, values if to_levels else levels, &STEP, &ONE, levels if to_levels else values,
                  &STEP)

    cdef double whiten(self, Py_ssize_t chart, const double* point, double* out) noexcept nogil:
        cdef Py_ssize_t a
        cdef double squares = 0
        for a in range(self.size):
            out[a] = (point[self.order[a]] - self.centre[a]) * (1 if a < self.dense else self.roots[a])
        self.add_scaled(True, 1, out)
        times_transpose(&self.factor[0, 0], self.dense, out)
        for a in range(self.size):
            squares += out[a] * out[a]
        return squares

    cdef void locate(self, Py_ssize_t chart, const double* whitened, double stretch,
                     double* out) noexcept nogil:
        cdef Py_ssize_t a
        cdef double* gaps = &self.spare[0]
        memcpy(gaps, whitened, self.size * sizeof(double))
        solve(&self.factor[0, 0], self.dense, True, gaps)
        self.add_scaled(True, -1, gaps)
        for a in range(self.size):
            out[self.order[a]] = self.centre[a] + stretch * gaps[a] / (1 if a < self.dense else self.roots[a])

    cdef double cover(self, const double* point, double* terms, double* scratch) noexcept nogil:
        """Up to a constant that depends on the sds."""
        terms[0] = -0.5 * (self.df + self.size) * log(1 + self.whiten(0, point, scratch) / self.df)
        return terms[0]

    cdef double kick(self, Py_ssize_t chart, const double* gradient, const double* position, double* momentum,
                     double length) noexcept nogil:
        cdef Py_ssize_t a
        cdef double* force = &self.spare[0]
        cdef double squares = 0
        for a in range(self.size):
            force[a] = gradient[self.order[a]] / (1 if a < self.dense else self.roots[a])
        self.add_scaled(False, -1, force)
        solve(&self.factor[0, 0], self.dense, False, force)
        for a in range(self.size):
            momentum[a] += length * (force[a] + position[a])
            squares += momentum[a] * momentum[a]
        return 0.5 * squares


# A factor L is lower triangular and row-major, which LAPACK reads as its transpose.

cdef bint factorise(double* matrix, int size) noexcept nogil:
    cdef int failed
    dpotrf("U", &size, matrix, &size, &failed)
    return failed == 0


cdef void solve(const double* factor, int size, bint transposed, double* values) noexcept nogil:
    dtrsv("U", "N" if transposed else "T", "N", &size, <double*>factor, &size, values, &STEP)


cdef void times_transpose(const double* factor, int size, double* values) noexcept nogil:
    dtrmv("U", "N", "N", &size, <double*>factor, &size, values, &STEP)
