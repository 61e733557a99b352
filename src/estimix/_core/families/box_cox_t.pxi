# The Box-Cox t. With r = log(y / mu) and the power v in the skew's place, z = (exp(v r) - 1) / (v sigma)
# is Student's t, cut off where y would be negative. The log-density of log y is
# v r - log(sigma) + log t(z) - log F(q), where F is the t's cdf and q = 1 / (sigma |v|).

from numpy.polynomial.laguerre import laggauss
from numpy.polynomial.legendre import leggauss

cdef enum:
    POWER_RATIO = 3  # exp(v r)
    POWER_SLOPE = 4  # the derivatives of z in v
    POWER_CURVE = 5
    MASS = 6  # F(q), and its derivatives in tau
    MASS_SLOPE = 7
    MASS_CURVE = 8

cdef enum:
    CUT_NODES = 24

cdef double[CUT_NODES] CUT_POINTS = (leggauss(CUT_NODES)[0] + 1) / 2
cdef double[CUT_NODES] CUT_WEIGHTS = leggauss(CUT_NODES)[1] / 2
cdef double CUT_REACH = 72  # of w^2, past which the integrand is below rounding
# Further out the mass is small, and a short Laguerre rule in w^2 / 2 has it to 1e-14. The rules have 8
# nodes and then 4, and serve from these values of w^2.
cdef double FAR_CUT = 14, REMOTE_CUT = 32
cdef double[12] FAR_POINTS = [2 * x for n in (8, 4) for x in laggauss(n)[0]]
cdef double[12] FAR_WEIGHTS = [w * 2.718281828459045 ** x for n in (8, 4) for x, w in zip(*laggauss(n))]
cdef double HEAVIEST_CLOSED = 1  # a larger tau costs F more digits than an interval can spare
cdef double[8] POWER_SERIES = [
    1.0 / 3, 1.0 / 4, 1.0 / 10, 1.0 / 36, 1.0 / 168, 1.0 / 960, 1.0 / 6480, 1.0 / 50400]


cdef inline lanes cut_point(const Component* c, Py_ssize_t i) noexcept nogil:
    cdef lanes power = at_least(magnitude(part(c, SKEW, i)), splat(1e-30))
    return at_most(kept(c, INVERSE_SIGMA, i) / power, splat(1e40))


cdef inline void uncut_mass(lanes q, const Shape* shape, bint in_tau, lanes* out) noexcept nogil:
    """F(q) and its two derivatives in tau, by quadrature in w, where w^2 = df log(1 + x^2 / df).

    In w the t density is exp(-w^2 / 2) times a smooth factor, however heavy its tail.
    """
    cdef lanes start = if_less(shape.tau, splat(1e-200), q * q, shape.df * log_spread(q, shape.tau))
    cdef lanes length, square, spread, excess, stretch, term, growth
    cdef Slopes d
    cdef int node, nodes = CUT_NODES, skipped = 0
    out[0], out[1], out[2] = splat(1), splat(0), splat(0)
    if not any_less(start, splat(CUT_REACH)):
        return
    start = at_most(start, splat(CUT_REACH))
    cdef bint is_far = not any_less(start, splat(FAR_CUT))
    if is_far:
        skipped, nodes = (0, 8) if any_less(start, splat(REMOTE_CUT)) else (8, 12)
    else:
        start = root(start)
        length = root(start * start + CUT_REACH) - start
    for node in range(skipped, nodes):
        if is_far:
            square = start + FAR_POINTS[node]
        else:
            square = start + length * CUT_POINTS[node]
            square *= square
        spread = at_least(shape.tau * square, splat(1e-100))
        growth = exp_and_excess(at_most(spread, splat(200)), &excess)
        stretch = 1 + excess / spread  # x^2 / w^2
        term = exp(shape.constant - 0.5 * square)
        if is_far:
            term *= FAR_WEIGHTS[node] * root((spread * stretch + 1) / (stretch * square))
        else:
            term *= CUT_WEIGHTS[node] * length * root(spread + 1 / stretch)
        out[0] -= term
        if in_tau:
            tail_slopes(square * stretch, shape.tau * square, 1 / growth, shape, &d)
            out[1] -= term * d.t
            out[2] -= term * (d.t * d.t + d.tt)


cdef inline lanes power_factors(lanes a, lanes* f) noexcept nogil:
    """z = r f(a) / sigma, for a = v r and f = expm1(a) / a, whose two derivatives cancel near zero.

    Writes all three, and returns exp(a).
    """
    cdef lanes excess, size = magnitude(a), near = splat(0.05), series = polynomial(a, POWER_SERIES, 8)
    cdef lanes ratio = exp_and_excess(a, &excess)
    f[0] = if_less(size, splat(1e-100), splat(1), (excess + a) / a)
    f[1] = if_less(size, near, 0.5 * (ratio - a * series), (ratio - f[0]) / a)
    f[2] = if_less(size, near, series, (ratio - 2 * f[1]) / a)
    return ratio


cdef void box_cox_t_density(Component* component) noexcept nogil:
    cdef Component c = component[0]
    cdef bint in_tau = c.order != VALUE and c.wanted[TAIL]
    cdef bint varying = varies(&c, SCALE) or varies(&c, SKEW) or varies(&c, TAIL)
    cdef lanes r, z, a, log_mass
    cdef lanes f[3]
    cdef lanes* mass = <lanes*>(<Shape*>c.constants + 1)
    cdef Shape shape
    cdef Py_ssize_t i
    standardise(&c)
    for i from 0 <= i < c.n by WIDTH:
        r, z = load(c.residual + i), kept(&c, Z, i)
        a = at_most(part(&c, SKEW, i) * r, splat(150))
        keep(&c, POWER_RATIO, i, power_factors(a, f))
        keep(&c, Z, i, z * f[0])
        keep(&c, POWER_SLOPE, i, z * r * f[1])
        keep(&c, POWER_CURVE, i, z * r * r * f[2])
        store(c.exponent + i, load(c.exponent + i) + a)
    add_student(&c, varies(&c, TAIL))
    shape, log_mass = (<Shape*>c.constants)[0], splat(0)
    for i from 0 <= i < c.n by WIDTH:
        if varying or i == 0 and c.is_first_block:
            move_shape(&c, i, in_tau, &shape)
            uncut_mass(cut_point(&c, i), &shape, in_tau, mass)
        if varying or i == 0:
            log_mass = log(mass[0])
        store(c.exponent + i, load(c.exponent + i) - log_mass)
        keep(&c, MASS, i, mass[0])
        keep(&c, MASS_SLOPE, i, mass[1])
        keep(&c, MASS_CURVE, i, mass[2])


cdef inline void subtract_cut(const Component* c, Py_ssize_t i, const Shape* shape,
                              RowDerivatives* row) noexcept nogil:
    """The derivatives of log F(q), through l = log q = -log(sigma) - log |v|."""
    cdef lanes q = cut_point(c, i), spread = log_spread(q, shape.tau), inverse = 1 / kept(c, MASS, i)
    cdef lanes zero = splat(0), log_height = log_tail(q, spread, shape)
    cdef Slopes d = slopes(q, spread, zero, shape, True, False, True)
    cdef lanes in_l = if_less(log_height, splat(-200), zero, q * exp(log_height) * inverse)
    cdef lanes in_ll = in_l * (1 + q * d.z - in_l), in_tau = kept(c, MASS_SLOPE, i) * inverse
    cdef lanes in_both = in_l * (d.t - in_tau)
    cdef lanes rate = if_less(magnitude(shape.skew), splat(1e-30), zero, -1 / shape.skew)  # of l in v
    row.first[SCALE] += 0.5 * in_l
    row.first[SKEW] -= rate * in_l
    row.first[TAIL] -= in_tau
    row.second[SCALE][SCALE] -= 0.25 * in_ll
    row.second[SCALE][SKEW] += 0.5 * rate * in_ll
    row.second[SCALE][TAIL] += 0.5 * in_both
    row.second[SKEW][SKEW] -= rate * rate * (in_ll + in_l)
    row.second[SKEW][TAIL] -= rate * in_both
    row.second[TAIL][TAIL] -= kept(c, MASS_CURVE, i) * inverse - in_tau * in_tau


cdef void box_cox_t_derivatives(Component* component) noexcept nogil:
    cdef Component c = component[0]
    cdef Shape shape = (<Shape*>c.constants)[0]
    cdef bint heavy = is_active(&c, TAIL)
    cdef RowDerivatives row
    cdef Slopes d
    cdef lanes r, z, rate, in_power, mixed, zero = splat(0)
    cdef Py_ssize_t i
    for i from 0 <= i < c.n by WIDTH:
        move_shape(&c, i, True, &shape)
        r, z, in_power = load(c.residual + i), kept(&c, Z, i), kept(&c, POWER_SLOPE, i)
        rate = kept(&c, POWER_RATIO, i) * kept(&c, INVERSE_SIGMA, i)  # of z in r
        d = slopes(z, kept(&c, SPREAD, i) if heavy else zero, zero, &shape, True, False, True)
        chain(&d, z, rate, &row)
        mixed = d.z + z * d.zz
        row.first[LOCATION] -= shape.skew
        row.first[SKEW] = r + d.z * in_power
        row.second[LOCATION][LOCATION] += d.z * shape.skew * rate
        row.second[LOCATION][SKEW] = -1 - rate * (d.zz * in_power + d.z * r)
        row.second[SCALE][SKEW] = -0.5 * in_power * mixed
        row.second[SKEW][SKEW] = d.zz * in_power * in_power + d.z * kept(&c, POWER_CURVE, i)
        row.second[SKEW][TAIL] = d.zt * in_power
        subtract_cut(&c, i, &shape, &row)
        emit(&c, i, &row, LOCATION_AND_SCALE | 1 << SKEW | 1 << TAIL, c.order)
    component.is_diagonal = True


cdef lanes add_end(const Component* c, Py_ssize_t i, lanes end, double sign, const Shape* shape,
                   RowDerivatives* row) noexcept nogil:
    """F(z) - 1/2 at this residual. Adds its derivatives, times sign."""
    cdef lanes zero = splat(0), one = splat(1), v = shape.skew, inverse = kept(c, INVERSE_SIGMA, i)
    cdef lanes side = if_less(end, zero, -one, one)
    # An infinite end is at the cut, to which a far residual comes within rounding, or else it is open.
    cdef lanes is_cut = if_less(v * side, splat(-1e-30), one, zero)
    cdef lanes is_finite = if_less(magnitude(end), splat(1e300), one, is_cut)
    cdef lanes r = if_positive(is_finite, if_less(v * end, splat(-60), -60 / v, end))
    cdef lanes f[3]
    cdef lanes mass[3]
    if not any_less(zero, is_finite):
        return 0.5 * side
    cdef lanes rate = inverse * power_factors(at_most(v * r, splat(150)), f)
    cdef lanes z = inverse * r * f[0], in_power = inverse * r * r * f[1], spread = log_spread(z, shape.tau)
    uncut_mass(magnitude(z), shape, c.order != VALUE and c.wanted[TAIL], mass)
    cdef lanes value = side * if_less(zero, is_finite, mass[0] - 0.5, splat(0.5))
    if c.order == VALUE:
        return value
    cdef Slopes d = slopes(z, spread, zero, shape, True, False, True)
    cdef lanes height = sign * is_finite * exp(at_least(log_tail(z, spread, shape), splat(-600)))
    cdef lanes in_location = -rate * height, in_scale = -0.5 * z * height, in_skew = in_power * height
    cdef lanes mixed = 1 + z * d.z
    row.first[LOCATION] += in_location
    row.first[SCALE] += in_scale
    row.first[SKEW] += in_skew
    row.first[TAIL] += sign * side * is_finite * mass[1]
    row.second[LOCATION][LOCATION] -= in_location * (v + d.z * rate)
    row.second[LOCATION][SCALE] -= 0.5 * in_location * mixed
    row.second[LOCATION][SKEW] += in_location * (r + d.z * in_power)
    row.second[LOCATION][TAIL] += in_location * d.t
    row.second[SCALE][SCALE] -= 0.5 * in_scale * mixed
    row.second[SCALE][SKEW] -= 0.5 * in_skew * mixed
    row.second[SCALE][TAIL] += in_scale * d.t
    row.second[SKEW][SKEW] += height * inverse * r * r * r * f[2] + in_skew * d.z * in_power
    row.second[SKEW][TAIL] += in_skew * d.t
    row.second[TAIL][TAIL] += sign * side * is_finite * mass[2]
    return value


cdef lanes box_cox_t_within(const Component* c, Py_ssize_t i, lanes low, lanes high,
                            RowDerivatives* row) noexcept nogil:
    cdef Shape shape = (<Shape*>c.constants)[0]
    cdef int a, b
    move_shape(c, i, c.order != VALUE, &shape)
    for a in range(PARTS):
        row.first[a] = splat(0)
        for b in range(a, PARTS):
            row.second[a][b] = splat(0)
    cdef lanes share = add_end(c, i, high, 1, &shape, row) - add_end(c, i, low, -1, &shape, row)
    cdef lanes inverse = 1 / share
    if c.order != VALUE:
        for a in range(PARTS):
            row.first[a] *= inverse
        for a in range(PARTS):
            for b in range(a, PARTS):
                row.second[a][b] = row.second[a][b] * inverse - row.first[a] * row.first[b]
        subtract_cut(c, i, &shape, row)
    return if_less(splat(HEAVIEST_CLOSED), shape.tau, splat(-1), share / kept(c, MASS, i))
