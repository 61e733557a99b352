"""The climb from one start to a maximum: EM with Newton M-steps, then Newton on the objective itself.

A step is kept only if the objective rises. Near the top, where a gain is smaller than the objective's own
rounding, the gradient decides. Where the Hessian costs many gradients, BFGS steps take the place of EM and of
most Newton steps, but only the Hessian itself can show convergence.
"""

import numpy as np

from cpython.bytearray cimport PyByteArray_FromStringAndSize
from libc.math cimport INFINITY, fabs, isfinite, sqrt

from estimix._core.kernel.interface cimport (
    EM_CURVATURE, GRADIENT, HESSIAN, PARTS, RANDOM, SKEW, Order, Predictor, Problem,
)
from estimix._core.fit.objective cimport Objective, Point
from estimix._core.fit.step cimport Stepper

cpdef enum Outcome:
    CONVERGED  # the Hessian is negative definite, and a full Newton step gains and moves next to nothing
    COLLAPSED  # a component lost its rows or its scale
    RUNAWAY  # a parameter is heading for infinity
    FLAT  # no step gains, but the point is no strict maximum
    UNFINISHED
    NOT_FINITE
    ABANDONED  # it was heading for a known maximum, or could not reach the floor

cdef double EM_GAIN = 2e-3  # for each row: an M-step that promises less hands over to Newton
cdef double ROUNDING = 1e-14  # of the objective, for each row
cdef double MOST_EFFECTS_NOISE = 1e-2  # in the log-likelihood. With more, no maximum can be vouched for
cdef double SETTLED = 2e-3  # of a parameter's reach

# The work of a pass over one row, in multiplications, apart from the Hessian's products.
cdef double COMPONENT_WORK = 150
cdef double PARAMETER_WORK = 4
cdef double PASS_ROWS = 40  # a pass and its step cost this many rows more than the data have
cdef double COSTLY_HESSIAN = 3  # gradients; BFGS takes about this many steps for each of Newton's
cdef int SECANT_RUN = 40  # steps, after which BFGS is crawling and the Hessian is worth its cost

cdef double NEAR_TOP = 0.5  # a gain under which Newton's model foretells the height of the top
cdef double FORECAST_ERROR = 0.1  # of that gain
cdef double SAME_FORECAST = 3e-3  # heights further apart may be different maxima, however rough the forecast
cdef double HOPE = 4  # a climb may yet gain this many times its forecast, or its recent rise
cdef int RECENT = 8  # steps


cdef class Ascent:
    """Where a climb ended. `culprit` is the entry of theta behind a collapse, a runaway or a flat end.

    `step` is the last one proposed, in the free parameters. `work` is about the number of multiplications
    that the climb took.
    """

    cdef public object theta, counts, precisions, information, history, step
    cdef public double value, loglik, work
    cdef public int outcome, em_steps, passes
    cdef public Py_ssize_t culprit
    # For the caller to set: whether it asked for full precision, and the value by which it ranks this end.
    cdef public bint exact
    cdef public double merit


cdef object copied(const double* values, Py_ssize_t count):
    return np.frombuffer(PyByteArray_FromStringAndSize(<const char*>values, count * sizeof(double)))


cdef class Climber:
    """Climbs one objective, from one start at a time.

    A component has collapsed if it holds under `fewest_rows`, or its scale is under `smallest_scale`.
    """

    cdef Objective objective
    cdef Stepper stepper
    cdef double fewest_rows, smallest_scale, largest_skew, tolerance, rows, floor
    cdef double gradient_work, hessian_work, work
    cdef bint secant, newton_failed
    cdef const double[::1] known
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
        cdef const Problem* problem = &objective.likelihood.problem
        cdef double rows = round((problem.rows + PASS_ROWS) * objective.likelihood.effort)
        self.gradient_work = rows * (COMPONENT_WORK * problem.k + PARAMETER_WORK * objective.free)
        self.hessian_work = self.gradient_work + rows * objective.free * (objective.free / 2.0 + 10)
        self.secant = normal is None and self.hessian_work > COSTLY_HESSIAN * self.gradient_work
        if problem.effects:  # they take away most of the information in BFGS's first guess
            self.secant = False
        for part in range(PARTS):  # a smooth's Hessian is cheap, and BFGS's first guess lacks its penalty
            self.secant = self.secant and not problem.parts[part].sparse

    def climb(self, const double[::1] theta, int em_steps, int most_steps, double tolerance,
              const double[::1] known=None, double floor=-INFINITY):
        """At most `em_steps` of the `most_steps` are EM. It ends when Newton would gain under `tolerance`.

        It is abandoned on heading for one of the `known` heights, which is then its value, or for one under
        `floor`.
        """
        cdef Py_ssize_t size = self.objective.likelihood.size, k = self.objective.likelihood.problem.k
        cdef Py_ssize_t free = self.objective.free, a
        cdef Ascent ascent = Ascent()
        if theta.shape[0] != size:
            raise ValueError(f"theta must have {size} entries, not {theta.shape[0]}.")
        history = np.empty(most_steps + 2)
        self.history, self.tolerance, self.known, self.floor = history, tolerance, known, floor
        with nogil:
            for a in range(size):
                self.here.theta[a] = theta[a]
            ascent.outcome = self.run(em_steps, most_steps)
        ascent.theta, ascent.step = copied(self.here.theta, size), copied(self.stepper.step, free)
        ascent.counts, ascent.precisions = copied(self.here.counts, k), copied(self.here.precisions, k)
        ascent.information = copied(self.here.information, free * free).reshape(free, free)
        ascent.history = history[:self.recorded]
        ascent.value, ascent.loglik, ascent.culprit = self.here.value, self.here.loglik, self.culprit
        ascent.em_steps, ascent.passes, ascent.work = self.em_steps, self.passes, self.work
        return ascent

    cdef int evaluate(self, Point* point, Order order) except -1 nogil:
        self.passes += 1
        self.work += self.hessian_work if order == HESSIAN else self.gradient_work
        self.objective.evaluate(point, order)
        self.stepper.constrain(point)
        return 0

    cdef int run(self, int em_steps, int most_steps) except -1 nogil:
        cdef int steps, outcome, guessed = 0
        cdef bint em, more_em
        self.passes = self.em_steps = self.recorded = self.culprit = 0
        self.work, self.newton_failed = 0, False
        self.stepper.reset()
        if self.secant:
            self.evaluate(&self.here, GRADIENT)
            self.stepper.guess_information(&self.here)
        else:
            self.evaluate(&self.here, EM_CURVATURE if em_steps > 0 else HESSIAN)
        if not isfinite(self.here.value):
            return NOT_FINITE
        self.record()
        self.rows = self.summed(self.here.counts)
        for steps in range(most_steps):
            outcome = self.trouble()
            if outcome != UNFINISHED:
                return outcome
            if not self.stepper.propose(&self.here):
                return NOT_FINITE
            em = self.here.order == EM_CURVATURE
            if not em and self.is_pointless():
                return ABANDONED
            outcome = self.judge() if self.here.order == HESSIAN else UNFINISHED
            if outcome != UNFINISHED:
                return outcome
            if self.secant:
                guessed = guessed + 1 if self.here.order == GRADIENT else 0
                self.secant_step(guessed >= SECANT_RUN or steps + 1 == most_steps)
                continue
            more_em = em and steps + 1 < em_steps and self.stepper.gain > EM_GAIN * self.rows
            if self.attempt(EM_CURVATURE if more_em else HESSIAN):
                self.em_steps += em
            elif em and not more_em:
                self.evaluate(&self.here, HESSIAN)
            if em and not more_em:
                self.stepper.reset()
        return UNFINISHED

    cdef int secant_step(self, bint refresh) except -1 nogil:
        """A step that needs only a gradient, or the Hessian once such steps have little left to gain."""
        refresh = refresh or self.stepper.gain < max(0.1 * self.tolerance, ROUNDING * self.rows)
        if not self.attempt(HESSIAN if refresh else GRADIENT) and refresh and self.here.order != HESSIAN:
            self.evaluate(&self.here, HESSIAN)
        return 0

    cdef bint is_pointless(self) noexcept nogil:
        """Whether the climb heads for a known height, which it then takes, or for one under the floor."""
        cdef double gain = self.stepper.gain, value = self.here.value
        cdef bint foreseen = self.stepper.is_newton and self.here.order == HESSIAN
        cdef Py_ssize_t a
        cdef double error = min(SAME_FORECAST, FORECAST_ERROR * gain if foreseen else gain)
        if self.known is not None and self.stepper.is_newton and gain < NEAR_TOP * (1 if foreseen else 0.02):
            for a in range(self.known.shape[0]):
                if fabs(value + gain - self.known[a]) < error:
                    self.here.value = self.known[a]
                    return True
        if not (foreseen and gain < NEAR_TOP):
            if self.recorded <= RECENT:
                return False
            gain = max(gain, value - self.history[self.recorded - 1 - RECENT])
        return value + HOPE * gain < self.floor

    cdef int judge(self) except -1 nogil:
        """CONVERGED or FLAT if the proposed step gains next to nothing, and otherwise UNFINISHED."""
        cdef double noise = self.residual_noise() ** 2, negligible = self.tolerance + noise
        if self.stepper.gain >= negligible:
            return UNFINISHED
        if not self.stepper.is_newton and self.stepper.solve(&self.here, 0):
            self.stepper.is_newton = self.stepper.stretch <= 1
        if (self.stepper.is_newton and self.stepper.gain < negligible
                and self.stepper.stretch < SETTLED + sqrt(self.tolerance)):
            self.stepper.take(self.here.theta, self.here.theta)
            self.here.value += self.stepper.gain
            return CONVERGED
        if self.newton_failed and self.stepper.is_newton or (
                self.stepper.gain < ROUNDING * self.rows + noise
                and not (self.stepper.is_newton and self.stepper.stretch < SETTLED)):
            self.blame(self.stepper.longest)
            return FLAT
        if not self.stepper.is_newton:
            self.stepper.propose(&self.here)
        return UNFINISHED

    cdef int attempt(self, Order order) except -1 nogil:
        """Moves by the proposed step unless the objective falls. Returns whether it moved."""
        cdef double rounding = 4 * self.residual_noise() + ROUNDING * (fabs(self.here.value) + self.rows)
        self.stepper.take(self.here.theta, self.trial.theta)
        self.evaluate(&self.trial, order)
        cdef double rise = self.trial.value - self.here.value
        cdef double achieved = rise / self.stepper.gain if isfinite(rise) and self.stepper.gain > 0 else 0
        if self.stepper.gain < rounding and fabs(rise) < 2 * rounding:
            achieved = 1
        if achieved > 0 and order == GRADIENT:
            self.stepper.update_information(&self.here, &self.trial)
        self.newton_failed = not achieved > 0 and (
            self.newton_failed or self.stepper.is_newton and self.here.order == HESSIAN)
        self.stepper.learn(achieved)
        if achieved > 0:
            self.here, self.trial = self.trial, self.here
            self.record()
        return achieved > 0

    cdef void record(self) noexcept nogil:
        self.history[self.recorded] = self.here.value
        self.recorded += 1

    cdef double summed(self, const double* by_component) noexcept nogil:
        cdef double result = 0
        cdef Py_ssize_t j
        for j in range(self.objective.likelihood.problem.k):
            result += by_component[j]
        return result

    cdef double residual_noise(self) noexcept nogil:
        """The length of z's rounding errors. Whitened residuals are of order 1 until sigma divides them."""
        return 1e-15 * sqrt(self.summed(self.here.precisions)) + self.effects_noise()

    cdef double effects_noise(self) noexcept nogil:
        """Each group's sums lose as many digits as the random effects' variance has over the errors'."""
        cdef const Predictor* random = &self.objective.likelihood.problem.parts[<int>RANDOM]
        cdef double variance = 0
        cdef Py_ssize_t a
        for a in range(random.offset, random.offset + random.size):
            variance += self.here.theta[a] * self.here.theta[a]
        if variance == 0:
            return 0
        return min(MOST_EFFECTS_NOISE, 1e-15 * variance * self.summed(self.here.precisions) / sqrt(self.rows))

    cdef int trouble(self) noexcept nogil:
        """COLLAPSED or RUNAWAY, and otherwise UNFINISHED."""
        cdef const Problem* problem = &self.objective.likelihood.problem
        cdef Py_ssize_t j, first, entry
        cdef double limit
        cdef int part
        for j in range(problem.k):
            self.culprit = first = j * problem.width
            if (self.here.counts[j] < self.fewest_rows
                    or self.here.precisions[j] * self.smallest_scale ** 2 > self.here.counts[j]):
                return COLLAPSED
            for part in range(PARTS):
                limit = self.largest_skew if part == SKEW else problem.parts[part].steps.limit
                for entry in range(problem.parts[part].size if isfinite(limit) else 0):
                    if self.is_beyond(first + problem.parts[part].offset + entry, limit):
                        return RUNAWAY
        return UNFINISHED

    cdef bint is_beyond(self, Py_ssize_t entry, double limit) noexcept nogil:
        self.culprit = entry
        return self.objective.slots[entry] >= 0 and fabs(self.here.theta[entry]) > limit

    cdef void blame(self, Py_ssize_t slot) noexcept nogil:
        self.culprit = 0
        while self.objective.slots[self.culprit] != slot:
            self.culprit += 1
