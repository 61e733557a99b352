"""The moves of smoothing sds, which end each sweep. docs/mathematics.md gives the method.

Each curve's sds move twice. Given its coefficients, they mix well where the data fix those. Then they move
with the coefficients integrated out of a normal approximation, and carry them along: that crosses the funnel.
"""

import numpy as np

from libc.math cimport INFINITY, exp, fmin, log, sqrt
from libc.string cimport memcpy
from numpy.random cimport bitgen_t
from numpy.random.c_distributions cimport (
    random_standard_exponential, random_standard_normal, random_standard_uniform,
)

from estimix._core.mcmc.hmc_moves cimport Mover
from estimix._core.mcmc.smooth_chart cimport SmoothChart, factorise, solve, times_transpose
from estimix._core.mcmc.smooth_prior cimport MOST_SDS, CurvePrior, SmoothPosterior

cdef enum:
    MOST_WIDTHS = 16  # of a slice
    FORWARD = 0
    BACKWARD = 1


cdef class CurveMoves:
    """Given the other curves, the approximation in this one's coefficients b is exp(pull b - b A b / 2).

    A is `information`, or for levels has that one row as its diagonal. The pull is `linear` less `coupling`
    times the point's entries at `sources`. The first of those, which are unpenalised, are integrated out, and
    move by `response` times a change in b. The entries at `absorbers` can take up a constant that b loses, in
    these `amounts`.
    """

    cdef void* neighbours[2]  # which the mover keeps alive
    cdef CurvePrior prior
    cdef const Py_ssize_t[::1] sources, absorbers
    cdef const double[:, ::1] information, coupling, response
    cdef const double[::1] linear, amounts
    cdef bint is_diagonal, is_integrated
    cdef double logs[MOST_SDS]
    cdef double former[MOST_SDS]
    cdef double squares[MOST_SDS]
    cdef double fit  # the log marginal density, plus the log determinant of `factor`
    cdef double[:, ::1] factor
    cdef double[::1] precisions, pull, solved, whitened, gathered

    def __init__(self, CurvePrior prior not None, sources, information, linear, coupling, response,
                 absorbers, amounts):
        self.absorbers, self.amounts = absorbers, amounts
        self.prior, self.sources, self.information, self.linear = prior, sources, information, linear
        self.coupling, self.response, self.is_diagonal = coupling, response, len(information) < prior.size
        if not (coupling.shape == (prior.size, len(sources)) and len(response) <= len(sources)
                and len(absorbers) == len(amounts)
                and information.shape[1] == response.shape[1] == len(linear) == prior.size):
            raise ValueError("The arrays' shapes disagree.")
        self.factor, self.gathered = np.empty_like(information), np.empty(len(sources))
        self.precisions, self.pull, self.solved, self.whitened = np.empty((4, prior.size))

    cdef double redraw(self, const double* point, bitgen_t* rng) noexcept nogil:
        """Moves the sds, given the coefficients. Returns the change in the log density."""
        cdef Py_ssize_t a, j
        for j in range(self.prior.count):
            self.logs[j], self.squares[j] = self.prior.logs[j], 0
            for a in range(self.prior.size):
                self.squares[j] += (
                    self.prior.roughness[j, a] * self.prior.gap(point, a) * point[self.prior.at[a]])
        self.is_integrated = False
        cdef double before = self.height(), after = self.slide(before, 4 / sqrt(self.prior.size), rng)
        self.prior.set_logs(self.logs)
        return after - before

    cdef double propose(self, double* point, bitgen_t* rng) noexcept nogil:
        """Moves the sds and the point, under the approximation. Returns its own gain."""
        cdef Py_ssize_t a, b, size = self.prior.size
        cdef double total
        for b in range(self.sources.shape[0]):
            self.gathered[b] = point[self.sources[b]]
        for a in range(size):
            total = self.linear[a]
            for b in range(self.sources.shape[0]):
                total -= self.coupling[a, b] * self.gathered[b]
            self.pull[a], self.whitened[a] = total, point[self.prior.at[a]]
        memcpy(self.former, self.logs, sizeof(self.logs))
        self.is_integrated = True
        cdef double height = self.height(), before = self.fit
        if not height > -INFINITY:
            return INFINITY
        self.whiten()
        self.slide(height, fmin(3, 30 / sqrt(size)), rng)
        self.prior.set_logs(self.logs)
        self.restore()
        for a in range(size):
            total, point[self.prior.at[a]] = point[self.prior.at[a]], self.whitened[a]
            self.whitened[a] -= total
        for b in range(self.response.shape[0]):
            for a in range(size):
                point[self.sources[b]] += self.response[b, a] * self.whitened[a]
        return self.fit - before

    cdef double shift(self, double* point, bitgen_t* rng) noexcept nogil:
        """Redraws the levels' mean from their prior, against the intercept. Returns the prior's gain."""
        cdef Py_ssize_t a
        cdef double precision = 0, mean = 0
        for a in range(self.prior.size):
            precision += self.prior.precisions[a]
            mean += self.prior.precisions[a] * point[self.prior.at[a]]
        mean /= precision
        cdef double score = random_standard_normal(rng), change = score / sqrt(precision) - mean
        for a in range(self.prior.size):
            point[self.prior.at[a]] += change
        for a in range(self.absorbers.shape[0]):
            point[self.absorbers[a]] -= change * self.amounts[a]
        return 0.5 * (precision * mean * mean - score * score)

    cdef void whiten(self) noexcept nogil:
        cdef Py_ssize_t a
        if not self.is_diagonal:
            times_transpose(&self.factor[0, 0], self.prior.size, &self.whitened[0])
        for a in range(self.prior.size):
            self.whitened[a] *= self.factor[0, a] if self.is_diagonal else 1
            self.whitened[a] -= self.solved[a]

    cdef void restore(self) noexcept nogil:
        cdef Py_ssize_t a
        for a in range(self.prior.size):
            self.whitened[a] += self.solved[a]
            self.whitened[a] /= self.factor[0, a] if self.is_diagonal else 1
        if not self.is_diagonal:
            solve(&self.factor[0, 0], self.prior.size, True, &self.whitened[0])

    cdef double height(self) noexcept nogil:
        """The log density of `logs`: given the coefficients, or with them integrated out."""
        cdef Py_ssize_t a, size = self.prior.size
        cdef double value = self.prior.weigh(self.logs, &self.precisions[0]), product = 1
        if not value > -INFINITY:
            return -INFINITY
        if not self.is_integrated:
            for a in range(self.prior.count):
                value -= 0.5 * self.squares[a] * exp(-2 * self.logs[a])
            return value
        if self.is_diagonal:
            for a in range(size):
                self.factor[0, a] = sqrt(self.information[0, a] + self.precisions[a])
                self.solved[a] = self.pull[a] / self.factor[0, a]
        else:
            memcpy(&self.factor[0, 0], &self.information[0, 0], size * size * sizeof(double))
            memcpy(&self.solved[0], &self.pull[0], size * sizeof(double))
            self.prior.add_precision(&self.precisions[0], &self.factor[0, 0], size)
            if not factorise(&self.factor[0, 0], size):
                return -INFINITY
            solve(&self.factor[0, 0], size, False, &self.solved[0])
        for a in range(size):
            value += 0.5 * self.solved[a] * self.solved[a]
        self.fit = value
        for a in range(size):
            product *= self.factor[0 if self.is_diagonal else a, a]
            if not 1e-100 < product < 1e100:
                value, product = value - log(product), 1
        return value - log(product)

    cdef double slide(self, double height, double width, bitgen_t* rng) noexcept nogil:
        """Slice sampling (Neal 2003) of each of `logs`, in random order so that the whole is reversible.

        The last height that it works out, and returns, is that of the new logs.
        """
        cdef Py_ssize_t turn, first = <Py_ssize_t>(self.prior.count * random_standard_uniform(rng))
        cdef double* moved
        cdef double start, level, low, high
        cdef int below, above
        for turn in range(self.prior.count):
            moved = &self.logs[(first + turn) % self.prior.count]
            start, level = moved[0], height - random_standard_exponential(rng)
            low = start - width * random_standard_uniform(rng)
            high, below = low + width, <int>(MOST_WIDTHS * random_standard_uniform(rng))
            above, moved[0] = MOST_WIDTHS - 1 - below, low
            while below and self.height() > level:
                below, low = below - 1, low - width
                moved[0] = low
            moved[0] = high
            while above and self.height() > level:
                above, high = above - 1, high + width
                moved[0] = high
            while True:
                moved[0] = low + (high - low) * random_standard_uniform(rng)
                height = self.height()
                if height >= level or moved[0] == start:
                    break
                low, high = (moved[0], high) if moved[0] < start else (low, moved[0])
        return height


cdef class SmoothMover(Mover):
    """The `others` that follow each sweep's point are the logs of the sds. Call follow() before run().

    A carry costs a likelihood value. It is of one curve, or of all of them `together`.
    """

    cdef CurveMoves first, last
    cdef tuple curves
    cdef bint together
    cdef readonly long long carries, carries_taken

    def __init__(self, SmoothPosterior density not None, bit_generator, start):
        Mover.__init__(self, density, bit_generator, start)
        self.others = sum([(<CurvePrior>curve).count for curve in density.curves])

    def follow(self, SmoothChart chart not None, curves, steps, bint together):
        """`curves` has the CurveMoves of each of the density's curves."""
        cdef CurveMoves before, after
        self.use(chart, steps)
        self.curves, self.first, self.last = tuple(curves), curves[0], curves[len(curves) - 1]
        self.together, self.carries, self.carries_taken = together, 0, 0
        for before, after in zip(curves, curves[1:]):
            before.neighbours[FORWARD], after.neighbours[BACKWARD] = <void*>after, <void*>before

    cdef int move_others(self, double* out) except -1 nogil:
        cdef void* curve = <void*>self.first
        while curve != NULL:
            if (<CurveMoves>curve).absorbers.shape[0]:
                self.shift(<CurveMoves>curve)
            self.here.value += (<CurveMoves>curve).redraw(self.here.point, self.rng)
            if not self.together:
                self.carry(curve, (<CurveMoves>curve).neighbours[FORWARD], FORWARD)
            curve = (<CurveMoves>curve).neighbours[FORWARD]
        # Taking either order by chance makes the whole reversible under the approximation.
        if self.together and random_standard_uniform(self.rng) < 0.5:
            self.carry(<void*>self.first, NULL, FORWARD)
        elif self.together:
            self.carry(<void*>self.last, NULL, BACKWARD)
        curve = <void*>self.first
        while curve != NULL:
            memcpy(out, (<CurveMoves>curve).prior.logs, (<CurveMoves>curve).prior.count * sizeof(double))
            out += (<CurveMoves>curve).prior.count
            curve = (<CurveMoves>curve).neighbours[FORWARD]
        (<SmoothChart>self.charts).refresh()
        self.cover(&self.here)
        self.here.has_gradient = False
        return 0

    cdef int shift(self, CurveMoves curve) except -1 nogil:
        memcpy(self.trial.point, self.here.point, self.density.size * sizeof(double))
        cdef double expected = curve.shift(self.trial.point, self.rng)
        self.trial.value = self.density.evaluate(self.trial.point, NULL)
        self.accept(self.trial.value - self.here.value - expected)
        return 0

    cdef int carry(self, void* start, void* stop, int direction) except -1 nogil:
        cdef void* curve = start
        cdef double expected = 0
        memcpy(self.trial.point, self.here.point, self.density.size * sizeof(double))
        while curve != stop:
            expected += (<CurveMoves>curve).propose(self.trial.point, self.rng)
            curve = (<CurveMoves>curve).neighbours[direction]
        self.trial.value = self.density.evaluate(self.trial.point, NULL)
        self.carries += 1
        if self.accept(self.trial.value - self.here.value - expected):
            self.carries_taken += 1
            return 0
        while start != stop:
            (<CurveMoves>start).prior.set_logs((<CurveMoves>start).former)
            start = (<CurveMoves>start).neighbours[direction]
        return 0
