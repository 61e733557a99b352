# Rows that are known only to lie in an interval. The family treats them as exact, and then its log-density
# and derivatives on those rows are replaced by those of the interval's probability.

cdef double TRUSTED = 1e-8  # a row that no component gives this probability is integrated on its own

ctypedef struct Intervals:
    Probe probe
    Py_ssize_t count
    Py_ssize_t rows[BLOCK]  # the block's rows that are intervals
    const double* low
    const double* high
    double* moments  # by component, listed row and moment
    TailTable* tables


cdef Py_ssize_t intervals_size(Py_ssize_t k) noexcept nogil:
    """Their scratch, in doubles. It must start as zeros, and lasts from pass to pass."""
    return (PROBE_COLUMNS + 2) * STRIDE + k * (BLOCK * MOMENTS + sizeof(TailTable) // sizeof(double) + 1)


cdef void lay_out_intervals(Intervals* intervals, const Problem* problem, Order order,
                            double* scratch) noexcept nogil:
    lay_out_probe(&intervals.probe, problem, order, scratch)
    intervals.moments = scratch + (PROBE_COLUMNS + 2) * STRIDE
    intervals.tables = <TailTable*>(intervals.moments + problem.k * BLOCK * MOMENTS)


cdef inline double* moments_of(const Intervals* intervals, Py_ssize_t j, Py_ssize_t listed) noexcept nogil:
    return intervals.moments + (j * BLOCK + listed) * MOMENTS


cdef inline double inverse_unit(const Problem* problem, const Component* c, Py_ssize_t i) noexcept nogil:
    return c.kept[INVERSE_SIGMA * STRIDE + i] if problem.standardised else 1


cdef void observe_intervals(Intervals* intervals, const Problem* problem, Component* components,
                            Py_ssize_t start) noexcept nogil:
    """Replaces each component's density by the interval's probability, and keeps the moments."""
    cdef double highest[BLOCK]
    cdef Py_ssize_t i, j, listed, count = 0
    cdef Component* c
    intervals.low, intervals.high = problem.bounds + start, problem.bounds + problem.stride + start
    for i in range(components[0].n):
        intervals.rows[count], highest[count] = i, 0
        count += intervals.low[i] < intervals.high[i]
    intervals.count = count
    for j in range(problem.k if count else 0):
        c = &components[j]
        if not c.is_factored:
            fill(c.factor, 1, c.n)
            c.is_factored = True
        look_up_rows(intervals, problem, c, j, highest)
    for listed in range(count):
        i = intervals.rows[listed]
        for j in range(problem.k):
            if not highest[listed] > TRUSTED or components[j].factor[i] < 0:
                integrate_row(intervals, problem, &components[j], i, moments_of(intervals, j, listed))


cdef void look_up_rows(Intervals* intervals, const Problem* problem, Component* c, Py_ssize_t j,
                       double* highest) noexcept nogil:
    """Leaves a factor of -1 where the table does not serve."""
    cdef bint is_tabulated = intervals.probe.family.place == NULL and not (
        varies(c, SKEW) or varies(c, TAIL) or varies(c, SCALE) and not problem.standardised)
    cdef double* moments
    cdef double inverse
    cdef Py_ssize_t i, listed
    if is_tabulated:
        aim(&intervals.probe, c, 0, problem.standardised)
        is_tabulated = refresh_table(&intervals.tables[j], &intervals.probe)
    for listed in range(intervals.count):
        i, moments = intervals.rows[listed], moments_of(intervals, j, listed)
        inverse = inverse_unit(problem, c, i)
        if not (is_tabulated and look_up(&intervals.tables[j], (c.residual[i] + intervals.low[i]) * inverse,
                                         (c.residual[i] + intervals.high[i]) * inverse, moments)):
            c.factor[i] = -1
        elif moments[0] > TABLE_FLOOR:
            c.exponent[i], c.factor[i], highest[listed] = 0, moments[0], max(highest[listed], moments[0])
        else:
            c.exponent[i], c.factor[i] = -1e300, 1


cdef void integrate_row(Intervals* intervals, const Problem* problem, Component* c, Py_ssize_t i,
                        double* moments) noexcept nogil:
    cdef Probe* probe = &intervals.probe
    cdef double low = intervals.low[i], high = intervals.high[i], inverse = inverse_unit(problem, c, i)
    cdef double log_unit
    aim(probe, c, i, problem.standardised)
    if probe.family.place != NULL:
        log_unit = sum_interval(probe, c, i, low, high, moments)
    else:
        log_unit = integrate_interval(probe, (c.residual[i] + low) * inverse,
                                      (c.residual[i] + high) * inverse, (high - low) * inverse, moments)
    c.exponent[i], c.factor[i] = log_unit + scalar_log(moments[0]) if moments[0] > 0 else -1e300, 1


cdef void differentiate_intervals(const Intervals* intervals, const Problem* problem, const Component* c,
                                  Py_ssize_t j) noexcept nogil:
    cdef const Probe* probe = &intervals.probe
    cdef const double* moments
    cdef double slopes[4]
    cdef double rates[4]
    cdef double inverse
    cdef Py_ssize_t i, listed
    cdef int a, b, moment, count = probe.count
    rates[1] = rates[2] = rates[3] = 1
    for listed in range(intervals.count):
        i, moments = intervals.rows[listed], moments_of(intervals, j, listed)
        inverse, rates[0], moment = 1 / moments[0], inverse_unit(problem, c, i), 1 + count
        for a in range(count):
            slopes[a] = moments[1 + a] * inverse
            c.first[probe.parts[a] * STRIDE + i] = slopes[a] * rates[a]
        for a in range(count if probe.moments > moment else 0):
            for b in range(a, count):
                c.second[pair(probe.parts[a], probe.parts[b]) + i] = (
                    (moments[moment] * inverse - slopes[a] * slopes[b]) * rates[a] * rates[b])
                moment += 1
