"""The climb from one start to a maximum: EM with Newton M-steps, then Newton on the objective itself.

A step is kept only if the objective rises. Near the top, where a gain is smaller than the objective's own
rounding, the gradient decides, and the history does not record those steps.
"""

import numpy as np

from libc.math cimport fabs, isfinite, sqrt

from estimix._core.kernel cimport EM_CURVATURE, HESSIAN, SKEW, TAIL, Order, Problem
from estimix._core.objective cimport Objective, Point
from estimix._core.step cimport Stepper

cpdef enum Outcome:
    CONVERGED  # the Hessian is negative definite, and a full Newton step gains and moves next to nothing
    COLLAPSED  # a component lost its rows or its scale
    RUNAWAY  # a parameter is heading for infinity
    FLAT  # no step gains, but the point is no strict maximum
    UNFINISHED
    NOT_FINITE

cdef double SMALLEST_DF = 0.02
cdef double EM_GAIN = 2e-3  # for each row: an M-step that promises less hands over to Newton
cdef double SETTLED = 2e-3  # of a parameter's reach


cdef class Ascent:
    """Where a climb ended. `culprit` is the entry of theta behind a collapse, a runaway or a flat end."""

    cdef public object theta, counts, precisions, information, history
    cdef public double value, loglik
    cdef public int outcome, em_steps, passes
    cdef public Py_ssize_t culprit
    cdef public bint exact  # whether the caller asked for full precision


cdef class Climber:
    """Climbs one objective, from one start at a time.

    A component has collapsed if it holds under `fewest_rows`, or its scale is under `smallest_scale`.
    """

    cdef Objective objective
    cdef Stepper stepper
    cdef double fewest_rows, smallest_scale, largest_skew, tolerance
    cdef double[::1] buffer, history
    cdef Point here, trial
    cdef Py_ssize_t culprit, recorded
    cdef int em_steps, passes

    def __init__(self, Objective objective not None, double fewest_rows, double smallest_scale,
                 double largest_skew, normal=None):
        self.objective, self.stepper = objective, Stepper(objective, normal)
        self.fewest_rows, self.smallest_scale, self.largest_skew = fewest_rows, smallest_scale, largest_skew
        self.buffer = np.zeros(2 * objective.point_size())
        self.here = objective.point_in(&self.buffer[0])
        self.trial = objective.point_in(&self.buffer[objective.point_size()])

    def climb(self, const double[::1] theta, int em_steps, int most_steps, double tolerance):
        """At most `em_steps` of the `most_steps` are EM. The climb ends when Newton would gain under `tolerance`."""
        cdef Py_ssize_t size = self.objective.likelihood.size, k = self.objective.likelihood.problem.k
        cdef Py_ssize_t free = self.objective.free, a
        cdef Ascent ascent = Ascent()
        if theta.shape[0] != size:
            raise ValueError(f"theta must have {size} entries, not {theta.shape[0]}.")
        history = np.empty(most_steps + 2)
        self.history, self.tolerance = history, tolerance
        with nogil:
            for a in range(size):
                self.here.theta[a] = theta[a]
            ascent.outcome = self.run(em_steps, most_steps)
        a = self.here.theta - &self.buffer[0]
        point = np.array(self.buffer[a:a + self.objective.point_size()])
        ascent.theta = point[:size]
        ascent.counts, ascent.precisions = point[size:size + k], point[size + k:size + 2 * k]
        ascent.information = point[size + 2 * k + free:].reshape(free, free)
        ascent.history = history[:self.recorded]
        ascent.value, ascent.loglik, ascent.culprit = self.here.value, self.here.loglik, self.culprit
        ascent.em_steps, ascent.passes = self.em_steps, self.passes
        return ascent

    cdef int evaluate(self, Point* point, Order order) except -1 nogil:
        self.passes += 1
        self.objective.evaluate(point, order)
        self.stepper.constrain(point)
        return 0

    cdef int run(self, int em_steps, int most_steps) except -1 nogil:
        cdef int steps, trouble
        cdef double rows = 0, gain, noise, negligible
        cdef Py_ssize_t j
        self.passes = self.em_steps = self.recorded = 0
        self.culprit = 0
        self.stepper.reset()
        self.evaluate(&self.here, EM_CURVATURE if em_steps > 0 else HESSIAN)
        if not isfinite(self.here.value):
            return NOT_FINITE
        self.record()
        for j in range(self.objective.likelihood.problem.k):
            rows += self.here.counts[j]
        for steps in range(most_steps):
            trouble = self.trouble()
            if trouble:
                return trouble
            if not self.stepper.propose(&self.here):
                return NOT_FINITE
            gain, noise = self.stepper.gain, self.residual_noise()
            negligible = self.tolerance + noise * noise
            if self.here.order == HESSIAN and gain < negligible:
                if not self.stepper.is_newton and self.stepper.solve(&self.here, 0):
                    self.stepper.is_newton = self.stepper.stretch <= 1
                    gain = self.stepper.gain
                if self.stepper.is_newton and gain < negligible and self.stepper.stretch < SETTLED + sqrt(self.tolerance):
                    self.stepper.take(self.here.theta, self.here.theta)
                    self.here.value += gain
                    return CONVERGED
                if gain < 1e-14 * rows + noise * noise or steps + 1 == most_steps:
                    self.blame(self.stepper.longest)
                    return FLAT
                if not self.stepper.is_newton:
                    self.stepper.propose(&self.here)
                    gain = self.stepper.gain
            self.attempt(self.next_order(steps, em_steps, gain < EM_GAIN * rows),
                         4 * noise + 1e-14 * (fabs(self.here.value) + rows))
            if self.here.order == EM_CURVATURE and (steps + 1 >= em_steps or gain < EM_GAIN * rows):
                self.evaluate(&self.here, HESSIAN)  # the last M-step was refused
        return UNFINISHED

    cdef Order next_order(self, int steps, int em_steps, bint slow) noexcept nogil:
        return EM_CURVATURE if self.here.order == EM_CURVATURE and steps + 1 < em_steps and not slow else HESSIAN

    cdef int attempt(self, Order order, double rounding) except -1 nogil:
        """Moves by the proposed step unless the objective falls."""
        cdef bint was_em = self.here.order == EM_CURVATURE
        self.stepper.take(self.here.theta, self.trial.theta)
        self.evaluate(&self.trial, order)
        cdef double rise = self.trial.value - self.here.value
        cdef double achieved = rise / self.stepper.gain if isfinite(rise) and self.stepper.gain > 0 else 0
        if self.stepper.gain < rounding and fabs(rise) < 2 * rounding:
            achieved = 1
        self.stepper.learn(achieved)
        if achieved > 0:
            self.here, self.trial = self.trial, self.here
            self.em_steps += was_em
            self.record()
            if was_em and order == HESSIAN:
                self.stepper.reset()
        return 0

    cdef void record(self) noexcept nogil:
        if self.recorded == 0 or self.here.value >= self.history[self.recorded - 1]:
            self.history[self.recorded] = self.here.value
            self.recorded += 1

    cdef double residual_noise(self) noexcept nogil:
        """The length of the rounding errors in z. Whitened residuals are of order 1 before sigma divides them."""
        cdef double precision = 0
        cdef Py_ssize_t j
        for j in range(self.objective.likelihood.problem.k):
            precision += self.here.precisions[j]
        return 1e-15 * sqrt(precision)

    cdef int trouble(self) noexcept nogil:
        """COLLAPSED, RUNAWAY or 0."""
        cdef const Problem* problem = &self.objective.likelihood.problem
        cdef Py_ssize_t j
        for j in range(problem.k):
            self.culprit = j * problem.width
            if (self.here.counts[j] < self.fewest_rows
                    or self.here.precisions[j] * self.smallest_scale ** 2 > self.here.counts[j]):
                return COLLAPSED
            self.culprit = j * problem.width + problem.parts[SKEW].offset
            if self.objective.slots[self.culprit] >= 0 and fabs(self.here.theta[self.culprit]) > self.largest_skew:
                return RUNAWAY
            self.culprit = j * problem.width + problem.parts[TAIL].offset
            if self.objective.slots[self.culprit] >= 0 and self.here.theta[self.culprit] * SMALLEST_DF > 1:
                return RUNAWAY
        return 0

    cdef void blame(self, Py_ssize_t slot) noexcept nogil:
        self.culprit = 0
        while self.objective.slots[self.culprit] != slot:
            self.culprit += 1
