"""The log-likelihood less a list of penalty terms, as a function of the free parameters."""

import numpy as np

from libc.string cimport memcpy, memset

from estimix._core.fit.penalty cimport Evaluation
from estimix._core.kernel.interface cimport EM_CURVATURE, GRADIENT, HESSIAN, VALUE, Sums


cdef class Objective:
    """`slots` gives each entry of theta its free parameter: -1 holds it, and equal slots tie entries."""

    def __init__(self, Likelihood likelihood not None, terms, const Py_ssize_t[::1] slots not None):
        cdef Py_ssize_t a
        cdef Term term
        if slots.shape[0] != likelihood.size:
            raise ValueError(f"slots must have {likelihood.size} entries, not {slots.shape[0]}.")
        self.likelihood, self.slots = likelihood, slots
        likelihood.problem.moments = False
        for term in reversed(terms):
            if term.start + term.size > likelihood.problem.width:
                raise ValueError("A term reaches past the end of a row of theta.")
            term.next, self.terms = self.terms, term
            likelihood.problem.moments |= term.needs_moments
        for a in range(slots.shape[0]):
            self.free = max(self.free, slots[a] + 1)

    cdef Py_ssize_t point_size(self) noexcept nogil:
        return self.likelihood.size + 2 * self.likelihood.problem.k + self.free * (self.free + 1)

    cdef Point point_in(self, double* buffer) noexcept nogil:
        cdef Point point
        point.order, point.value, point.loglik = VALUE, 0, 0
        point.theta = buffer
        point.counts = point.theta + self.likelihood.size
        point.precisions = point.counts + self.likelihood.problem.k
        point.gradient = point.precisions + self.likelihood.problem.k
        point.information = point.gradient + self.free
        return point

    cdef double subtract_terms(self, const double* theta, Order order) noexcept nogil:
        """Returns the penalty, and takes its derivatives off the likelihood's sums."""
        cdef Evaluation at = Evaluation(&self.likelihood.problem, theta, order, &self.likelihood.sums)
        cdef void* term = <void*>self.terms
        cdef double value = 0
        while term != <void*>None:
            value += (<Term>term).subtract(&at)
            term = <void*>(<Term>term).next
        return value

    cdef int evaluate(self, Point* point, Order order) except -1 nogil:
        """Fills in the point from its theta."""
        cdef Sums* sums = &self.likelihood.sums
        cdef Py_ssize_t a, b, size = self.likelihood.size, free = self.free, k = self.likelihood.problem.k
        cdef const Py_ssize_t* slots = &self.slots[0]
        self.likelihood.run(point.theta, order)
        point.order = order
        point.loglik = sums.value[0]
        point.value = point.loglik - self.subtract_terms(point.theta, order)
        memcpy(point.counts, sums.counts, k * sizeof(double))
        memcpy(point.precisions, sums.precisions, k * sizeof(double))
        memset(point.gradient, 0, free * (free + 1 if order >= EM_CURVATURE else 1) * sizeof(double))
        for a in range(size):
            if slots[a] < 0:
                continue
            point.gradient[slots[a]] += sums.gradient[a]
            if order >= EM_CURVATURE:
                point.information[slots[a] * free + slots[a]] -= sums.hessian[a * size + a]
                for b in range(a):
                    if slots[b] >= 0:
                        point.information[slots[a] * free + slots[b]] -= sums.hessian[a * size + b]
                        point.information[slots[b] * free + slots[a]] -= sums.hessian[a * size + b]
        return 0

    def value(self, const double[::1] theta):
        return at(self, theta, VALUE)[0]

    def gradient(self, const double[::1] theta):
        """The value and the gradient."""
        value, buffer = at(self, theta, GRADIENT)
        return value, buffer[len(buffer) - self.free * (self.free + 1):][:self.free]

    def derivatives(self, const double[::1] theta):
        """The value, the gradient and minus the Hessian."""
        value, buffer = at(self, theta, HESSIAN)
        found = buffer[len(buffer) - self.free * (self.free + 1):].reshape(self.free + 1, self.free)
        return value, found[0], found[1:]


cdef tuple at(Objective objective, const double[::1] theta, Order order):
    out = np.empty(objective.point_size())
    cdef double[::1] buffer = out
    cdef Point point = objective.point_in(&buffer[0])
    buffer[:objective.likelihood.size] = theta
    with nogil:
        objective.evaluate(&point, order)
    return point.value, out
