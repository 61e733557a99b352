# The standard skew-t-normal density, g(z) = log[2 t(z) Phi(skew z)], and its derivatives: the only copy.
# The tail parameter is tau = 1 / df.

from libc.math cimport INFINITY

ctypedef struct Shape:
    lanes skew
    lanes tau
    lanes df
    lanes constant  # log of the t density's normalising constant
    lanes constant_t  # and its derivatives in tau
    lanes constant_tt

# 2 Phi(t) = exp(exponent) * factor, so that neither part underflows.
ctypedef struct Skewing:
    lanes exponent
    lanes factor
    lanes mills  # phi / Phi

# Derivatives of g in z, skew (s) and tau (t).
ctypedef struct Slopes:
    lanes z
    lanes s
    lanes t
    lanes zz
    lanes zs
    lanes zt
    lanes ss
    lanes tt
    lanes robustness  # the weight that the t density gives the row, (df + 1) / (df + z^2)
    lanes bend  # minus the second derivative of log Phi


cdef inline void set_tail(Shape* shape, lanes tau, bint derivatives) noexcept nogil:
    """Stirling's series holds to rounding for df >= 32. Below that, step down to df in twos."""
    cdef lanes zero = splat(0), one = splat(1), switch = splat(1.0 / 32)
    cdef lanes df = one / at_least(tau, splat(1e-300))
    cdef lanes t = if_less(switch, tau, one / (df + 32), tau), s = t * t
    cdef lanes value = -0.9189385332046728 + t * (
        -0.25 + s * (1.0 / 24 + s * (-0.05 + s * (17.0 / 112 + s * (-31.0 / 36 + s * (691.0 / 88))))))
    cdef lanes slope = -0.25 + s * (0.125 + s * (-0.25 + s * (1.0625 + s * (-7.75 + s * 86.375))))
    cdef lanes curve = t * (0.25 + s * (-1.0 + s * (6.375 + s * (-62.0 + s * (863.75 - s * 16383.0)))))
    cdef lanes above = one, below = one, in_df, in_df_twice, v, term
    cdef int step
    if any_less(switch, tau):
        in_df = -s * slope
        in_df_twice = s * t * (t * curve + 2 * slope)
        for step in range(16):
            v = df + <double>(2 * step)
            above *= v * (v + 2)
            below *= (v + 1) * (v + 1)
            if derivatives:
                term = one / (v * (v + 1) * (v + 2))
                in_df += term
                in_df_twice -= term * term * (3 * v * (v + 2) + 2)
        value = if_less(switch, tau, value + 0.5 * log(above / below), value)
        slope = if_less(switch, tau, -df * df * in_df, slope)
        curve = if_less(switch, tau, df * df * df * (df * in_df_twice + 2 * in_df), curve)
    shape.tau = tau
    shape.df = df
    shape.constant = value
    shape.constant_t = slope if derivatives else zero
    shape.constant_tt = curve if derivatives else zero


cdef inline lanes log_spread(lanes z, lanes tau) noexcept nogil:
    """log(1 + tau z^2), even where z^2 would overflow."""
    cdef lanes huge = splat(1e130), size = magnitude(z), capped = at_most(size, huge)
    cdef lanes result = log1p(tau * capped * capped)
    if any_less(huge, size):
        result += 2 * log(at_least(size, huge) / huge)
    return result


cdef inline lanes log_tail(lanes z, lanes spread, const Shape* shape) noexcept nogil:
    """The log of the t density, given spread = log_spread(z, tau)."""
    return shape.constant - 0.5 * if_less(shape.tau, splat(1e-200), z * z, (shape.df + 1) * spread)


cdef inline Skewing skewing(lanes t, bint derivatives) noexcept nogil:
    """One erfcx serves both tails."""
    cdef Skewing out
    cdef lanes zero = splat(0)
    cdef lanes scaled = erfcx(at_most(magnitude(t), splat(1e300)) * 0.7071067811865476)
    cdef lanes exponent = -0.5 * t * t
    # The floor is far below rounding, and keeps later products clear of slow subnormal numbers.
    cdef lanes bell = exp(at_least(exponent, splat(-200)))
    out.exponent = if_less(t, zero, exponent, zero)
    out.factor = if_less(t, zero, scaled, 2 - scaled * bell)
    out.mills = zero
    if derivatives:
        bell = if_less(exponent, splat(-200), zero, bell)
        out.mills = 0.7978845608028654 * if_less(t, zero, splat(1), bell) / out.factor
    return out


cdef inline void tail_slopes(lanes square, lanes spread, lanes w, const Shape* shape,
                             Slopes* d) noexcept nogil:
    """The derivatives in tau alone, given z^2 and w = 1 / (1 + u), for u = tau z^2.

    With L(u) = log1p(u) / u, the t kernel is -(1 + tau) z^2 L / 2. The ratios are z^2 L, z^4 L' and z^6 L''.
    """
    cdef lanes u = shape.tau * square, small = splat(0.125), df = shape.df
    cdef lanes curve = log_ratio_curvature(at_most(u, small)), gap = u * w - spread
    cdef lanes ratio = if_less(shape.tau, splat(1e-200), square, df * spread)
    cdef lanes ratio_u = if_less(u, small, -0.5 * square * square * (w * w + u * curve), df * df * gap)
    cdef lanes ratio_uu = if_less(u, small, square * square * square * curve,
                                  -df * df * df * ((u * w) * (u * w) + 2 * gap))
    d.t = shape.constant_t - 0.5 * (ratio + (1 + shape.tau) * ratio_u)
    d.tt = shape.constant_tt - ratio_u - 0.5 * (1 + shape.tau) * ratio_uu


cdef inline Slopes slopes(lanes z, lanes spread, lanes mills, const Shape* shape, bint heavy, bint skewed,
                          bint in_tau) noexcept nogil:
    """`heavy` and `skewed` may be false only where tau and skew are zero and held there."""
    cdef Slopes d
    cdef lanes zero = splat(0), one = splat(1), square = z * z, u = shape.tau * square, w = one
    cdef lanes t = shape.skew * z, inverse
    if heavy:
        w = one / (1 + u)
    d.robustness = (1 + shape.tau) * w
    d.z = -d.robustness * z
    d.zz = d.robustness * (1 - 2 * w)
    d.s = d.zs = d.ss = d.t = d.zt = d.tt = d.bend = zero
    if skewed:
        d.bend = mills * (mills + t)
        if any_less(t, splat(-150)):  # mills + t cancels; the asymptotic series is as good from here on
            inverse = one / (t * t)
            d.bend = if_less(t, splat(-150), 1 + inverse * (-1 + inverse * (6 - 50 * inverse)), d.bend)
        d.z += shape.skew * mills
        d.zz -= shape.skew * shape.skew * d.bend
        d.s = z * mills
        d.zs = mills - t * d.bend
        d.ss = -square * d.bend
    if in_tau:
        tail_slopes(square, spread, w, shape, &d)
        d.zt = z * w * ((square - 1) * w)
    return d


cdef inline void chain(const Slopes* d, lanes z, lanes inverse_sigma, RowDerivatives* out) noexcept nogil:
    """From g(z) to g((y - mu) / sigma) - log(sigma)."""
    chain_location_and_scale(z, d.z, d.zz, inverse_sigma, out)
    out.first[SKEW] = d.s
    out.first[TAIL] = d.t
    out.second[LOCATION][SKEW] = -inverse_sigma * d.zs
    out.second[LOCATION][TAIL] = -inverse_sigma * d.zt
    out.second[SCALE][SKEW] = -0.5 * z * d.zs
    out.second[SCALE][TAIL] = -0.5 * z * d.zt
    out.second[SKEW][SKEW] = d.ss
    out.second[TAIL][TAIL] = d.tt
    out.second[SKEW][TAIL] = splat(0)


cdef inline void m_step_curvature(const Slopes* d, lanes z, lanes inverse_sigma, lanes skew,
                                  RowDerivatives* row) noexcept nogil:
    """Newton's matrix for the M-step, less the terms that could turn a step downhill.

    The scale entry averages observed and expected curvature, which bounds the step from either side.
    """
    cdef lanes location = -skew * inverse_sigma, scale = -0.5 * skew * z  # slopes of skew * z
    row.second[LOCATION][LOCATION] = (
        -d.robustness * inverse_sigma * inverse_sigma - d.bend * location * location)
    row.second[SCALE][SCALE] = -0.25 * (d.robustness * z * z + 1) - d.bend * scale * scale
    row.second[LOCATION][SCALE] = -d.bend * location * scale
    row.second[LOCATION][SKEW] = -d.bend * location * z
    row.second[SCALE][SKEW] = -d.bend * scale * z


# Columns that the density keeps for its derivatives, after those of standardise().
cdef enum:
    SPREAD = 2
    MILLS = 3


cdef inline Shape first_shape(const Component* c) noexcept nogil:
    """The shape of the block's first rows. A constant one is worked out once a pass."""
    cdef Shape* shape = <Shape*>c.constants
    if c.is_first_block or varies(c, TAIL):
        set_tail(shape, part(c, TAIL, 0), c.free[TAIL] and c.order != VALUE)
    shape.skew = part(c, SKEW, 0)
    return shape[0]


cdef inline void move_shape(const Component* c, Py_ssize_t i, bint derivatives, Shape* shape) noexcept nogil:
    shape.skew = part(c, SKEW, i)
    if varies(c, TAIL):
        set_tail(shape, part(c, TAIL, i), derivatives)


cdef inline void add_student(const Component* c, bint varying) noexcept nogil:
    """Adds the log of the t density at the kept Z."""
    cdef Shape shape = first_shape(c)
    cdef double* exponent = c.exponent
    cdef double* own = c.kept
    cdef lanes z, spread
    cdef Py_ssize_t i, n = c.n
    if not is_active(c, TAIL):
        for i from 0 <= i < n by WIDTH:
            z = load(own + Z * STRIDE + i)
            store(exponent + i, load(exponent + i) + shape.constant - 0.5 * z * z)
        return
    for i from 0 <= i < n by WIDTH:
        if varying:
            move_shape(c, i, False, &shape)
        z = load(own + Z * STRIDE + i)
        spread = log_spread(z, shape.tau)
        store(own + SPREAD * STRIDE + i, spread)
        store(exponent + i, load(exponent + i) + log_tail(z, spread, &shape))


cdef void skew_t_normal_density(Component* c) noexcept nogil:
    cdef Component local = c[0]
    cdef Skewing skew
    cdef Py_ssize_t i
    standardise(&local)
    if varies(c, TAIL):
        add_student(&local, True)
    else:
        add_student(&local, False)
    c.is_factored = is_active(c, SKEW)
    if c.is_factored:
        for i from 0 <= i < local.n by WIDTH:
            skew = skewing(part(&local, SKEW, i) * kept(&local, Z, i), local.order != VALUE)
            store(local.exponent + i, load(local.exponent + i) + skew.exponent)
            store(local.factor + i, skew.factor)
            keep(&local, MILLS, i, skew.mills)


cdef inline void skew_t_normal_rows(const Component* c, Order order, bint skewed, bint in_tau,
                                    bint varying) noexcept nogil:
    """Its options are constants, so each loop does only its own work."""
    cdef Component local = c[0]
    cdef Shape shape = (<Shape*>c.constants)[0]
    cdef bint heavy = is_active(c, TAIL)
    cdef Slopes d
    cdef RowDerivatives row
    cdef lanes z, inverse
    cdef Py_ssize_t i
    for i from 0 <= i < local.n by WIDTH:
        if varying:
            move_shape(&local, i, True, &shape)
        z, inverse = kept(&local, Z, i), kept(&local, INVERSE_SIGMA, i)
        d = slopes(z, kept(&local, SPREAD, i), kept(&local, MILLS, i), &shape, heavy, skewed, in_tau)
        chain(&d, z, inverse, &row)
        if order == EM_CURVATURE:
            m_step_curvature(&d, z, inverse, shape.skew, &row)
        emit(&local, i, &row, LOCATION_AND_SCALE | skewed << SKEW | in_tau << TAIL, order)


cdef inline void skew_t_normal_case(const Component* c, Order order) noexcept nogil:
    if varies(c, SKEW) or varies(c, TAIL):
        skew_t_normal_rows(c, order, is_active(c, SKEW), True, True)
    elif is_active(c, SKEW):
        if c.wanted[TAIL]:
            skew_t_normal_rows(c, order, True, True, False)
        else:
            skew_t_normal_rows(c, order, True, False, False)
    elif c.wanted[TAIL]:
        skew_t_normal_rows(c, order, False, True, False)
    else:
        skew_t_normal_rows(c, order, False, False, False)


cdef void skew_t_normal_derivatives(Component* c) noexcept nogil:
    if c.order == HESSIAN:
        skew_t_normal_case(c, HESSIAN)
    elif c.order == EM_CURVATURE:
        c.is_diagonal = not is_active(c, SKEW)
        skew_t_normal_case(c, EM_CURVATURE)
    else:
        skew_t_normal_case(c, GRADIENT)
