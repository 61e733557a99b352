"""The log-probability that the standardised skew-t-normal lies beyond a point, away from zero.

It is found by Gauss-Legendre quadrature of the density kernel. Where many points share their
parameters, it is interpolated from a table whose panels are filled as they are first needed.
"""

from libc.math cimport INFINITY, M_LN2, M_PI, cos, exp, fabs, fmax, fmin, hypot, ldexp, log, log1p, sqrt
from libc.stdint cimport uint64_t
from libc.string cimport memcpy, memset

from estimix._core.dispatch cimport current
from estimix._core.kernel.interface cimport Argument

from numpy.polynomial.legendre import leggauss

cdef enum:
    NODES = 16
    GAP_NODES = 6
    FRACTION_BITS = 52 - PANEL_BITS

# Sixteen nodes integrate to rounding error a panel over which the log-density falls by 16 along a
# line, or one 3.5 standard deviations wide, or one no wider than its distance from a singularity.
cdef double MAX_FALL = 16.0
cdef double MAX_DEVIATIONS = 3.5
cdef double GAP_SHARE = 1.0 / 16  # of such a panel, which six nodes integrate as well
cdef double NEARLY_ALL = -0.1  # the log of a tail past which its digits are in the small remainder
cdef double SATURATED = 8.5  # Phi rounds to 1 from here on
cdef double NEGLIGIBLE = 1e-17
# Below this log-density, density / slope gives the log of the tail to rounding error, whereas a
# panel's nodes would soon be too close to tell apart.
cdef double ASYMPTOTIC = -1e10
cdef double FARTHEST = 1e307
cdef double LARGEST_SKEW = 1e300  # keeps slopes finite
cdef double TABLE_END = ldexp(1.0, PANELS >> PANEL_BITS)

cdef double[NODES] GAUSS_NODES = (leggauss(NODES)[0] + 1) / 2
cdef double[NODES] GAUSS_WEIGHTS = leggauss(NODES)[1] / 2
cdef double[GAP_NODES] GAP_POINTS = (leggauss(GAP_NODES)[0] + 1) / 2
cdef double[GAP_NODES] GAP_WEIGHTS = leggauss(GAP_NODES)[1] / 2
cdef double[POINTS] CHEBYSHEV_POINTS = [(1 - cos(M_PI * (i + 0.5) / POINTS)) / 2 for i in range(POINTS)]


cdef void set_tail(Tail* tail, double df, double skew, bint is_tabulated) noexcept nogil:
    tail.df = df
    tail.skew = fmax(-LARGEST_SKEW, fmin(skew, LARGEST_SKEW))
    tail.unit = fmin(sqrt(df), 1 / fmax(1.0, fabs(tail.skew)))
    tail.is_tabulated = is_tabulated
    if is_tabulated:
        memset(tail.is_built, 0, PANELS)


cdef double log_beyond(Tail* tail, double distance, double* hazard) noexcept nogil:
    """log P(Z > distance), for distance >= 0. Writes minus its derivative to hazard, unless that is NULL."""
    cdef double position = 1 + distance / tail.unit
    cdef double value
    if tail.is_tabulated and position < TABLE_END and distance > 0:
        return interpolate(tail, position, hazard)
    value = integrate(tail, distance)
    if hazard != NULL:
        hazard[0] = exp(log_density_at(tail, tail.skew, distance) - value) if value > -INFINITY else 0.0
    return value


# Quadrature


cdef double integrate(const Tail* tail, double distance) noexcept nogil:
    if distance == 0 and tail.skew == 0:
        return -M_LN2
    cdef double outer = log_integral(tail, tail.skew, distance, INFINITY)
    if outer < NEARLY_ALL:
        return outer
    cdef double inner = exp(log_integral(tail, -tail.skew, 0.0, INFINITY))
    if distance > 0:
        inner += exp(log_integral(tail, tail.skew, 0.0, distance))
    return log1p(-inner)


cdef double log_integral(const Tail* tail, double skew, double start, double stop) noexcept nogil:
    """The log of the density's integral, panel by panel until the rest is negligible or has a series."""
    cdef double points[NODES]
    cdef double values[NODES]
    cdef double log_first = log_density_at(tail, skew, start)
    cdef double u = start, total = 0.0, width, shift, term = 0.0, log_unit, panel
    cdef int i
    if log_first < ASYMPTOTIC:
        return log_first - log(steepness(tail.df, skew, start)) if log_first > -INFINITY else -INFINITY
    log_unit = log(fmin(panel_width(tail, skew, start), stop - start))
    while u < stop:
        if stop == INFINITY and has_series(tail.df, skew, u):
            shift = log(u) - log(tail.df) - log_unit
            total += exp(log_density_at(tail, skew, u) - log_first + shift) * student_series(tail.df, u)
            break
        width = fmin(panel_width(tail, skew, u), stop - u)
        for i in range(NODES):
            points[i] = u + width * GAUSS_NODES[i]
        log_densities(tail, skew, points, NODES, values)
        shift, panel = log(width) - log_unit, 0.0
        for i in range(NODES):
            term = exp(values[i] - log_first + shift)
            panel += GAUSS_WEIGHTS[i] * term
        total += panel
        u += width
        if not term * (longest_remainder(tail.df, skew, u) / width) > NEGLIGIBLE * total:
            break
    return log_first + log_unit + log(total)


cdef inline double steepness(double df, double skew, double u) noexcept nogil:
    """A close upper bound on how fast the log-density falls at u."""
    cdef double student = (1 + 1 / df) / (1 / u + u / df)
    return student + skew * (skew * u - 0.8) if skew < 0 else student


cdef inline double panel_width(const Tail* tail, double skew, double u) noexcept nogil:
    cdef double df = tail.df
    cdef double reach = fmax(u, fmin(1.0, sqrt(df)) if skew * u > SATURATED else tail.unit)
    cdef double root_curvature = hypot(sqrt((1 + 1 / df) / (1 + u / df * u)), fmin(skew, 0.0))
    return fmin(reach, fmin(MAX_FALL / steepness(df, skew, u), MAX_DEVIATIONS / root_curvature))


cdef inline double longest_remainder(double df, double skew, double u) noexcept nogil:
    """A bound on the integral beyond u, divided by the density at u."""
    cdef double student = 1 / u + u / df
    return fmin(student, -1.3 / skew) if skew < 0 else 2 * student


cdef inline bint has_series(double df, double skew, double u) noexcept nogil:
    """Whether the density beyond u is a multiple of Student's, and its series converges quickly."""
    return ((skew == 0 or skew * u > SATURATED) and u / df * u >= 1) or u > FARTHEST


cdef double student_series(double df, double u) noexcept nogil:
    """P(T > u) / (t(u) u / df), which is 2F1((df + 1) / 2, 1; df / 2 + 1; df / (df + u^2))."""
    cdef double x = 1 / (1 + u / df * u), lower = df / 2 + 1, term = 1.0, total = 1.0
    while term > NEGLIGIBLE:
        term *= x * (1 - 0.5 / lower)
        total += term
        lower += 1
    return total


cdef inline void log_densities(const Tail* tail, double skew, const double* points, Py_ssize_t n,
                               double* out) noexcept nogil:
    cdef double loc = 0.0, scale = 1.0
    cdef Argument arguments[5]
    arguments[0], arguments[1] = Argument(points, n > 1), Argument(&tail.df, False)
    arguments[2], arguments[3] = Argument(&skew, False), Argument(&loc, False)
    arguments[4] = Argument(&scale, False)
    current().density(arguments, n, 0, out)


cdef inline double log_density_at(const Tail* tail, double skew, double u) noexcept nogil:
    cdef double value
    log_densities(tail, skew, &u, 1, &value)
    return value


# The table. A float's leading bits number the panels of 1 + distance / unit, so they widen with distance.


cdef double interpolate(Tail* tail, double position, double* hazard) noexcept nogil:
    cdef uint64_t bits
    memcpy(&bits, &position, sizeof(bits))
    cdef Py_ssize_t panel = (bits >> FRACTION_BITS) - (1023 << PANEL_BITS)
    cdef uint64_t whole = <uint64_t>1 << FRACTION_BITS
    cdef double fraction = <double><long long>(bits & (whole - 1)) / whole
    if not tail.is_built[panel]:
        build_panel(tail, panel)

    cdef const double* differences = tail.table[panel]
    cdef double value = differences[POINTS - 1], slope = 0.0
    cdef int i
    for i in range(POINTS - 2, -1, -1):
        if hazard != NULL:
            slope = slope * (fraction - CHEBYSHEV_POINTS[i]) + value
        value = value * (fraction - CHEBYSHEV_POINTS[i]) + differences[i]
    if hazard != NULL:
        hazard[0] = -slope / table_step(tail, panel)
    return value


cdef inline double table_step(const Tail* tail, Py_ssize_t panel) noexcept nogil:
    return tail.unit * (<long long>1 << (panel >> PANEL_BITS)) / (1 << PANEL_BITS)


cdef void integrate_each(const Tail* tail, const double* distances, double* out) noexcept nogil:
    """`integrate` at a panel's rising points. Each adds the short gap before the next, where it can."""
    cdef double nodes[(POINTS - 1) * GAP_NODES]
    cdef double values[(POINTS - 1) * GAP_NODES]
    cdef double gap, share, added = 0.0, known = integrate(tail, distances[POINTS - 1])
    cdef double widest = GAP_SHARE * fmin(panel_width(tail, tail.skew, distances[0]),
                                          panel_width(tail, tail.skew, distances[POINTS - 1]))
    cdef int i, j
    for i in range(POINTS - 1):
        for j in range(GAP_NODES):
            nodes[i * GAP_NODES + j] = distances[i] + (distances[i + 1] - distances[i]) * GAP_POINTS[j]
    log_densities(tail, tail.skew, nodes, (POINTS - 1) * GAP_NODES, values)
    out[POINTS - 1] = known
    for i in range(POINTS - 2, -1, -1):
        gap, share = distances[i + 1] - distances[i], 0.0
        for j in range(GAP_NODES):
            share += GAP_WEIGHTS[j] * exp(values[i * GAP_NODES + j] - known)
        added += gap * share
        out[i] = known + log1p(added)
        if not (gap <= widest and out[i] < NEARLY_ALL):
            out[i] = known = integrate(tail, distances[i])
            added = 0.0


cdef void build_panel(Tail* tail, Py_ssize_t panel) noexcept nogil:
    """Newton's divided differences through the panel's Chebyshev points."""
    cdef double* differences = tail.table[panel]
    cdef double step = table_step(tail, panel)
    cdef double start = step * ((1 << PANEL_BITS) + (panel & ((1 << PANEL_BITS) - 1))) - tail.unit
    cdef double distances[POINTS]
    cdef int i, order
    for i in range(POINTS):
        distances[i] = start + step * CHEBYSHEV_POINTS[i]
    integrate_each(tail, distances, differences)
    for order in range(1, POINTS):
        for i in range(POINTS - 1, order - 1, -1):
            differences[i] -= differences[i - 1]
            differences[i] /= CHEBYSHEV_POINTS[i] - CHEBYSHEV_POINTS[i - order]
    tail.is_built[panel] = True
