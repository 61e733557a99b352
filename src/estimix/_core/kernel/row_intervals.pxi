# Rows that are known only to lie in an interval. The family treats them as exact, and then its log-density
# and derivatives on those rows are replaced by those of the interval's probability.

cdef double TRUSTED = 1e-8  # a row that no component gives this probability is integrated on its own
cdef double CLOSED_FORM = 1e-3  # a smaller probability has too few digits as a difference of two cdfs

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
        tabulate_rows(intervals, problem, c, j, highest)
    for listed in range(count):
        i = intervals.rows[listed]
        for j in range(problem.k):
            if not highest[listed] > TRUSTED or components[j].factor[i] < 0:
                integrate_row(intervals, problem, &components[j], i, moments_of(intervals, j, listed))


cdef inline void look_up_rows(const Intervals* intervals, const Problem* problem, const Component* c,
                              Py_ssize_t j, int registers, double* highest) noexcept nogil:
    cdef double inverse, probability
    cdef Py_ssize_t i, listed
    for listed in range(intervals.count):
        i = intervals.rows[listed]
        inverse = inverse_unit(problem, c, i)
        probability = look_up(&intervals.tables[j], (c.residual[i] + intervals.low[i]) * inverse,
                              (c.residual[i] + intervals.high[i]) * inverse, registers,
                              moments_of(intervals, j, listed))
        c.exponent[i], c.factor[i], highest[listed] = 0, probability, max(highest[listed], probability)
        if 0 <= probability <= TABLE_FLOOR:
            c.exponent[i], c.factor[i] = -1e300, 1


cdef void close_rows(const Intervals* intervals, Component* c, Py_ssize_t j, double* highest) noexcept nogil:
    """By the family's closed form, a register at a time. The moments are over the probability."""
    cdef const Probe* probe = &intervals.probe
    cdef RowDerivatives row
    cdef double probabilities[ROW_MULTIPLE]
    cdef double terms[MOMENTS][ROW_MULTIPLE]
    cdef double* moments
    cdef lanes residual, slope
    cdef Py_ssize_t i, listed, start = -WIDTH
    cdef int a, b, moment
    cdef bint is_sound
    for listed in range(intervals.count):
        i = intervals.rows[listed]
        if i >= start + WIDTH:
            start, moment = i - i % WIDTH, 1 + probe.count
            residual = load(c.residual + start)
            store(probabilities, probe.family.within(c, start, residual + load(intervals.low + start),
                                                     residual + load(intervals.high + start), &row))
            for a in range(probe.count if probe.moments > 1 else 0):
                slope = row.first[probe.parts[a]]
                store(terms[1 + a], slope)
                for b in range(a, probe.count if probe.moments > moment else 0):
                    store(terms[moment],
                          row.second[probe.parts[a]][probe.parts[b]] + slope * row.first[probe.parts[b]])
                    moment += 1
        moments, is_sound = moments_of(intervals, j, listed), probabilities[i - start] > CLOSED_FORM
        moments[0] = 1
        for moment in range(1, probe.moments):
            moments[moment] = terms[moment][i - start]
            is_sound &= isfinite(moments[moment]) != 0
        c.exponent[i], c.factor[i] = 0, probabilities[i - start] if is_sound else -1
        highest[listed] = max(highest[listed], c.factor[i])


cdef void tabulate_rows(Intervals* intervals, const Problem* problem, Component* c, Py_ssize_t j,
                        double* highest) noexcept nogil:
    """Leaves a factor of -1 where the table does not serve."""
    cdef bint has_table = intervals.probe.family.place == NULL and is_tabulated(problem)
    cdef int registers = padded_moments(intervals.probe.moments) // WIDTH
    cdef Py_ssize_t listed
    if has_table:
        aim(&intervals.probe, c, 0, problem.standardised)
        has_table = refresh_table(&intervals.tables[j], &intervals.probe)
    if not has_table and intervals.probe.family.within != NULL:
        close_rows(intervals, c, j, highest)
    elif not has_table:
        for listed in range(intervals.count):
            c.factor[intervals.rows[listed]] = -1
    elif registers == 1:  # as a constant, the count keeps the sums in registers
        look_up_rows(intervals, problem, c, j, 1, highest)
    elif registers == 2:
        look_up_rows(intervals, problem, c, j, 2, highest)
    elif registers == 4 and 4 * WIDTH <= MOMENTS:
        look_up_rows(intervals, problem, c, j, 4, highest)
    else:
        look_up_rows(intervals, problem, c, j, registers, highest)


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


cdef inline void write_derivatives(const Intervals* intervals, const Problem* problem, const Component* c,
                                   Py_ssize_t j, int count) noexcept nogil:
    cdef const double* moments
    cdef double* firsts[4]
    cdef double* seconds[4][4]
    cdef double slopes[4]
    cdef double inverse, rate, entry
    cdef bint is_curved = intervals.probe.moments > 1 + count
    cdef Py_ssize_t i, listed
    cdef int a, b, moment
    for a in range(count):
        firsts[a] = c.first + intervals.probe.parts[a] * STRIDE
        for b in range(a, count):
            seconds[a][b] = c.second + pair(intervals.probe.parts[a], intervals.probe.parts[b])
    for listed in range(intervals.count):
        i, moments = intervals.rows[listed], moments_of(intervals, j, listed)
        inverse, rate, moment = 1 / moments[0], inverse_unit(problem, c, i), 1 + count
        for a in range(count):
            slopes[a] = moments[1 + a] * inverse
            firsts[a][i] = slopes[a] * rate if a == 0 else slopes[a]  # the location's was for a sigma of 1
        if is_curved:
            for a in range(count):
                for b in range(a, count):
                    entry = moments[moment] * inverse - slopes[a] * slopes[b]
                    seconds[a][b][i] = entry * (rate if a == 0 else 1) * (rate if b == 0 else 1)
                    moment += 1


cdef void differentiate_intervals(const Intervals* intervals, const Problem* problem, const Component* c,
                                  Py_ssize_t j) noexcept nogil:
    """The number of parts is passed on as a constant, so that the loops over them are unrolled."""
    if intervals.probe.count == 1:
        write_derivatives(intervals, problem, c, j, 1)
    elif intervals.probe.count == 2:
        write_derivatives(intervals, problem, c, j, 2)
    elif intervals.probe.count == 3:
        write_derivatives(intervals, problem, c, j, 3)
    else:
        write_derivatives(intervals, problem, c, j, 4)
