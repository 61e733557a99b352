# The log-density and its derivatives element by element, for the distribution functions.

from libc.math cimport NAN

cdef enum:
    X_ARGUMENT
    DF_ARGUMENT
    SKEW_ARGUMENT
    LOC_ARGUMENT
    SCALE_ARGUMENT
    ARGUMENTS


cdef inline lanes fetch(const Argument* argument, Py_ssize_t i) noexcept nogil:
    return load(argument.values + i) if argument.varies else splat(argument.values[0])


cdef inline void update_shape(Shape* shape, const Argument* arguments, Py_ssize_t i,
                              bint derivatives) noexcept nogil:
    shape.skew = fetch(arguments + SKEW_ARGUMENT, i)
    if i == 0 or arguments[DF_ARGUMENT].varies:
        set_tail(shape, splat(1) / fetch(arguments + DF_ARGUMENT, i), derivatives)


cdef void log_density_block(const Argument* arguments, Py_ssize_t n, double* out) noexcept nogil:
    """Three short loops, as the processor overlaps their iterations better than one long loop's."""
    cdef double z_values[BLOCK]
    cdef double factors[BLOCK]
    cdef Shape shape
    cdef Skewing skew
    cdef lanes z, scale, log_scale = splat(0)
    cdef Py_ssize_t i
    for i from 0 <= i < n by WIDTH:
        update_shape(&shape, arguments, i, False)
        scale = fetch(arguments + SCALE_ARGUMENT, i)
        if i == 0 or arguments[SCALE_ARGUMENT].varies:
            log_scale = log(scale)
        z = (fetch(arguments + X_ARGUMENT, i) - fetch(arguments + LOC_ARGUMENT, i)) / scale
        store(z_values + i, z)
        store(out + i, log_tail(z, log_spread(z, shape.tau), &shape) - log_scale)
    for i from 0 <= i < n by WIDTH:
        skew = skewing(fetch(arguments + SKEW_ARGUMENT, i) * load(z_values + i), False)
        store(factors + i, skew.factor)
        store(out + i, load(out + i) + skew.exponent)
    for i from 0 <= i < n by WIDTH:
        store(out + i, if_less(splat(1.7976931348623157e308), magnitude(load(z_values + i)), splat(-INFINITY),
                               load(out + i) + log(load(factors + i))))


cdef void derivative_block(const Argument* arguments, Py_ssize_t n, int order, double* out) noexcept nogil:
    """Writes columns, BLOCK apart: 4 first derivatives or 16 second ones, in (df, skew, loc, scale)."""
    cdef Shape shape
    cdef Slopes d
    cdef RowDerivatives row
    cdef lanes z, inverse
    cdef lanes rate[4]  # of each linear predictor in the user's parameter
    cdef int part[4]
    cdef lanes entry
    cdef Py_ssize_t i, a, b
    part[0], part[1], part[2], part[3] = TAIL, SKEW, LOCATION, SCALE
    for i from 0 <= i < n by WIDTH:
        update_shape(&shape, arguments, i, True)
        inverse = splat(1) / fetch(arguments + SCALE_ARGUMENT, i)
        z = (fetch(arguments + X_ARGUMENT, i) - fetch(arguments + LOC_ARGUMENT, i)) * inverse
        z = if_less(splat(1e150), magnitude(z), splat(NAN), z)  # z^2 overflows, and the results would mislead
        d = slopes(z, log_spread(z, shape.tau), skewing(shape.skew * z, True).mills, &shape, True, True, True)
        # At df = infinity these are multiplied by zero, and may have overflowed.
        d.t = if_less(splat(0), shape.tau, d.t, 0 * z)
        d.tt = if_less(splat(0), shape.tau, d.tt, 0 * z)
        d.zt = if_less(splat(0), shape.tau, d.zt, 0 * z)
        chain(&d, z, inverse, &row)
        rate[0] = -shape.tau * shape.tau
        rate[1] = rate[2] = splat(1)
        rate[3] = 2 * inverse
        for a in range(4):
            if order == 1:
                store(out + a * BLOCK + i, rate[a] * row.first[part[a]])
                continue
            for b in range(4):
                entry = rate[a] * rate[b] * row.second[min(part[a], part[b])][max(part[a], part[b])]
                if a == b == 0:
                    entry -= 2 * shape.tau * rate[0] * row.first[TAIL]
                elif a == b == 3:
                    entry -= inverse * rate[3] * row.first[SCALE]
                store(out + (4 * a + b) * BLOCK + i, entry)


cdef void density(const Argument* arguments, Py_ssize_t n, int order, double* out) noexcept nogil:
    """Writes 1, 4 or 16 columns of n values, for order 0, 1 or 2."""
    cdef double padded[ARGUMENTS][BLOCK]
    cdef double results[16 * BLOCK]
    cdef Argument block[ARGUMENTS]
    cdef Py_ssize_t start, rows, a, i
    for start from 0 <= start < n by BLOCK:
        rows = min(<Py_ssize_t>BLOCK, n - start)
        for a in range(ARGUMENTS):
            block[a] = arguments[a]
            if block[a].varies:
                block[a].values += start
                if rows < BLOCK:
                    for i in range(round_up(rows)):
                        padded[a][i] = block[a].values[min(i, rows - 1)]
                    block[a].values = padded[a]
        if order == 0:
            log_density_block(block, rows, results)
        else:
            derivative_block(block, rows, order, results)
        for a in range(1 << (2 * order)):
            memcpy(out + a * n + start, results + a * BLOCK, rows * sizeof(double))
