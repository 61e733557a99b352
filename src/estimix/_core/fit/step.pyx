"""One safeguarded step: Newton's where that is sound, and Levenberg-Marquardt's where it is not."""

import numpy as np

from libc.math cimport INFINITY, fabs, sqrt
from libc.string cimport memcpy, memset

from estimix._core.kernel.interface cimport ALL_PARTS, EM_CURVATURE, HESSIAN, Problem, Steps

cdef double LEAST_CURVATURE = 0.2  # of that expected along a step: Powell's value, which keeps BFGS positive


cdef class Stepper:
    """Proposes steps, and learns from their outcome. Steps stay orthogonal to `normal`, if it is given."""

    def __init__(self, Objective objective not None, normal=None):
        cdef Py_ssize_t free = objective.free
        self.objective, self.free, self.pivot = objective, free, -1
        buffer = np.zeros(free * (free + 8))
        if normal is not None:
            self.pivot = np.argmax(np.abs(normal))
            buffer[:free] = normal / normal[self.pivot]
        self.buffer = buffer
        self.ties = &self.buffer[0]
        self.step = self.ties + free
        self.metric = self.step + free
        self.reach = self.metric + free
        self.room = self.reach + free
        self.pinned = self.room + free
        self.product = self.pinned + free
        self.change = self.product + free
        self.factor = self.change + free

    cdef void reset(self) noexcept nogil:
        self.damping, self.try_newton = 0.02, True

    cdef void guess_information(self, Point* point) noexcept nogil:
        """A diagonal matrix, which is near the truth because the columns are orthogonal."""
        cdef Py_ssize_t a, free = self.free
        self.measure(point)
        memset(point.information, 0, free * free * sizeof(double))
        for a in range(free):
            point.information[a * free + a] = self.metric[a]

    cdef void update_information(self, const Point* old, Point* new) noexcept nogil:
        """The BFGS update, with Powell's damping, of the matrix that gave the step from `old` to `new`.

        The matrix is first rescaled by the change in the metric: a scale that halves quadruples a location's
        information, which updates of rank two would take many steps to learn.
        """
        cdef Py_ssize_t a, b, free = self.free
        cdef double* matrix = new.information
        cdef double* change = self.change
        cdef double expected = 1e-300, seen = 0, share = 1
        memcpy(matrix, old.information, free * free * sizeof(double))
        for a in range(free):
            change[a] = self.metric[a]
            if old.order == HESSIAN and not self.is_newton:  # only the damped matrix is positive definite
                matrix[a * free + a] += self.damping * self.metric[a]
        self.measure(new)
        for a in range(free):
            change[a] = sqrt(self.metric[a] / change[a])
        for a in range(free):
            self.product[a] = 0
            for b in range(free):
                matrix[a * free + b] *= change[a] * change[b]
                self.product[a] += matrix[a * free + b] * self.step[b]
            expected += self.product[a] * self.step[a]
            seen += (old.gradient[a] - new.gradient[a]) * self.step[a]
        if seen < LEAST_CURVATURE * expected:
            share = (1 - LEAST_CURVATURE) * expected / (expected - seen)
            seen = LEAST_CURVATURE * expected
        for a in range(free):
            change[a] = share * (old.gradient[a] - new.gradient[a]) + (1 - share) * self.product[a]
            change[a] /= sqrt(seen)
            self.product[a] /= sqrt(fabs(expected))
        for a in range(free):
            for b in range(free):
                matrix[a * free + b] += change[a] * change[b] - self.product[a] * self.product[b]

    cdef void constrain(self, Point* point) noexcept nogil:
        """Rewrites the derivatives with the pivot parameter following the others, along the constraint."""
        cdef Py_ssize_t a, b, free = self.free, pivot = self.pivot
        cdef double* matrix = point.information
        if pivot < 0:
            return
        cdef const double* row = matrix + pivot * free
        for a in range(free):
            if a != pivot:
                point.gradient[a] -= self.ties[a] * point.gradient[pivot]
                for b in range(free):
                    if b != pivot:
                        matrix[a * free + b] += (
                            self.ties[a] * (self.ties[b] * row[pivot] - row[b]) - self.ties[b] * row[a])
        point.gradient[pivot] = 0
        for a in range(free):
            matrix[a * free + pivot] = matrix[pivot * free + a] = a == pivot

    cdef void measure(self, const Point* point) noexcept nogil:
        """Each parameter's rough information, its longest sensible step, and its room above a lower bound."""
        cdef const Problem* problem = &self.objective.likelihood.problem
        cdef Py_ssize_t j, c, a, slot
        cdef double count, size, information, precision
        cdef const Steps* steps
        cdef int part
        memset(self.metric, 0, self.free * sizeof(double))
        for j in range(problem.k):
            count = point.counts[j] + 1e-3
            precision = (point.precisions[j] + 1e-100) / count
            for part in range(ALL_PARTS):
                steps = &problem.parts[part].steps
                information = steps.information * count * power(precision, steps.power)
                for c in range(problem.parts[part].size):
                    a = j * problem.width + problem.parts[part].offset + c
                    slot, size = self.objective.slots[a], fabs(point.theta[a])
                    if slot < 0:
                        continue
                    self.metric[slot] += information / (1 + power(size, steps.decay))
                    self.reach[slot] = steps.reach + steps.growth * size
                    self.room[slot] = size if problem.parts[part].bounded else INFINITY

    cdef int solve(self, const Point* point, double damping) except -1 nogil:
        """The step at this damping; false if the matrix is not positive definite.

        A bounded parameter, such as 1 / df, is pinned at zero where a step would take it below, and the
        rest are solved for again.
        """
        cdef Py_ssize_t a, b, free = self.free
        cdef double* step = self.step
        cdef double* factor = self.factor
        cdef bint again = True, held
        for a in range(free):
            held = self.room[a] < INFINITY and point.order == EM_CURVATURE  # M-steps leave it to Newton
            self.pinned[a] = held or self.room[a] == 0 and point.gradient[a] <= 0
            step[a] = 0
        while again:
            memcpy(factor, point.information, free * free * sizeof(double))
            for a in range(free):
                factor[a * free + a] += damping * self.metric[a]
                if not self.pinned[a]:
                    step[a] = point.gradient[a]
            for a in range(free):
                if self.pinned[a]:
                    for b in range(free):
                        if not self.pinned[b]:
                            step[b] -= point.information[a * free + b] * step[a]
                        factor[a * free + b] = factor[b * free + a] = a == b
            self.objective.likelihood.spend(<double>free * free * free)
            if not self.objective.likelihood.kernel.cholesky(factor, free):
                return False
            back_substitute(factor, free, step)
            again = False
            for a in range(free):
                if step[a] < -self.room[a]:
                    self.pinned[a], step[a], again = True, -self.room[a], True
        self.describe(point)
        return True

    cdef void describe(self, const Point* point) noexcept nogil:
        """The step's predicted gain, the curvature along it, and how far it stretches a parameter's reach."""
        cdef Py_ssize_t a, b, free = self.free
        cdef double* step = self.step
        cdef double slope = 0, bend = 0, length = 1e-300, follow = 0, row
        self.stretch, self.longest = 0, 0
        for a in range(free):
            row = 0
            for b in range(free):
                row += point.information[a * free + b] * step[b]
            bend += row * step[a]
            slope += point.gradient[a] * step[a]
            length += self.metric[a] * step[a] * step[a]
            follow -= self.ties[a] * step[a]
        if self.pivot >= 0:
            step[self.pivot] = follow
        for a in range(free):
            if fabs(step[a]) > self.stretch * self.reach[a]:
                self.stretch, self.longest = fabs(step[a]) / self.reach[a], a
        self.gain, self.curvature = slope - 0.5 * bend, bend / length

    cdef int propose(self, Point* point) except -1 nogil:
        """Finds a step within reach; false if there is none, as when a derivative is not finite."""
        cdef int _attempt
        self.measure(point)
        self.is_newton = self.try_newton and self.solve(point, 0) and self.stretch <= 1
        if self.is_newton:
            return True
        for _attempt in range(60):
            if not self.solve(point, self.damping):
                self.damping *= 4
            elif self.stretch > 1:
                self.damping += max(0.3 * self.damping,
                                    (self.damping + self.curvature) * (1.2 * self.stretch - 1))
            else:
                return True
        return False

    cdef void take(self, const double* theta, double* out) noexcept nogil:
        cdef Py_ssize_t a, slot
        for a in range(self.objective.likelihood.size):
            slot = self.objective.slots[a]
            out[a] = theta[a] + self.step[slot] if slot >= 0 else theta[a]

    cdef void learn(self, double achieved) noexcept nogil:
        """Sets the next damping from the share of the predicted gain that was achieved.

        Adding c times the damped curvature along a step shortens that step by a factor of 1 + c.
        """
        cdef double used = 0 if self.is_newton else self.damping
        cdef double curvature = max(used + self.curvature, 0.3 * used)
        if not achieved > 0:
            self.damping, self.try_newton = used + 2 * curvature + 1e-12, False
        elif achieved < 0.25:
            self.damping, self.try_newton = used + 0.5 * curvature + 1e-12, False
        elif self.is_newton:
            self.damping = 0.3 * curvature + 1e-12
        elif achieved > 0.6:
            self.damping, self.try_newton = used / 3 + 1e-12, used < self.curvature


cdef inline double power(double base, int exponent) noexcept nogil:
    cdef double result = 1
    cdef int _times
    for _times in range(abs(exponent)):
        result *= base
    return result if exponent >= 0 else 1 / result


cdef void back_substitute(const double* factor, Py_ssize_t size, double* x) noexcept nogil:
    """Replaces x by inv(L L') x."""
    cdef Py_ssize_t a, b
    cdef double entry
    for a in range(size):
        entry = x[a]
        for b in range(a):
            entry -= factor[a * size + b] * x[b]
        x[a] = entry / factor[a * size + a]
    for a in range(size - 1, -1, -1):
        entry = x[a] = x[a] / factor[a * size + a]
        for b in range(a):
            x[b] -= factor[a * size + b] * entry
