"""The default penalty, which keeps scales, skewness and gates finite. docs/mathematics.md derives it."""

import numpy as np

from libc.math cimport exp, log, log1p
from libc.string cimport memset

from estimix._core.kernel.interface cimport EM_CURVATURE, GATE, SCALE, SKEW, TAIL, VALUE

cdef double SKEW_RATE = 1.0 / 4 ** 2  # a skew up to 4 is hardly penalised
cdef double EXTREME_SKEW = 10
cdef double GATE_SPREAD = 2.5 ** 2  # a variance of the logit up to this is hardly penalised

# What the terms below work on. They subtract their derivatives from `sums`, and return their value.
ctypedef struct Target:
    const Problem* problem
    const double* theta
    Order order
    Sums* sums

# A linear function of consecutive parameters.
ctypedef struct Direction:
    Py_ssize_t start
    Py_ssize_t size
    const double* coefficients


cdef class Penalty:
    """`rows` is the total weight, and the means are those of the whitened scale and gate columns."""

    def __init__(self, Py_ssize_t k, double rows, scale_means, gate_means, double level, double shape,
                 double skew, double extreme_skew, double tail, double gate):
        self.rows, self.level, self.shape = rows, level, shape
        self.skew, self.extreme_skew, self.tail, self.gate = skew, extreme_skew, tail, gate
        self.scale_means, self.gate_means = scale_means, gate_means
        self.scratch = np.empty(4 * k * (k + 1) + max(len(scale_means), len(gate_means)))

    cdef double subtract(self, const Problem* problem, const double* theta, Order order,
                         Sums* sums) noexcept nogil:
        """Returns the penalty, and takes its derivatives off those in `sums`."""
        cdef Target target = Target(problem, theta, order, sums)
        cdef double value = 0
        cdef double* scratch = &self.scratch[0]
        cdef Py_ssize_t j, other
        if problem.k > 1:
            value += level_term(&target, self.level / self.rows, &self.scale_means[0], scratch)
        for j in range(problem.k):
            value += skew_term(&target, j, self.skew, self.extreme_skew) + tail_term(&target, j, self.tail)
            if problem.moments:
                value += shape_term(&target, j, self.shape, self.rows, &self.scale_means[0], scratch)
            if problem.parts[GATE].columns != NULL:
                for other in range(j):
                    value += gate_term(&target, j, other, self.gate / (problem.k - 1), &self.gate_means[0],
                                       scratch)
        return value


cdef inline Direction direction(const Target* target, Py_ssize_t j, int part,
                                const double* coefficients) noexcept nogil:
    return Direction(j * target.problem.width + target.problem.parts[part].offset,
                     target.problem.parts[part].size, coefficients)


cdef inline double along(const Target* target, Direction d) noexcept nogil:
    cdef double result = 0
    cdef Py_ssize_t a
    for a in range(d.size):
        result += d.coefficients[a] * target.theta[d.start + a]
    return result


cdef inline void subtract_slope(const Target* target, Direction d, double amount) noexcept nogil:
    cdef Py_ssize_t a
    if target.order != VALUE:
        for a in range(d.size):
            target.sums.gradient[d.start + a] -= amount * d.coefficients[a]


cdef inline void subtract_entry(const Target* target, Py_ssize_t row, Py_ssize_t column,
                                double amount) noexcept nogil:
    if target.order >= EM_CURVATURE and row >= column:
        target.sums.hessian[row * target.problem.k * target.problem.width + column] -= amount


cdef inline void subtract_outer(const Target* target, Direction rows, Direction columns,
                                double amount) noexcept nogil:
    cdef Py_ssize_t a, b
    for a in range(rows.size):
        for b in range(columns.size):
            subtract_entry(target, rows.start + a, columns.start + b,
                           amount * rows.coefficients[a] * columns.coefficients[b])


cdef double skew_term(const Target* target, Py_ssize_t j, double weight, double extreme) noexcept nogil:
    """weight * log(1 + SKEW_RATE skew^2) + extreme * log(1 + (skew / EXTREME_SKEW)^4)."""
    cdef double one = 1
    cdef Direction d = direction(target, j, SKEW, &one)
    cdef double skew = target.theta[d.start], u = SKEW_RATE * skew * skew
    cdef double rate = skew * skew / EXTREME_SKEW ** 4, v = rate * skew * skew
    subtract_slope(target, d, 2 * skew * (weight * SKEW_RATE / (1 + u) + 2 * extreme * rate / (1 + v)))
    subtract_outer(target, d, d, 2 * weight * SKEW_RATE * (1 - u) / ((1 + u) * (1 + u))
                   + 4 * extreme * rate * (3 - v) / ((1 + v) * (1 + v)))
    return weight * log1p(u) + extreme * log1p(v)


cdef double tail_term(const Target* target, Py_ssize_t j, double weight) noexcept nogil:
    """weight / df^2."""
    cdef double one = 1
    cdef Direction d = direction(target, j, TAIL, &one)
    cdef double tau = target.theta[d.start]
    subtract_slope(target, d, 2 * weight * tau)
    subtract_outer(target, d, d, 2 * weight)
    return weight * tau * tau


cdef double shape_term(const Target* target, Py_ssize_t j, double weight, double rows, const double* means,
                       double* tilted) noexcept nogil:
    """weight * log(arithmetic mean / geometric mean) of 1 / sigma^2 over the rows."""
    cdef Direction level = direction(target, j, SCALE, means), tilt = direction(target, j, SCALE, tilted)
    cdef Py_ssize_t a, b, side = level.size + 1
    cdef const double* moments = target.sums.moments + j * side * side
    for a in range(level.size):
        tilted[a] = moments[(a + 1) * side] / moments[0]
        for b in range(a + 1):
            subtract_entry(target, level.start + a, level.start + b,
                           weight * (moments[(a + 1) * side + b + 1] / moments[0] - tilted[a] * tilted[b]))
    subtract_slope(target, level, weight)
    subtract_slope(target, tilt, -weight)
    return weight * (log(moments[0] / rows) + along(target, level) + target.problem.scale_offset)


cdef double level_term(const Target* target, double weight, const double* means,
                       double* scratch) noexcept nogil:
    """weight * sum over j of (mean squared gap between j's log variance and the others') / proportion[j].

    Derivatives are first found in 2k variables: the components' mean log variances, then their logits.
    Under a gate with covariates, each proportion is taken as 1 / k.
    """
    cdef Py_ssize_t j, a, b, k = target.problem.k, side = 2 * k
    cdef bint gated = target.problem.parts[GATE].columns != NULL
    cdef double one = 1, value = 0, odds = 0, own, gap, term, pull
    cdef double* levels = scratch
    cdef double* proportions = scratch + k
    cdef double* slope = scratch + side
    cdef double* curve = slope + side
    memset(slope, 0, side * (side + 1) * sizeof(double))
    for j in range(k):
        levels[j] = along(target, direction(target, j, SCALE, means))
        proportions[j] = 1 if gated else exp(along(target, direction(target, j, GATE, &one)))
        odds += proportions[j]
    for j in range(k):
        proportions[j] /= odds
    for j in range(k):
        own, term = weight / proportions[j] / (k - 1), 0
        for a in range(k):
            gap = levels[j] - levels[a]
            term += own * gap * gap
            slope[j] += 2 * own * gap
            slope[a] -= 2 * own * gap
            add_contrast(curve, side, j, a, 2 * own)
            for b in range(k):
                pull = 2 * own * gap * (proportions[b] - (b == j))
                curve[(k + b) * side + j] += pull
                curve[(k + b) * side + a] -= pull
        value += term
        for b in range(k):
            slope[k + b] += term * (proportions[b] - (b == j))
            add_contrast(curve, side, k + j, k + b, term * proportions[b])

    cdef Direction first, second
    for a in range(k if gated else side):
        first = direction(target, a, SCALE, means) if a < k else direction(target, a - k, GATE, &one)
        subtract_slope(target, first, slope[a])
        for b in range(k if gated else side):
            second = direction(target, b, SCALE, means) if b < k else direction(target, b - k, GATE, &one)
            subtract_outer(target, first, second, curve[max(a, b) * side + min(a, b)])
    return value


cdef inline void add_contrast(double* matrix, Py_ssize_t side, Py_ssize_t a, Py_ssize_t b,
                              double amount) noexcept nogil:
    """Adds amount * (e_a - e_b)(e_a - e_b)'."""
    if a != b:
        matrix[a * side + a] += amount
        matrix[b * side + b] += amount
        matrix[max(a, b) * side + min(a, b)] -= amount


cdef double gate_term(const Target* target, Py_ssize_t j, Py_ssize_t other, double weight,
                      const double* means, double* centred) noexcept nogil:
    """weight * log(1 + v / GATE_SPREAD), for v the variance over rows of j's log odds to `other`."""
    cdef Direction own = direction(target, j, GATE, means), rival = direction(target, other, GATE, means)
    cdef double mean = along(target, own) - along(target, rival), variance = 0, rate, entry
    cdef Py_ssize_t a, b
    for a in range(own.size):
        centred[a] = target.theta[own.start + a] - target.theta[rival.start + a] - mean * means[a]
        variance += centred[a] * centred[a]
    rate = 2 / (GATE_SPREAD + variance)
    own.coefficients = rival.coefficients = centred
    subtract_slope(target, own, weight * rate)
    subtract_slope(target, rival, -weight * rate)
    for a in range(own.size):
        for b in range(own.size):
            entry = weight * rate * ((a == b) - means[a] * means[b] - rate * centred[a] * centred[b])
            subtract_entry(target, own.start + a, own.start + b, entry)
            subtract_entry(target, rival.start + a, rival.start + b, entry)
            subtract_entry(target, own.start + a, rival.start + b, -entry)
    return weight * log1p(variance / GATE_SPREAD)
