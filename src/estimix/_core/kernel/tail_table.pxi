# The moments of both tails as piecewise polynomials, for a component whose shape is the same on every row.
# A table is built once for each theta, and only if the shape has changed.

cdef enum:
    POWERS = NODES + 1

# The table's error is about 1e-13 of a tail, plus TABLE_FLOOR.
cdef double TABLE_FIT = 1e-11
cdef double TABLE_FLOOR = 1e-21

# From the density at the nodes to its integral from t to 1, as a Chebyshev series; and on to powers of t.
# Rounding would swamp the product of the two.
cdef double[POWERS * NODES] TO_SERIES = chebyshev.chebint(_to_chebyshev, lbnd=1, scl=-0.5).ravel()
cdef double[POWERS * POWERS] TO_POWERS = np.concatenate([
    np.pad(chebyshev.cheb2poly(row), (0, NODES - power))
    for power, row in enumerate(np.eye(POWERS))])

# A panel holds the terms at its nodes until a row first falls in it, and then its polynomials.
ctypedef struct Panel:
    double coefficients[POWERS * MOMENTS]  # by power and moment
    double beyond[MOMENTS]
    double rate  # 2 / width
    bint is_fitted

ctypedef struct Side:
    Py_ssize_t count
    double ends[MOST_PANELS + ROW_MULTIPLE + 1]  # distances from the location, starting at 0
    Panel panels[MOST_PANELS]

ctypedef struct TailTable:
    int moments  # 0 until it is built
    double shape[6]
    Side sides[2]


cdef inline int padded_moments(int moments) noexcept nogil:
    return (moments + WIDTH - 1) // WIDTH * WIDTH


cdef void fit_panel(Panel* panel, int moments) noexcept nogil:
    cdef double by_node[NODES][MOMENTS]
    cdef lanes series[POWERS]
    cdef lanes entry
    cdef int size = padded_moments(moments), moment, node, power, higher
    for moment in range(size):
        for node in range(NODES):
            by_node[node][moment] = panel.coefficients[moment * NODES + node] if moment < moments else 0
    for moment from 0 <= moment < size by WIDTH:
        for power in range(POWERS):
            entry = splat(0)
            for node in range(NODES):
                entry += TO_SERIES[power * NODES + node] * load(&by_node[node][moment])
            series[power] = entry * (2 / panel.rate)
        for power in range(POWERS):
            entry = load(panel.beyond + moment) if power == 0 else splat(0)
            for higher from power <= higher < POWERS by 2:
                entry += TO_POWERS[higher * POWERS + power] * series[higher]
            store(panel.coefficients + power * size + moment, entry)
    panel.is_fitted = True


cdef bint build_side(Probe* probe, double direction, Side* side) noexcept nogil:
    """False if the density cannot be followed."""
    cdef Walk walk = begin_walk(probe, 0, direction)
    cdef double beyond[MOMENTS]
    cdef Panel* panel
    cdef int moment
    cdef Py_ssize_t at
    walk.log_unit = side.ends[0] = 0
    fill(beyond, 0, MOMENTS)
    for at in range(MOST_PANELS):
        if not next_panel(probe, &walk, INFINITY, TABLE_FIT, 100 * TABLE_FLOOR):
            return False
        panel, side.count, side.ends[at + 1] = &side.panels[at], at + 1, walk.done + walk.width
        panel.rate, panel.is_fitted = 2 / walk.width, False
        memcpy(panel.coefficients, probe.terms, probe.moments * NODES * sizeof(double))
        for moment in range(MOMENTS):
            panel.beyond[moment] = panel_integral(probe, &walk, moment) if moment < probe.moments else 0
        if remainder(probe, &walk) < TABLE_FLOOR:
            break
    else:
        add_rest(probe, &walk, beyond)
    for at in range(side.count - 1, -1, -1):
        panel = &side.panels[at]
        for moment in range(MOMENTS):
            panel.beyond[moment], beyond[moment] = beyond[moment], beyond[moment] + panel.beyond[moment]
    fill(side.ends + side.count + 1, INFINITY, ROW_MULTIPLE)
    return True


cdef bint refresh_table(TailTable* table, Probe* probe) noexcept nogil:
    """Makes it the table of the probe's shape. False if there can be none."""
    cdef bint is_current = table.moments == probe.moments
    cdef int a
    for a in range(1, PARTS):
        if a != GATE and a != ZERO:
            is_current = is_current and table.shape[a] == probe.c.values[a][0]
            table.shape[a] = probe.c.values[a][0]
    if not is_current:
        is_current = build_side(probe, -1, &table.sides[0]) and build_side(probe, 1, &table.sides[1])
        table.moments = probe.moments * is_current
    return is_current


cdef inline bint add_tail(TailTable* table, double z, double sign, int registers, lanes* sums) noexcept nogil:
    """Adds sign times the cdf's moments at z, but for its 1 above zero. False past the table's end."""
    cdef Side* side = &table.sides[z > 0]
    cdef Panel* panel
    cdef const double* coefficients
    cdef double distance = fabs(z)
    cdef lanes t, square, even, odd, passed = splat(0)
    cdef Py_ssize_t at
    cdef int lane, power, size = registers * WIDTH
    for at from 0 <= at < side.count by WIDTH:
        passed += if_positive(distance - load(side.ends + 1 + at), splat(1))
    at = <Py_ssize_t>total(passed)
    if at == side.count:
        return False
    panel = &side.panels[at]
    if not panel.is_fitted:
        fit_panel(panel, table.moments)
    t = splat((distance - side.ends[at]) * panel.rate - 1)
    square, sign = t * t, sign * (1 - 2 * (z > 0))
    for lane in range(registers):
        coefficients = panel.coefficients + lane * WIDTH
        even, odd = load(coefficients + NODES * size), splat(0)
        for power in range(NODES - 2, -1, -2):
            even = even * square + load(coefficients + power * size)
            odd = odd * square + load(coefficients + (power + 1) * size)
        sums[lane] += sign * (odd * t + even)
    return True


cdef inline double look_up(TailTable* table, double low, double high, int registers,
                           double* out) noexcept nogil:
    """Writes an interval's moments, and returns its probability.

    That is -1 where a difference of tails cancels, or a heavy tail runs past the table's end.
    """
    cdef lanes sums[MOMENTS]
    cdef double larger, probability, whole = (high > 0) - (low > 0)
    cdef bint is_covered = True
    cdef int lane
    for lane in range(MOMENTS // WIDTH):
        sums[lane] = splat(0)
    if low > -INFINITY:
        is_covered = add_tail(table, low, -1, registers, sums)
    larger = fabs(first(sums[0]))
    if high < INFINITY:
        is_covered &= add_tail(table, high, 1, registers, sums)
    for lane in range(registers):
        store(out + lane * WIDTH, sums[lane])
    out[0] = probability = whole + first(sums[0])
    if not is_covered and MOST_PANELS in (table.sides[0].count, table.sides[1].count):
        return -1
    if larger < 1e3 * TABLE_FLOOR:
        return max(probability, 0.0)
    return probability if probability >= 1e-3 * larger else -1
