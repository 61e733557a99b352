"""A mixture's log posterior, in the coordinates that the sampler moves in.

A point holds the free parameters, with asinh(skew) for skew and log(df) for df. Its location and scale are
sheared, so that they stand for about the errors' mean and log variance. The data fix those whatever the skew
and df, which straightens the posterior's curved ridges. A shear keeps volumes, so it adds no Jacobian.
"""

import numpy as np

from libc.math cimport INFINITY, exp, fabs, isfinite, log, log1p, sinh, sqrt
from libc.string cimport memcpy, memset

from estimix._core.kernel.interface cimport GATE, GRADIENT, SCALE, SKEW, TAIL, VALUE, Problem
from estimix._core.fit.likelihood cimport Likelihood

cdef double HALF_NORMAL_MEAN = 0.7978845608028654
cdef double FARTHEST = 40  # asinh(skew) or log(df)


cdef class Target:
    """An instance serves one thread at a time.

    `slots` is as for Objective, and `held` is a theta that supplies the entries which are not free. `shears`
    holds the directions in which skew moves location, skew moves scale, and df moves scale. `prior` is a
    bayes.mixture.prior.CorePrior.
    """

    def __init__(self, Likelihood likelihood not None, slots, held, scale_means, shears, prior):
        cdef Py_ssize_t width = likelihood.problem.width, q = likelihood.problem.parts[SCALE].size
        self.likelihood, self.slots, self.held, self.scale_means = likelihood, slots, held, scale_means
        self.shift, self.skew_stretch, self.tail_stretch = shears
        self.prior_mean, self.prior_root = prior.mean, prior.root
        self.level_shape, self.level_scale = prior.level_shape, prior.level_scale
        self.df_shape, self.df_rate = prior.df_shape, prior.df_rate
        self.concentration, self.skew_share = prior.concentration, prior.skew_share
        if not (len(slots) == len(held) == likelihood.size and prior.root.shape == (width, width)
                and len(prior.mean) == width and len(scale_means) == q
                and [len(shear) for shear in shears] == [likelihood.problem.parts[SCALE].offset, q, q]):
            raise ValueError("The arrays' shapes disagree.")
        self.size = max(slots) + 1
        self.entries, self.theta, self.slopes = np.zeros((3, likelihood.size))
        self.gaps = np.zeros(width)

    cdef double evaluate(self, const double* point, double* gradient) except? -1 nogil:
        """The log density, or minus infinity. `gradient` is filled unless it is NULL."""
        cdef bint sloped = gradient != NULL
        cdef double value
        if not self.place(point):
            return -INFINITY
        self.likelihood.run(&self.theta[0], GRADIENT if sloped else VALUE)
        if sloped:
            memcpy(&self.slopes[0], self.likelihood.sums.gradient, self.likelihood.size * sizeof(double))
        value = self.likelihood.sums.value[0] + self.log_prior(sloped)
        if sloped:
            self.pull_back(gradient)
        return value if isfinite(value) else -INFINITY

    cdef bint place(self, const double* point) noexcept nogil:
        """Fills `theta`, and `entries` with the point in theta's layout. False if it is out of range."""
        cdef const Problem* problem = &self.likelihood.problem
        cdef Py_ssize_t a, j, scale = problem.parts[SCALE].offset
        cdef Py_ssize_t skew = problem.parts[SKEW].offset, tail = problem.parts[TAIL].offset
        cdef double* row
        cdef double mean, by_skew, by_tail
        cdef bint inside = True
        for a in range(self.likelihood.size):
            self.entries[a] = self.theta[a] = point[self.slots[a]] if self.slots[a] >= 0 else self.held[a]
        for j in range(problem.k):
            row = &self.theta[j * problem.width]
            mean = by_skew = by_tail = 0
            if problem.parts[SKEW].free:
                inside = inside and fabs(row[skew]) < FARTHEST
                row[skew] = sinh(row[skew])
                mean = skew_mean(row[skew])
                by_skew = log(1 - mean * mean)
            if problem.parts[TAIL].free:
                inside = inside and fabs(row[tail]) < FARTHEST
                row[tail] = exp(-row[tail])
                by_tail = 2 * log1p(row[tail])  # this makes the t's scale orthogonal to its df
            for a in range(problem.parts[SCALE].size):
                row[scale + a] -= by_skew * self.skew_stretch[a] + by_tail * self.tail_stretch[a]
            if mean != 0:
                mean *= exp(0.5 * self.level(row))
                for a in range(scale):
                    row[a] -= mean * self.shift[a]
        return inside

    cdef double level(self, const double* row) noexcept nogil:
        """A component's log sigma^2 at the covariates' means, in the whitened response's units."""
        cdef const Problem* problem = &self.likelihood.problem
        cdef double total = problem.scale_offset
        cdef Py_ssize_t a
        for a in range(problem.parts[SCALE].size):
            total += self.scale_means[a] * row[problem.parts[SCALE].offset + a]
        return total

    cdef double log_prior(self, bint sloped) noexcept nogil:
        """With the Jacobians of skew and df. Adds its derivatives in theta to `slopes`."""
        cdef const Problem* problem = &self.likelihood.problem
        cdef Py_ssize_t a, j, at
        cdef double value = 0, level, pull, skew, df
        for j in range(problem.k):
            at = j * problem.width
            value += self.normal_prior(j, sloped)
            if self.level_shape > 0:
                level = self.level(&self.theta[at])
                pull = self.level_scale * exp(-level)
                value -= self.level_shape * level + pull
                for a in range(problem.parts[SCALE].size):
                    self.slopes[at + problem.parts[SCALE].offset + a] += (
                        (pull - self.level_shape) * self.scale_means[a])
            if problem.parts[SKEW].free:
                skew = self.theta[at + problem.parts[SKEW].offset]
                value += 0.5 * self.skew_share * log(1 + skew * skew)
                self.slopes[at + problem.parts[SKEW].offset] += self.skew_share * skew / (1 + skew * skew)
            if problem.parts[TAIL].free:
                at += problem.parts[TAIL].offset
                df = 1 / self.theta[at]
                value += self.df_shape * self.entries[at] - self.df_rate * df
                self.slopes[at] -= df * (self.df_shape - self.df_rate * df)
        return value + self.dirichlet_prior() if self.concentration > 0 else value

    cdef double normal_prior(self, Py_ssize_t j, bint sloped) noexcept nogil:
        """Gate coefficients are measured from their mean over components, so that labels do not matter."""
        cdef const Problem* problem = &self.likelihood.problem
        cdef Py_ssize_t a, b, other, width = problem.width, gate = problem.parts[GATE].offset
        cdef double squares = 0, whitened
        for a in range(width):
            self.gaps[a] = self.theta[j * width + a] - self.prior_mean[a]
        for a in range(gate, gate + problem.parts[GATE].size):
            for other in range(problem.k):
                self.gaps[a] -= self.theta[other * width + a] / problem.k
        for a in range(width):
            whitened = 0
            for b in range(a, width):
                whitened += self.prior_root[a, b] * self.gaps[b]
            squares += whitened * whitened
            if sloped:  # the gate's gaps sum to zero, so its mean adds no term
                for b in range(a, width):
                    self.slopes[j * width + b] -= whitened * self.prior_root[a, b]
        return -0.5 * squares

    cdef double dirichlet_prior(self) noexcept nogil:
        cdef const Problem* problem = &self.likelihood.problem
        cdef Py_ssize_t j, k = problem.k, width = problem.width, gate = problem.parts[GATE].offset
        cdef double odds = 0, logits = 0
        for j in range(k):
            logits += self.theta[j * width + gate]
            odds += exp(self.theta[j * width + gate])
        for j in range(k):
            self.slopes[j * width + gate] += (
                self.concentration * (1 - k * exp(self.theta[j * width + gate]) / odds))
        return self.concentration * (logits - k * log(odds))

    cdef void pull_back(self, double* gradient) noexcept nogil:
        """Turns `slopes`, which are in theta, into the gradient in the point: place(), in reverse."""
        cdef const Problem* problem = &self.likelihood.problem
        cdef Py_ssize_t a, j, scale = problem.parts[SCALE].offset, q = problem.parts[SCALE].size
        cdef Py_ssize_t skew = problem.parts[SKEW].offset, tail = problem.parts[TAIL].offset
        cdef const double* row
        cdef double* slopes
        cdef double mean, in_mean, square
        for j in range(problem.k):
            row, slopes = &self.theta[j * problem.width], &self.slopes[j * problem.width]
            if problem.parts[SKEW].free:
                mean, square = skew_mean(row[skew]), 1 + row[skew] * row[skew]
                in_mean = -exp(0.5 * self.level(row)) * dot(slopes, &self.shift[0], scale)
                for a in range(q):
                    slopes[scale + a] += 0.5 * in_mean * mean * self.scale_means[a]
                in_mean += 2 * mean / (1 - mean * mean) * dot(slopes + scale, &self.skew_stretch[0], q)
                slopes[skew] = slopes[skew] * sqrt(square) + in_mean * HALF_NORMAL_MEAN / square
            if problem.parts[TAIL].free:
                slopes[tail] -= 2 / (1 + row[tail]) * dot(slopes + scale, &self.tail_stretch[0], q)
                slopes[tail] *= -row[tail]
        memset(gradient, 0, self.size * sizeof(double))
        for a in range(self.likelihood.size):
            if self.slots[a] >= 0:
                gradient[self.slots[a]] += self.slopes[a]

    def value(self, const double[::1] point):
        """The log density, up to a constant."""
        cdef double value
        check_width(self, point.shape[0])
        with nogil:
            value = self.evaluate(&point[0], NULL)
        return value

    def thetas(self, const double[:, ::1] points):
        """The flattened theta of each point."""
        check_width(self, points.shape[1])
        out = np.empty((points.shape[0], self.likelihood.size))
        cdef double[:, ::1] rows = out
        cdef Py_ssize_t i
        with nogil:
            for i in range(points.shape[0]):
                self.place(&points[i, 0])
                memcpy(&rows[i, 0], &self.theta[0], self.likelihood.size * sizeof(double))
        return out

    def gradients(self, const double[:, ::1] points, const double[::1] slopes):
        """The gradient at each point, if the log-likelihood were linear in theta with these slopes."""
        check_width(self, points.shape[1])
        out = np.empty((points.shape[0], self.size))
        cdef double[:, ::1] rows = out
        cdef Py_ssize_t i
        for i in range(points.shape[0]):
            self.place(&points[i, 0])
            self.slopes[:] = slopes
            self.log_prior(True)
            self.pull_back(&rows[i, 0])
        return out


cdef void check_width(Target target, Py_ssize_t width) except *:
    if width != target.size:
        raise ValueError(f"A point must have {target.size} entries, not {width}.")


cdef inline double skew_mean(double skew) noexcept nogil:
    """The mean of the standard skew-normal."""
    return HALF_NORMAL_MEAN * skew / sqrt(1 + skew * skew)


cdef inline double dot(const double* a, const double* b, Py_ssize_t size) noexcept nogil:
    cdef double total = 0
    cdef Py_ssize_t i
    for i in range(size):
        total += a[i] * b[i]
    return total
