"""The terms that only priors use. Each is minus a log density, up to a constant.

The density of a positive quantity is that of its log, and the proportions' is that of their logits, since
those are what the sampler moves. A Jacobian is a term too.
"""

from libc.math cimport exp, expm1, log

from estimix._core.fit.penalty cimport (
    Direction, Evaluation, Term, along, subtract_entry, subtract_outer, subtract_slope,
)


cdef class OfLog(Term):
    """A function of the log of a positive quantity, for each component.

    That log is `means` times the part's entries. If `bounded`, that product is the quantity itself.
    """

    cdef bint bounded

    def __init__(self, span, double weight, means, bint bounded):
        Term.__init__(self, span, weight, means)
        self.bounded = bounded

    cdef (double, double, double) derivatives(self, double level) noexcept nogil:
        """The value, slope and curvature at this log."""
        return 0, 0, 0

    cdef double of_component(self, const Evaluation* at, Py_ssize_t j) noexcept nogil:
        cdef Direction d = self.direction(at, j, &self.means[0])
        cdef double level = along(at, d), value, slope, curve
        value, slope, curve = self.derivatives(log(level) if self.bounded else level)
        if self.bounded:
            slope, curve = slope / level, (curve - slope) / (level * level)
        subtract_slope(at, d, self.weight * slope)
        subtract_outer(at, d, d, self.weight * curve)
        return self.weight * value


cdef class InverseGamma(OfLog):
    """With this `shape`, and a scale of shape * exp(top). It is zero where the log is `top`."""

    cdef double top

    def __init__(self, span, double shape, means, bint bounded, double top):
        OfLog.__init__(self, span, shape, means, bounded)
        self.top = top

    cdef (double, double, double) derivatives(self, double level) noexcept nogil:
        cdef double pull = exp(self.top - level)
        return level - self.top + pull - 1, 1 - pull, pull


cdef class LogNormal(OfLog):
    """The log is normal, with mean `top`."""

    cdef double top

    def __init__(self, span, double precision, means, bint bounded, double top):
        OfLog.__init__(self, span, precision, means, bounded)
        self.top = top

    cdef (double, double, double) derivatives(self, double level) noexcept nogil:
        return 0.5 * (level - self.top) * (level - self.top), level - self.top, 1


cdef class Power(Term):
    """A factor of the density: the length of the entries that `means` marks with 1, to the power `weight`."""

    cdef double of_component(self, const Evaluation* at, Py_ssize_t j) noexcept nogil:
        cdef Direction marked = self.direction(at, j, &self.scratch[0])
        cdef double square
        cdef Py_ssize_t a
        for a in range(self.size):
            self.scratch[a] = self.means[a] * at.theta[marked.start + a]
        square = along(at, marked)
        subtract_slope(at, marked, -self.weight / square)
        subtract_outer(at, marked, marked, 2 * self.weight / (square * square))
        for a in range(self.size):
            subtract_entry(at, marked.start + a, marked.start + a, -self.weight * self.means[a] / square)
        return -0.5 * self.weight * log(square)


cdef class SoftplusJacobian(OfLog):
    """Turns the density of a bounded entry's log into that of u, for the entry knee * log(1 + exp(u))."""

    cdef double knee

    def __init__(self, span, double weight, means, double knee):
        OfLog.__init__(self, span, weight, means, True)
        self.knee = knee

    cdef (double, double, double) derivatives(self, double level) noexcept nogil:
        cdef double knees = exp(level) / self.knee, ratio = knees / expm1(knees)
        return level - log(-expm1(-knees)), 1 - ratio, ratio * (knees + ratio - 1)


cdef class Contrast(Term):
    """weight * (`means` times the gap between two components' entries)^2 / 2, for each pair."""

    cdef double of_component(self, const Evaluation* at, Py_ssize_t j) noexcept nogil:
        cdef Direction own = self.direction(at, j, &self.means[0]), rival
        cdef double value = 0, gap
        cdef Py_ssize_t other
        for other in range(j):
            rival = self.direction(at, other, &self.means[0])
            gap = along(at, own) - along(at, rival)
            value += 0.5 * self.weight * gap * gap
            subtract_slope(at, own, self.weight * gap)
            subtract_slope(at, rival, -self.weight * gap)
            subtract_outer(at, own, own, self.weight)
            subtract_outer(at, rival, rival, self.weight)
            subtract_outer(at, own, rival, -self.weight)
        return value


cdef class Dirichlet(Term):
    """The symmetric one, whose concentration is `weight`, on a constant gate. `means` is a single 1."""

    cdef double subtract(self, const Evaluation* at) noexcept nogil:
        cdef Py_ssize_t j, other, k = at.problem.k, width = at.problem.width
        cdef const double* logits = at.theta + self.start
        cdef double odds = 0, total = 0, share
        for j in range(k):
            total += logits[j * width]
            odds += exp(logits[j * width])
        for j in range(k):
            share = exp(logits[j * width]) / odds
            subtract_slope(at, self.direction(at, j, &self.means[0]), self.weight * (k * share - 1))
            for other in range(j + 1):
                subtract_entry(at, j * width + self.start, other * width + self.start,
                               self.weight * k * share * ((j == other) - exp(logits[other * width]) / odds))
        return self.weight * (k * log(odds) - total)
