# The gamma, with r = log(y / mean) and v = sigma^2 = 1 / shape. The log-density of log y is
# -log(2 pi v) / 2 - E(v) - (exp(r) - 1 - r) / v, for Stirling's error E.

cdef enum:
    GAMMA_EXCESS
    GAMMA_SLOPE  # of the normalising terms, in log v
    GAMMA_CURVE


cdef void gamma_density(Component* component) noexcept nogil:
    cdef Component c = component[0]
    cdef lanes log_variance, variance, excess
    cdef lanes shape = splat(0), constant = shape, slope = shape, curve = shape
    cdef Stirling error
    cdef Py_ssize_t i
    for i from 0 <= i < c.n by WIDTH:
        if i == 0 or varies(&c, SCALE):
            log_variance = part(&c, SCALE, i)
            variance = exp(at_most(log_variance, splat(300)))
            shape, error = splat(1) / variance, stirling(variance, c.order != VALUE)
            constant = -0.5 * log_variance - 0.9189385332046728 - error.value
            slope = -0.5 - variance * error.slope
            curve = -variance * (error.slope + variance * error.curve)
        exp_and_excess(load(c.residual + i), &excess)
        store(c.exponent + i, constant - shape * excess)
        store(c.precision + i, shape)
        keep(&c, GAMMA_EXCESS, i, excess)
        keep(&c, GAMMA_SLOPE, i, slope)
        keep(&c, GAMMA_CURVE, i, curve)


cdef void gamma_derivatives(Component* component) noexcept nogil:
    cdef Component c = component[0]
    cdef RowDerivatives row
    cdef lanes shape, excess
    cdef Py_ssize_t i
    for i from 0 <= i < c.n by WIDTH:
        shape, excess = load(c.precision + i), kept(&c, GAMMA_EXCESS, i)
        row.first[LOCATION] = shape * (excess + load(c.residual + i))
        row.first[SCALE] = kept(&c, GAMMA_SLOPE, i) + shape * excess
        row.second[LOCATION][LOCATION] = -shape - row.first[LOCATION]
        row.second[LOCATION][SCALE] = -row.first[LOCATION]
        row.second[SCALE][SCALE] = kept(&c, GAMMA_CURVE, i) - shape * excess
        emit(&c, i, &row, LOCATION_AND_SCALE, c.order)
    component.is_diagonal = True
