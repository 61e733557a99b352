# The binomial, measured from a probability q near y / n, so that large counts keep their digits.
# The response columns are y, n and q, and r = logit(q) - logit(p). The log-density is
# -y r - n log(1 - q + q exp(-r)). Where q > 1/2 the two terms would cancel, so successes and failures swap.

cdef enum:
    SURPLUS  # y - n p


cdef void binomial_density(Component* component) noexcept nogil:
    cdef Component c = component[0]
    cdef lanes r, y, n, share, q, rest, held, shrunk, excess, whole, log_whole, inverse, surplus
    cdef lanes half = splat(0.5), reach = splat(200)  # past which log(whole) is level or linear in r
    cdef Py_ssize_t i
    for i from 0 <= i < c.n by WIDTH:
        r, y, n, share = load(c.residual + i), response(&c, 0, i), response(&c, 1, i), response(&c, 2, i)
        r, y = if_less(half, share, -r, r), if_less(half, share, n - y, y)
        q = at_most(share, 1 - share)
        rest, held = 1 - q, at_least(at_most(-r, reach), -reach)
        shrunk = q * exp_and_excess(held, &excess)
        whole = rest + shrunk
        inverse = splat(1) / whole
        log_whole = log_given(whole, q * (excess + held)) + at_least(-r - reach, splat(0))
        store(c.exponent + i, -y * r - n * log_whole)
        store(c.precision + i, n * shrunk * inverse * rest * inverse)
        surplus = (y * rest - (n - y) * shrunk) * inverse
        keep(&c, SURPLUS, i, if_less(half, share, -surplus, surplus))


cdef void binomial_derivatives(Component* component) noexcept nogil:
    cdef Component c = component[0]
    cdef RowDerivatives row
    cdef Py_ssize_t i
    for i from 0 <= i < c.n by WIDTH:
        row.first[LOCATION] = kept(&c, SURPLUS, i)
        row.second[LOCATION][LOCATION] = -load(c.precision + i)
        emit(&c, i, &row, LOCATION_ALONE, c.order)


cdef void place_successes(const Component* row, Py_ssize_t at, const double* counts, double* residual,
                          double* columns, double* constant) noexcept nogil:
    cdef lanes n = splat(row.response[row.response_stride + at]), half = splat(0.5), y, q, inner, ends
    cdef double own = row.response[2 * row.response_stride + at]
    cdef Py_ssize_t i
    for i from 0 <= i < NODES by WIDTH:
        y = at_most(load(counts + i), n)
        q = at_most(at_least(y, half), n - half) / n
        inner = exact_poisson(y) + exact_poisson(n - y) - exact_poisson(n)
        ends = n * if_less(y, half, log1p(-q), log(q))
        store(columns + i, y)
        store(columns + STRIDE + i, n)
        store(columns + 2 * STRIDE + i, q)
        store(residual + i, row.residual[at] + log(q / (1 - q) * ((1 - own) / own)))
        inner = if_less(y * (n - y), half, ends, inner)
        store(constant + i, if_less(n, load(counts + i), splat(-1e300), inner))
