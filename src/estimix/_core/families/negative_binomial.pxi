# The negative binomial with variance m + a m^2, in a form that is the Poisson's at a = 0, and smooth there.
# With d = m - y, g = 1 / (1 + a y), u = a d g, L(u) = log1p(u) / u and Stirling's error E, it is
# y log1p(d / (y + a m y)) - d g L(u) + log(g) / 2 + E(a g) - E(a), less the Poisson's term in y alone.

cdef enum:
    MEAN = 1
    LOG_STRETCH = 2  # log1p(u)
    DISPERSION_SLOPE = 3  # of the last three terms
    DISPERSION_CURVE = 4


cdef inline lanes whole_count(lanes count) noexcept nogil:
    return if_less(count, splat(1), splat(0), count)


cdef void negative_binomial_density(Component* component) noexcept nogil:
    cdef Component c = component[0]
    cdef lanes count, y, a, r, mean, excess, d, g, h, u, stretch, ratio, gain, one = splat(1)
    cdef bint derivatives = c.order != VALUE and c.wanted[SCALE]
    cdef Stirling own, base
    cdef Py_ssize_t i
    for i from 0 <= i < c.n by WIDTH:
        count, a = at_least(response(&c, 0, i), splat(1e-10)), part(&c, SCALE, i)
        # Beyond these ratios of mean to count, powers of d would overflow.
        r = at_most(at_least(load(c.residual + i), splat(-150)), splat(600))
        mean = count_mean(count, r, &excess, &d)
        y = whole_count(count)
        g, h = one / (1 + a * y), one / (1 + a * mean)
        u, ratio = a * d * g, h / count
        stretch = log_given((1 + a * mean) * g, u)
        gain = y * log_given(mean * ratio * (1 + a * y), d * ratio)
        store(c.exponent + i, gain - d * g * if_less(magnitude(u), splat(1e-200), one, stretch / u))
        store(c.precision + i, mean * h)
        keep(&c, SHORTFALL, i, d)
        keep(&c, MEAN, i, mean)
        keep(&c, LOG_STRETCH, i, stretch)
    base = stirling(part(&c, SCALE, 0), derivatives)
    for i from 0 <= i < c.n by WIDTH:
        y, a = whole_count(response(&c, 0, i)), part(&c, SCALE, i)
        if varies(&c, SCALE):
            base = stirling(a, derivatives)
        g = one / (1 + a * y)
        own = stirling(a * g, derivatives)
        store(c.exponent + i, load(c.exponent + i) + ((own.value - base.value) - 0.5 * log1p(a * y)))
        keep(&c, DISPERSION_SLOPE, i, g * (g * own.slope - 0.5 * y) - base.slope)
        keep(&c, DISPERSION_CURVE, i,
             g * g * (0.5 * y * y + g * (g * own.curve - 2 * y * own.slope)) - base.curve)


cdef void negative_binomial_derivatives(Component* component) noexcept nogil:
    cdef Component c = component[0]
    cdef RowDerivatives row
    cdef lanes y, a, mean, d, g, h, u, w, inverse, gap, slope, curve, series, is_near, one = splat(1)
    cdef Py_ssize_t i
    for i from 0 <= i < c.n by WIDTH:
        y, a = whole_count(response(&c, 0, i)), part(&c, SCALE, i)
        mean, d = kept(&c, MEAN, i), kept(&c, SHORTFALL, i)
        g, h = one / (1 + a * y), one / (1 + a * mean)
        u, w = a * d * g, h * (1 + a * y)
        # L' and L'', whose closed forms cancel on (-1/64, 1/8).
        is_near, inverse = magnitude(u - 0.0546875) - 0.0703125, one / u
        series, gap = log_ratio_curvature(at_most(u, one)), u * w - kept(&c, LOG_STRETCH, i)
        slope = if_less(is_near, splat(0), -0.5 * (w * w + u * series), gap * inverse * inverse)
        curve = if_less(is_near, splat(0), series, -(w * w + 2 * gap * inverse * inverse) * inverse)
        row.first[LOCATION] = -d * h
        row.first[SCALE] = kept(&c, DISPERSION_SLOPE, i) - d * g * d * g * slope
        row.second[LOCATION][LOCATION] = -mean * h * w
        row.second[LOCATION][SCALE] = d * h * mean * h
        row.second[SCALE][SCALE] = (
            kept(&c, DISPERSION_CURVE, i) + d * g * d * g * (2 * y * g * slope - d * g * g * curve))
        emit(&c, i, &row, LOCATION_AND_SCALE, c.order)
    component.is_diagonal = True
