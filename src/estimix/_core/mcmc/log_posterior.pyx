"""An objective in the coordinates that the sampler moves in. Its terms hold the priors and the Jacobians.

A point holds the free parameters, each under its Warp, which keeps it in range and makes it nearer normal.
Its location and scale are sheared, so that they stand for about the errors' mean and log variance. The data
fix those whatever the skew and df, which straightens the posterior's curved ridges. A shear keeps volumes, so
it adds no Jacobian. Each row of the random effects' factor is a length, which stands in the diagonal's place,
and the ratios of its other entries to the diagonal.
"""

import numpy as np

from libc.math cimport INFINITY, cosh, exp, fabs, fmax, isfinite, log, log1p, sinh, sqrt
from libc.string cimport memcpy, memset

from estimix._core.kernel.interface cimport GRADIENT, RANDOM, SCALE, SKEW, TAIL, VALUE, Order, Problem

cdef double HALF_NORMAL_MEAN = 0.7978845608028654
cdef double FARTHEST = 100  # of an exponent, so that the kernel's squares stay finite


cdef class LogPosterior:
    """An instance serves one thread at a time.

    `held` is a theta that supplies the entries which are not free, and `warps` has a Warp for each column of
    theta. `means` holds the vectors that give log sigma^2, the skew and 1 / df (or its log, if df varies) at
    the covariates' means; the last two are empty where they shear nothing. `shears` holds the directions in
    which skew moves location, skew moves scale, and df moves scale.
    """

    def __init__(self, Objective objective not None, held, warps, double knee, means, shears):
        cdef const Problem* problem = &objective.likelihood.problem
        cdef Py_ssize_t q = problem.parts[SCALE].size
        self.objective, self.size, self.held, self.warps = objective, objective.free, held, warps
        self.knee = knee
        self.scale_means, self.skew_means, self.tail_means = means
        self.shift, self.skew_stretch, self.tail_stretch = shears
        if not (len(held) == objective.likelihood.size and len(warps) == problem.width and len(means[0]) == q
                and len(means[1]) in (0, problem.parts[SKEW].size)
                and len(means[2]) in (0, problem.parts[TAIL].size)
                and [len(shear) for shear in shears] == [problem.parts[SCALE].offset, q, q]):
            raise ValueError("The arrays' shapes disagree.")
        self.entries, self.theta = np.zeros((2, len(held)))

    cdef double evaluate(self, const double* point, double* gradient) except? -1 nogil:
        """The log density, or minus infinity. `gradient` is filled unless it is NULL."""
        cdef Order order = VALUE if gradient == NULL else GRADIENT
        cdef double value
        if not self.place(point):
            return -INFINITY
        self.objective.likelihood.run(&self.theta[0], order)
        value = self.objective.likelihood.sums.value[0] - self.objective.subtract_terms(&self.theta[0], order)
        if gradient != NULL:
            self.pull_back(self.objective.likelihood.sums.gradient, gradient)
        return value if isfinite(value) else -INFINITY

    cdef bint place(self, const double* point) noexcept nogil:
        """Fills `theta`, and `entries` with the point in theta's layout. False if it is out of range."""
        cdef const Problem* problem = &self.objective.likelihood.problem
        cdef const Py_ssize_t* slots = &self.objective.slots[0]
        cdef Py_ssize_t a, j, at, scale = problem.parts[SCALE].offset
        cdef double* row
        cdef double mean, by_skew, by_tail
        cdef bint inside = True
        for j in range(problem.k):
            row = &self.theta[j * problem.width]
            for a in range(problem.width):
                at = j * problem.width + a
                self.entries[at] = row[a] = point[slots[at]] if slots[at] >= 0 else self.held[at]
                if self.warps[a] == SOFTPLUS:
                    inside = inside and row[a] > -FARTHEST
                    row[a] = self.knee * (fmax(row[a], 0) + log1p(exp(-fabs(row[a]))))
                elif self.warps[a] != PLAIN:
                    inside = inside and fabs(row[a]) < FARTHEST
                    row[a] = sinh(row[a]) if self.warps[a] == SINH else exp(row[a])
            place_factor(row + problem.parts[<int>RANDOM].offset, problem.effects)
            mean = skew_mean(self.skew(row))
            by_skew = log(1 - mean * mean)
            by_tail = 2 * log1p(self.tail(row))  # this makes the t's scale orthogonal to its df
            for a in range(problem.parts[SCALE].size):
                row[scale + a] -= by_skew * self.skew_stretch[a] + by_tail * self.tail_stretch[a]
            if mean != 0:
                mean *= self.sigma(row)
                for a in range(scale):
                    row[a] -= mean * self.shift[a]
        return inside

    cdef double sigma(self, const double* row) noexcept nogil:
        """A component's, at the covariates' means and in the whitened response's units."""
        cdef const Problem* problem = &self.objective.likelihood.problem
        return exp(0.5 * (problem.scale_offset + dot(row + problem.parts[SCALE].offset, self.scale_means)))

    cdef double skew(self, const double* row) noexcept nogil:
        return dot(row + self.objective.likelihood.problem.parts[SKEW].offset, self.skew_means)

    cdef double tail(self, const double* row) noexcept nogil:
        """1 / df."""
        cdef const Problem* problem = &self.objective.likelihood.problem
        cdef double level = dot(row + problem.parts[TAIL].offset, self.tail_means)
        return exp(level) if self.tail_means.shape[0] and not problem.parts[TAIL].bounded else level

    cdef void pull_back(self, double* slopes, double* gradient) noexcept nogil:
        """Turns `slopes`, which are in theta, into the gradient in the point: place(), in reverse."""
        cdef const Problem* problem = &self.objective.likelihood.problem
        cdef Py_ssize_t a, j, slot, scale = problem.parts[SCALE].offset
        cdef const double* row
        cdef double* own
        cdef double skew, tail, mean, in_mean, in_tail, entry
        memset(gradient, 0, self.size * sizeof(double))
        for j in range(problem.k):
            row, own = &self.theta[j * problem.width], slopes + j * problem.width
            if self.skew_means.shape[0]:
                skew = self.skew(row)
                mean, in_mean = skew_mean(skew), -self.sigma(row) * dot(own, self.shift)
                add(own + scale, 0.5 * in_mean * mean, self.scale_means)
                in_mean += 2 * mean / (1 - mean * mean) * dot(own + scale, self.skew_stretch)
                in_mean *= HALF_NORMAL_MEAN / ((1 + skew * skew) * sqrt(1 + skew * skew))
                add(own + problem.parts[SKEW].offset, in_mean, self.skew_means)
            a = problem.parts[<int>RANDOM].offset
            pull_back_factor(row + a, problem.effects, own + a)
            tail = self.tail(row)
            in_tail = -2 / (1 + tail) * dot(own + scale, self.tail_stretch)
            add(own + problem.parts[TAIL].offset, in_tail * (1 if problem.parts[TAIL].bounded else tail),
                self.tail_means)
            for a in range(problem.width):
                entry = self.entries[j * problem.width + a]
                if self.warps[a] == SOFTPLUS:
                    own[a] *= self.knee / (1 + exp(-entry))
                elif self.warps[a] != PLAIN:
                    own[a] *= cosh(entry) if self.warps[a] == SINH else row[a]
                slot = self.objective.slots[j * problem.width + a]
                if slot >= 0:
                    gradient[slot] += own[a]

    def value(self, const double[::1] point):
        """The log density, up to a constant."""
        cdef double value
        check_length("A point", point.shape[0], self.size)
        with nogil:
            value = self.evaluate(&point[0], NULL)
        return value

    def gradient(self, const double[::1] point):
        """That of the log density. NaN where the point is out of range."""
        check_length("A point", point.shape[0], self.size)
        out = np.full(self.size, np.nan)
        cdef double[::1] slopes = out
        with nogil:
            self.evaluate(&point[0], &slopes[0])
        return out

    def log_prior(self, const double[::1] theta):
        """The part of the log density that needs no data, at a flattened theta."""
        check_length("theta", theta.shape[0], self.theta.shape[0])
        return -self.objective.subtract_terms(&theta[0], VALUE)

    def thetas(self, const double[:, ::1] points):
        """The flattened theta of each point."""
        check_length("A point", points.shape[1], self.size)
        out = np.empty((points.shape[0], self.theta.shape[0]))
        cdef double[:, ::1] rows = out
        cdef Py_ssize_t i
        with nogil:
            for i in range(points.shape[0]):
                self.place(&points[i, 0])
                memcpy(&rows[i, 0], &self.theta[0], self.theta.shape[0] * sizeof(double))
        return out


cdef void place_factor(double* entries, Py_ssize_t effects) noexcept nogil:
    cdef Py_ssize_t a, b
    cdef double square
    for a in range(effects):
        square = 1
        for b in range(a):
            square += entries[b] * entries[b]
        entries[a] /= sqrt(square)
        for b in range(a):
            entries[b] *= entries[a]
        entries += a + 1


cdef void pull_back_factor(const double* entries, Py_ssize_t effects, double* slopes) noexcept nogil:
    """A length's slope is left in its log over the diagonal entry, by which its warp then multiplies it."""
    cdef Py_ssize_t a, b
    cdef double square, radial
    for a in range(effects):
        square = radial = 0
        for b in range(a + 1):
            square += entries[b] * entries[b]
            radial += entries[b] * slopes[b]
        for b in range(a):
            slopes[b] = entries[a] * (slopes[b] - radial * entries[b] / square)
        slopes[a] = radial / entries[a]
        entries += a + 1
        slopes += a + 1


cdef void check_length(str what, Py_ssize_t length, Py_ssize_t wanted) except *:
    if length != wanted:
        raise ValueError(f"{what} must have {wanted} entries, not {length}.")


cdef inline double skew_mean(double skew) noexcept nogil:
    """The mean of the standard skew-normal."""
    return HALF_NORMAL_MEAN * skew / sqrt(1 + skew * skew)


cdef inline double dot(const double* values, const double[::1] direction) noexcept nogil:
    cdef double total = 0
    cdef Py_ssize_t i
    for i in range(direction.shape[0]):
        total += values[i] * direction[i]
    return total


cdef inline void add(double* values, double amount, const double[::1] direction) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(direction.shape[0]):
        values[i] += amount * direction[i]
