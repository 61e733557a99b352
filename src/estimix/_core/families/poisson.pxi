# The Poisson, measured from the model that fits each row exactly, so that a large count keeps its digits.
# The response column is the count, with a fraction in place of zero, and r = log(that / mean). The
# log-density is -y (exp(-r) - 1 + r), or -mean for a zero.

cdef enum:
    SHORTFALL  # mean - y


cdef inline lanes count_mean(lanes count, lanes residual, lanes* excess, lanes* shortfall) noexcept nogil:
    cdef lanes mean = count * exp_and_excess(-residual, excess)
    shortfall[0] = if_less(count, splat(1), mean, count * (excess[0] - residual))
    return mean


cdef void poisson_density(Component* component) noexcept nogil:
    cdef Component c = component[0]
    cdef lanes count, mean, excess, shortfall
    cdef Py_ssize_t i
    for i from 0 <= i < c.n by WIDTH:
        count = response(&c, 0, i)
        mean = count_mean(count, load(c.residual + i), &excess, &shortfall)
        store(c.exponent + i, -if_less(count, splat(1), mean, count * excess))
        store(c.precision + i, mean)
        keep(&c, SHORTFALL, i, shortfall)


cdef void poisson_derivatives(Component* component) noexcept nogil:
    cdef Component c = component[0]
    cdef RowDerivatives row
    cdef Py_ssize_t i
    for i from 0 <= i < c.n by WIDTH:
        row.first[LOCATION] = -kept(&c, SHORTFALL, i)
        row.second[LOCATION][LOCATION] = -load(c.precision + i)
        emit(&c, i, &row, LOCATION_ALONE, c.order)


cdef inline lanes exact_poisson(lanes y) noexcept nogil:
    """The log of the Poisson probability of y at a mean of y."""
    cdef lanes large = at_least(y, splat(1))
    return if_positive(y, -0.5 * log(6.283185307179586 * large) - stirling(1 / large, False).value)


cdef void place_counts(const Component* row, Py_ssize_t at, const double* counts, double* residual,
                       double* columns, double* constant) noexcept nogil:
    cdef lanes count
    cdef Py_ssize_t i
    for i from 0 <= i < NODES by WIDTH:
        count = at_least(load(counts + i), splat(0.5))
        store(columns + i, count)
        store(residual + i, row.residual[at] + log(count / splat(row.response[at])))
        store(constant + i, exact_poisson(load(counts + i)))
