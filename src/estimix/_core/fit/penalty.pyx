"""The terms that penalties and priors are made of. An objective subtracts a list of them.

mixtures/model/penalties.py chooses the default terms, and docs/mathematics.md derives them.
"""

import numpy as np

from libc.math cimport exp, log, log1p, sqrt, tanh
from libc.string cimport memset

from estimix._core.kernel.interface cimport EM_CURVATURE, GATE, SKEW, VALUE, is_gated


cdef class Term:
    """A function of one part's entries of theta, at `span` in each row. It serves one objective."""

    def __init__(self, span, double weight, means):
        if len(means) != span.stop - span.start:
            raise ValueError("A term's vector must have an entry for each of its part's.")
        self.start, self.size, self.weight, self.means = span.start, len(means), weight, means
        self.scratch = np.empty(self.size)

    cdef double subtract(self, const Evaluation* at) noexcept nogil:
        """Returns the term's value, and takes its derivatives off the sums."""
        cdef double value = 0
        cdef Py_ssize_t j
        for j in range(at.problem.k):
            value += self.of_component(at, j)
        return value

    cdef double of_component(self, const Evaluation* at, Py_ssize_t j) noexcept nogil:
        return 0

    cdef Direction direction(self, const Evaluation* at, Py_ssize_t j,
                             const double* coefficients) noexcept nogil:
        return Direction(j * at.problem.width + self.start, self.size, coefficients)


cdef void subtract_slope(const Evaluation* at, Direction d, double amount) noexcept nogil:
    cdef Py_ssize_t a
    if at.order != VALUE:
        for a in range(d.size):
            at.sums.gradient[d.start + a] -= amount * d.coefficients[a]


cdef void subtract_entry(const Evaluation* at, Py_ssize_t row, Py_ssize_t column,
                         double amount) noexcept nogil:
    if at.order >= EM_CURVATURE and row >= column:
        at.sums.hessian[row * at.problem.k * at.problem.width + column] -= amount


cdef void subtract_outer(const Evaluation* at, Direction rows, Direction columns,
                         double amount) noexcept nogil:
    cdef Py_ssize_t a, b
    for a in range(rows.size if at.order >= EM_CURVATURE else 0):
        for b in range(columns.size):
            subtract_entry(at, rows.start + a, columns.start + b,
                           amount * rows.coefficients[a] * columns.coefficients[b])


cdef class Quadratic(Term):
    """|root (coefficients - mean)|^2 / 2, for each component."""

    cdef const double[:, ::1] root

    def __init__(self, span, mean, root):
        Term.__init__(self, span, 1, mean)
        if root.shape[1] != self.size:
            raise ValueError("root must have a column for each of its part's entries.")
        self.root = root

    cdef double of_component(self, const Evaluation* at, Py_ssize_t j) noexcept nogil:
        cdef Direction d
        cdef double value = 0, gap
        cdef Py_ssize_t a, row
        for row in range(self.root.shape[0]):
            d, gap = self.direction(at, j, &self.root[row, 0]), 0
            for a in range(self.size):
                gap += d.coefficients[a] * (at.theta[d.start + a] - self.means[a])
            value += 0.5 * gap * gap
            subtract_slope(at, d, gap)
            subtract_outer(at, d, d, 1)
        return value


cdef class Radial(Term):
    """weight * log(1 + (d / width)^(2 power)), for each component's distance d from `centre`.

    Columns are whitened, so d is the root mean square over the rows of the predictor's own distance. The
    power is 1 or 2.
    """

    cdef double width
    cdef int power

    def __init__(self, span, double weight, centre, double width, int power):
        Term.__init__(self, span, weight, centre)
        self.width, self.power = width, power

    cdef double of_component(self, const Evaluation* at, Py_ssize_t j) noexcept nogil:
        cdef Direction d = self.direction(at, j, &self.scratch[0])
        cdef double unit = self.width * self.width, square = 0, u, slope, curve
        cdef Py_ssize_t a
        for a in range(self.size):
            self.scratch[a] = at.theta[d.start + a] - self.means[a]
            square += self.scratch[a] * self.scratch[a] / unit
        u = square if self.power == 1 else square * square
        slope = (1 if self.power == 1 else 2 * square) / (1 + u)
        curve = (0 if self.power == 1 else 2) / (1 + u) - slope * slope
        subtract_slope(at, d, 2 * self.weight * slope / unit)
        subtract_outer(at, d, d, 4 * self.weight * curve / (unit * unit))
        for a in range(self.size):
            subtract_entry(at, d.start + a, d.start + a, 2 * self.weight * slope / unit)
        return self.weight * log1p(u)


cdef class CutOff(Term):
    """weight * log(1 + (sigma * |skew| / width)^4), for each component.

    `span` and `means` are the scale's. sigma is the rows' geometric mean, and |skew| their root mean square.
    """

    cdef double width

    def __init__(self, span, double weight, means, double width):
        Term.__init__(self, span, weight, means)
        self.width = width

    cdef double of_component(self, const Evaluation* at, Py_ssize_t j) noexcept nogil:
        cdef Py_ssize_t a, start = j * at.problem.width + at.problem.parts[SKEW].offset
        cdef Direction skew = Direction(start, at.problem.parts[SKEW].size, at.theta + start)
        cdef Direction level = self.direction(at, j, &self.means[0])
        cdef double factor = exp(2 * min(along(at, level), 100.0)) / self.width ** 4, square = along(at, skew)
        cdef double u = factor * square * square, rest = 1 / (1 + u), rate = 4 * self.weight * factor * rest
        subtract_slope(at, level, 2 * self.weight * u * rest)
        subtract_slope(at, skew, rate * square)
        subtract_outer(at, level, level, 4 * self.weight * u * rest * rest)
        subtract_outer(at, skew, level, 2 * rate * square * rest)
        subtract_outer(at, skew, skew, rate * (2 - 4 * u * rest))
        for a in range(skew.size):
            subtract_entry(at, start + a, start + a, rate * square)
        return self.weight * log1p(u)


cdef class Shape(Term):
    """weight * log(arithmetic mean / geometric mean) of 1 / sigma^2 over the rows, of total weight `rows`."""

    cdef double rows

    def __init__(self, span, double weight, means, double rows):
        Term.__init__(self, span, weight, means)
        self.rows, self.needs_moments = rows, True

    cdef double of_component(self, const Evaluation* at, Py_ssize_t j) noexcept nogil:
        cdef double* tilted = &self.scratch[0]
        cdef double weight = self.weight
        cdef Direction level = self.direction(at, j, &self.means[0]), tilt = self.direction(at, j, tilted)
        cdef Py_ssize_t a, b, side = level.size + 1
        cdef const double* moments = at.sums.moments + j * side * side
        for a in range(level.size):
            tilted[a] = moments[(a + 1) * side] / moments[0]
            for b in range(a + 1):
                subtract_entry(at, level.start + a, level.start + b, weight * (
                    moments[(a + 1) * side + b + 1] / moments[0] - tilted[a] * tilted[b]))
        subtract_slope(at, level, weight)
        subtract_slope(at, tilt, -weight)
        return weight * (log(moments[0] / self.rows) + along(at, level) + at.problem.scale_offset)


cdef class Level(Term):
    """weight * sum over j of (mean squared gap between j's log variance and the others') / proportion[j].

    Derivatives are first found in 2k variables: the components' mean log variances, then their logits.
    Under a gate with covariates, each proportion is taken as 1 / k.
    """

    def __init__(self, span, double weight, means, Py_ssize_t k):
        Term.__init__(self, span, weight, means)
        self.scratch = np.empty(4 * k * (k + 1))

    cdef double subtract(self, const Evaluation* at) noexcept nogil:
        cdef Py_ssize_t j, a, b, k = at.problem.k, side = 2 * k
        cdef bint gated = is_gated(at.problem)
        cdef double one = 1, value = 0, odds = 0, own, gap, term, pull
        cdef double* levels = &self.scratch[0]
        cdef double* proportions = levels + k
        cdef double* slope = levels + side
        cdef double* curve = slope + side
        memset(slope, 0, side * (side + 1) * sizeof(double))
        for j in range(k):
            levels[j] = along(at, self.direction(at, j, &self.means[0]))
            proportions[j] = 1 if gated else exp(along(at, logit(at, j, &one)))
            odds += proportions[j]
        for j in range(k):
            proportions[j] /= odds
        for j in range(k):
            own, term = self.weight / proportions[j] / (k - 1), 0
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
            first = self.direction(at, a, &self.means[0]) if a < k else logit(at, a - k, &one)
            subtract_slope(at, first, slope[a])
            for b in range(k if gated else side):
                second = self.direction(at, b, &self.means[0]) if b < k else logit(at, b - k, &one)
                subtract_outer(at, first, second, curve[max(a, b) * side + min(a, b)])
        return value


cdef inline Direction logit(const Evaluation* at, Py_ssize_t j, const double* one) noexcept nogil:
    return Direction(j * at.problem.width + at.problem.parts[GATE].offset, 1, one)


cdef inline void add_contrast(double* matrix, Py_ssize_t side, Py_ssize_t a, Py_ssize_t b,
                              double amount) noexcept nogil:
    """Adds amount * (e_a - e_b)(e_a - e_b)'."""
    if a != b:
        matrix[a * side + a] += amount
        matrix[b * side + b] += amount
        matrix[max(a, b) * side + min(a, b)] -= amount


cdef class Spread(Term):
    """weight * log(1 + v / width^2) for each pair of components.

    v is the variance over rows of the gap between their predictors; with `means` of zero, its mean square.
    """

    cdef double width

    def __init__(self, span, double weight, means, double width):
        Term.__init__(self, span, weight, means)
        self.width = width

    cdef double of_component(self, const Evaluation* at, Py_ssize_t j) noexcept nogil:
        cdef double value = 0
        cdef Py_ssize_t other
        for other in range(j):
            value += self.of_pair(at, j, other)
        return value

    cdef double of_pair(self, const Evaluation* at, Py_ssize_t j, Py_ssize_t other) noexcept nogil:
        cdef const double* means = &self.means[0]
        cdef double* centred = &self.scratch[0]
        cdef double weight = self.weight, unit = self.width * self.width
        cdef Direction own = self.direction(at, j, means), rival = self.direction(at, other, means)
        cdef double mean = along(at, own) - along(at, rival), variance = 0, rate, entry
        cdef Py_ssize_t a, b
        for a in range(own.size):
            centred[a] = at.theta[own.start + a] - at.theta[rival.start + a] - mean * means[a]
            variance += centred[a] * centred[a]
        rate = 2 / (unit + variance)
        own.coefficients = rival.coefficients = centred
        subtract_slope(at, own, weight * rate)
        subtract_slope(at, rival, -weight * rate)
        for a in range(own.size):
            for b in range(own.size):
                entry = weight * rate * ((a == b) - means[a] * means[b] - rate * centred[a] * centred[b])
                subtract_entry(at, own.start + a, own.start + b, entry)
                subtract_entry(at, rival.start + a, rival.start + b, entry)
                subtract_entry(at, own.start + a, rival.start + b, -entry)
        return weight * log1p(variance / unit)


cdef class Ridge(Term):
    """The sum of precisions * theta^2 / 2, for a k x width array that its owner may change between climbs.

    The gate's entries are measured from their mean over the components, so that none is the reference.
    """

    cdef const double[:, ::1] precisions

    def __init__(self, precisions):
        Term.__init__(self, slice(0, precisions.shape[1]), 1, precisions[0])
        self.precisions = precisions

    cdef double of_component(self, const Evaluation* at, Py_ssize_t j) noexcept nogil:
        cdef Py_ssize_t a, other, k = at.problem.k, width = self.size, gate = at.problem.parts[GATE].offset
        cdef const double* precisions = &self.precisions[j % self.precisions.shape[0], 0]
        cdef double value = 0, gap
        for a in range(width):
            if precisions[a] == 0:
                continue
            gap = at.theta[j * width + a]
            for other in range(k if gate <= a < gate + at.problem.parts[GATE].size else 0):
                gap -= at.theta[other * width + a] / k
                subtract_entry(at, j * width + a, other * width + a, -precisions[a] / k)
            subtract_entry(at, j * width + a, j * width + a, precisions[a])
            at.sums.gradient[j * width + a] -= precisions[a] * gap
            value += 0.5 * precisions[a] * gap * gap
        return value


cdef class Tilt(Term):
    """-slopes . (coefficients - centre), for each component. Its owner may change both between climbs.

    A gain levels off at that of a move of 1 along the slopes, as what it stands for is bounded above.
    """

    cdef const double[::1] slopes

    def __init__(self, span, centre, slopes):
        Term.__init__(self, span, 1, centre)
        if len(slopes) != self.size:
            raise ValueError("slopes must have an entry for each of its part's.")
        self.slopes = slopes

    cdef double of_component(self, const Evaluation* at, Py_ssize_t j) noexcept nogil:
        cdef Direction d = self.direction(at, j, &self.slopes[0])
        cdef double gain = along(at, d), most = 0, share
        cdef Py_ssize_t a
        for a in range(self.size):
            gain -= self.slopes[a] * self.means[a]
            most += self.slopes[a] * self.slopes[a]
        if not gain > 0:
            subtract_slope(at, d, -1)
            return -gain
        most = sqrt(most)
        share = tanh(gain / most)
        subtract_slope(at, d, share * share - 1)
        subtract_outer(at, d, d, 2 * share * (1 - share * share) / most)
        return -most * share


cdef class Restriction(Term):
    """-weight / 2 * log(1 + trace(L' matrix L)), for a lower triangular L that is held row by row.

    Its owner may change both between climbs.
    """

    cdef const double[::1] held_weight
    cdef const double[:, ::1] matrix

    def __init__(self, span, weight, matrix):
        Term.__init__(self, span, 1, np.zeros(len(matrix) * (len(matrix) + 1) // 2))
        self.held_weight, self.matrix = weight, matrix

    cdef double of_component(self, const Evaluation* at, Py_ssize_t j) noexcept nogil:
        cdef Direction d = self.direction(at, j, &self.scratch[0])
        cdef Py_ssize_t a, b, c, q = self.matrix.shape[0]
        cdef double trace, slope, weight = self.held_weight[0] / at.problem.k
        for a in range(q):
            for b in range(a + 1):
                self.scratch[lower(a, b)] = 0
                for c in range(b, q):
                    self.scratch[lower(a, b)] += self.matrix[a, c] * at.theta[d.start + lower(c, b)]
        trace = along(at, d)
        slope = -weight / (1 + trace)
        subtract_slope(at, d, slope)
        subtract_outer(at, d, d, -2 * slope / (1 + trace))
        for a in range(q):
            for b in range(a + 1):
                for c in range(b, q):
                    subtract_entry(at, d.start + lower(a, b), d.start + lower(c, b),
                                   slope * self.matrix[a, c])
        return -weight * log1p(trace) / 2


cdef inline Py_ssize_t lower(Py_ssize_t row, Py_ssize_t column) noexcept nogil:
    return row * (row + 1) // 2 + column
