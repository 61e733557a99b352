# The probability P of an interval, and its derivatives, for any family, from the family's own two functions.
#
# With s and H the gradient and Hessian of the log-density, the moments are the integrals of f, f s and
# f (H + s s'). Over P, they give the gradient of log P, and its Hessian plus the gradient's outer product.
# Integrals run outward from the location, where the density is about at its highest.

from libc.math cimport fabs, fmax, fmin, isfinite
from libc.math cimport exp as scalar_exp
from libc.math cimport log as scalar_log
from libc.math cimport pow as scalar_pow

import numpy as np
from numpy.polynomial import chebyshev, legendre

cdef enum:
    MOMENTS = 16  # room for 1, four slopes and their ten pairs
    MOST_PANELS = 128
    MOST_REJECTIONS = 60
    PROBE_COLUMNS = 5 + MOST_RESPONSE_COLUMNS + KEPT + PARTS + PARTS * (PARTS + 1) // 2

_points, _weights = legendre.leggauss(NODES)
_to_chebyshev = np.linalg.inv(chebyshev.chebvander(_points, NODES - 1))
cdef double[NODES] NODE_POINTS = (_points + 1) / 2
cdef double[NODES] NODE_WEIGHTS = _weights / 2
cdef double[NODES] NEXT_TO_LAST_COEFFICIENT = _to_chebyshev[NODES - 2]
cdef double[NODES] LAST_COEFFICIENT = _to_chebyshev[NODES - 1]

# Gauss's rule squares the error of the polynomial through its nodes, so that need only be rough.
cdef double ROUGH_FIT = 1e-7
cdef double NEGLIGIBLE = 1e-18
cdef double POINT_LIKE = -1e11  # a log-density whose rounding hides its fall from node to node
cdef double MOST_COUNTS = 1e6

# One component's parameters on one row, set up to be evaluated at any NODES values of the response.
ctypedef struct Probe:
    const Family* family
    Component c
    int parts[4]  # those that are free
    int count
    int moments  # how many the order calls for
    double* residual
    double* response
    double* terms  # by moment, and then by node
    double* constant

# A walk outward, a panel at a time.
ctypedef struct Walk:
    double start
    double direction
    double done  # the distance to the current panel
    double width
    double next_width
    double log_unit  # the terms are over exp of this


cdef void lay_out_probe(Probe* probe, const Problem* problem, Order order, double* scratch) noexcept nogil:
    """`scratch` holds PROBE_COLUMNS + 2 columns."""
    cdef Component* c = &probe.c
    cdef int a
    probe.family, probe.count = &families[problem.family], 0
    probe.residual, probe.constant, probe.response = scratch, scratch + STRIDE, scratch + 5 * STRIDE
    c.n, c.residual, c.response, c.response_stride = NODES, probe.residual, probe.response, STRIDE
    c.exponent, c.factor, c.precision = scratch + 2 * STRIDE, scratch + 3 * STRIDE, scratch + 4 * STRIDE
    c.kept = probe.response + MOST_RESPONSE_COLUMNS * STRIDE
    c.first = c.kept + KEPT * STRIDE
    c.second, probe.terms = c.first + PARTS * STRIDE, scratch + PROBE_COLUMNS * STRIDE
    c.constants = probe.terms + STRIDE
    for a in range(PARTS):
        c.values[a], c.masks[a] = c.constants + (CONSTANTS + a) * ROW_MULTIPLE, 0
        c.free[a] = c.wanted[a] = problem.parts[a].free and a != GATE and a != ZERO
        if c.free[a]:
            probe.parts[probe.count] = a
            probe.count += 1
    probe.moments = 1 + (order != VALUE) * probe.count
    if order >= EM_CURVATURE:
        probe.moments += probe.count * (probe.count + 1) // 2


cdef void aim(Probe* probe, const Component* source, Py_ssize_t i, bint standardised) noexcept nogil:
    """At row i. A standardised family is given a sigma of 1."""
    cdef double value
    cdef int a
    for a in range(1, PARTS):
        if a != GATE and a != ZERO:
            value = 0 if a == SCALE and standardised else source.values[a][i & source.masks[a]]
            fill(probe.c.values[a], value, ROW_MULTIPLE)
    probe.c.is_first_block = True


cdef void evaluate_probe(Probe* probe, bint fully) noexcept nogil:
    """`fully` finds every derivative, however few moments are wanted."""
    cdef Component* c = &probe.c
    c.order = GRADIENT if probe.moments > 1 else VALUE
    if fully or probe.moments > 1 + probe.count:
        c.order = HESSIAN
    c.is_factored = False
    probe.family.density(c)
    if c.order != VALUE:
        probe.family.derivatives(c)
    c.is_first_block = False


cdef void fill_terms(const Probe* probe, double log_unit) noexcept nogil:
    cdef const Component* c = &probe.c
    cdef lanes gap, height, slope
    cdef Py_ssize_t i
    cdef int a, b, moment
    for i from 0 <= i < NODES by WIDTH:
        gap = load(c.exponent + i) - log_unit
        height = if_less(gap, splat(-200), splat(0), exp(gap))
        if c.is_factored:
            height *= load(c.factor + i)
        store(probe.terms + i, height)
        moment = 1 + probe.count
        for a in range(probe.count if probe.moments > 1 else 0):
            slope = load(c.first + probe.parts[a] * STRIDE + i)
            store(probe.terms + (1 + a) * NODES + i, if_positive(height, height * slope))
            for b in range(a, probe.count if probe.moments > moment else 0):
                store(probe.terms + moment * NODES + i, if_positive(height, height * (
                    load(c.second + pair(probe.parts[a], probe.parts[b]) + i)
                    + slope * load(c.first + probe.parts[b] * STRIDE + i))))
                moment += 1


cdef Walk begin_walk(Probe* probe, double start, double direction) noexcept nogil:
    """The first panel suits the density at its start, and cannot stride over a corner at the location."""
    cdef const Component* c = &probe.c
    cdef double reach[2]
    cdef int at
    fill(probe.residual, start, NODES)
    probe.residual[1] = 0
    evaluate_probe(probe, True)
    for at in range(2):
        reach[at] = 1 / (fabs(c.first[at]) / 3 + sqrt(fabs(c.second[at])) + 1e-300)
    return Walk(start, direction, 0, 0, fmin(reach[0], fmax(fabs(start), reach[1])), c.exponent[0])


cdef bint next_panel(Probe* probe, Walk* walk, double length, double tolerance, double floor) noexcept nogil:
    """Fills the terms on about the widest panel that a polynomial fits to this share of the density's mean.

    An error of `floor` in the integral is allowed too. False if no panel will do.
    """
    cdef double error, mean, allowed, growth
    cdef int _attempt, node
    walk.done += walk.width
    for _attempt in range(MOST_REJECTIONS):
        walk.width = fmin(walk.next_width, length - walk.done)
        for node in range(NODES):
            probe.residual[node] = walk.start + walk.direction * (walk.done + walk.width * NODE_POINTS[node])
        evaluate_probe(probe, False)
        fill_terms(probe, walk.log_unit)
        mean = weighted_sum(probe.terms, NODE_WEIGHTS, NODES)
        error = (fabs(weighted_sum(probe.terms, NEXT_TO_LAST_COEFFICIENT, NODES))
                 + fabs(weighted_sum(probe.terms, LAST_COEFFICIENT, NODES)) + 1e-15 * mean + 1e-300)
        allowed = tolerance * mean + floor / walk.width + 1e-300
        if not isfinite(error):
            return False
        growth = 0.85 * scalar_pow(allowed / error, 1.0 / (NODES - 2))
        walk.next_width = walk.width * fmax(0.2, fmin(3, growth))
        if error <= allowed:
            return True
    return False


cdef inline double panel_integral(const Probe* probe, const Walk* walk, int moment) noexcept nogil:
    return walk.width * weighted_sum(probe.terms + moment * NODES, NODE_WEIGHTS, NODES)


cdef inline double remainder(const Probe* probe, const Walk* walk) noexcept nogil:
    """About the most that lies beyond the current panel, even in a tail that falls as a power."""
    return probe.terms[NODES - 1] * (fabs(walk.start) + walk.done + walk.width)


cdef void add_rest(Probe* probe, const Walk* walk, double* sums) noexcept nogil:
    """Adds what lies beyond the walk, as if the density fell exponentially or as a power."""
    cdef double rate
    cdef int moment
    fill(probe.residual, walk.start + walk.direction * (walk.done + walk.width), NODES)
    evaluate_probe(probe, True)
    fill_terms(probe, walk.log_unit)
    rate = walk.direction * probe.c.first[0]
    rate -= probe.c.second[0] / rate
    for moment in range(probe.moments if rate > 0 else 0):
        sums[moment] += probe.terms[moment * NODES] / rate


cdef double integrate(Probe* probe, double start, double direction, double length,
                      double* sums) noexcept nogil:
    """The moments over this length, which may be infinite, in units of exp of the result."""
    cdef Walk walk = begin_walk(probe, start, direction)
    cdef int _panel, moment
    fill(sums, 0, MOMENTS)
    if not length > 0:
        return walk.log_unit
    for _panel in range(MOST_PANELS if walk.log_unit > POINT_LIKE else 0):
        if not next_panel(probe, &walk, length, ROUGH_FIT - 1e-14 * walk.log_unit, 1e-13 * sums[0]):
            walk.width = 0
            break
        for moment in range(probe.moments):
            sums[moment] += panel_integral(probe, &walk, moment)
        if walk.width >= length - walk.done or remainder(probe, &walk) < NEGLIGIBLE * sums[0]:
            return walk.log_unit
    add_rest(probe, &walk, sums)
    return walk.log_unit


cdef double merged(double* sums, double log_unit, const double* more, double more_unit) noexcept nogil:
    """Adds `more` to `sums`, each in its own unit. Returns the log of the sum's unit."""
    cdef double top = fmax(log_unit, more_unit)
    cdef double own = scalar_exp(log_unit - top), other = scalar_exp(more_unit - top)
    cdef int moment
    for moment in range(MOMENTS):
        sums[moment] = (own * sums[moment] if own > 0 else 0) + (other * more[moment] if other > 0 else 0)
    return top


cdef inline void complement(double* sums, double log_unit) noexcept nogil:
    """The moments of everything else. Over the whole line they are 1, 0, 0 and so on."""
    cdef double unit = scalar_exp(log_unit)
    cdef int moment
    for moment in range(MOMENTS):
        sums[moment] = (moment == 0) - (unit * sums[moment] if unit > 0 else 0)


cdef double integrate_interval(Probe* probe, double low, double high, double width,
                               double* sums) noexcept nogil:
    """`width` is high - low, with all its digits. Returns the log of the moments' unit."""
    cdef double more[MOMENTS]
    cdef double log_unit = -1e300
    if low >= 0 or high <= 0:
        return integrate(probe, low if low >= 0 else high, 1 if low >= 0 else -1, width, sums)
    if width < INFINITY and width < begin_walk(probe, 0, 1).next_width:
        return integrate(probe, low, 1, width, sums)
    # What lies outside keeps the digits of a probability near 1.
    fill(sums, 0, MOMENTS)
    if isfinite(low):
        log_unit = merged(sums, log_unit, more, integrate(probe, low, -1, INFINITY, more))
    if isfinite(high):
        log_unit = merged(sums, log_unit, more, integrate(probe, high, 1, INFINITY, more))
    complement(sums, log_unit)
    if sums[0] > 1e-2:
        return 0
    log_unit = integrate(probe, 0, -1, -low, sums)
    return merged(sums, log_unit, more, integrate(probe, 0, 1, high, more))


cdef double add_counts(Probe* probe, const Component* source, Py_ssize_t i, double low, double high,
                       double* sums) noexcept nogil:
    """The moments of the counts from low to high, in units of exp of the result."""
    cdef double counts[NODES]
    cdef double more[MOMENTS]
    cdef double* exponent = probe.c.exponent
    cdef double log_unit = -1e300, top, start = low
    cdef int node, moment
    fill(sums, 0, MOMENTS)
    fill(more, 0, MOMENTS)
    while start <= high and start - low < MOST_COUNTS:
        for node in range(NODES):
            counts[node] = start + node
        probe.family.place(source, i, counts, probe.residual, probe.response, probe.constant)
        evaluate_probe(probe, False)
        top = -1e299
        for node in range(NODES):
            exponent[node] = exponent[node] + probe.constant[node] if counts[node] <= high else -1e300
            top = fmax(top, exponent[node])
        fill_terms(probe, top)
        for moment in range(probe.moments):
            more[moment] = weighted_sum(probe.terms + moment * NODES, NULL, NODES)
        log_unit = merged(sums, log_unit, more, top)
        if exponent[NODES - 1] < log_unit - 48:
            break
        start += NODES
    return log_unit


cdef double sum_interval(Probe* probe, const Component* source, Py_ssize_t i, double low, double high,
                         double* sums) noexcept nogil:
    """An open upper end is found from the counts below it, unless too few digits are left."""
    if not isfinite(high):
        complement(sums, add_counts(probe, source, i, 0, low - 1, sums))
        if sums[0] > 1e-2:
            return 0
    return add_counts(probe, source, i, low, high, sums)
