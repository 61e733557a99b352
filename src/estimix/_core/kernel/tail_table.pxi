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

ctypedef struct Side:
    Py_ssize_t panels
    double ends[MOST_PANELS + 1]  # distances from the location, starting at 0
    double rates[MOST_PANELS]  # 2 / width
    double coefficients[MOST_PANELS * POWERS * MOMENTS]  # by panel, power and moment

ctypedef struct TailTable:
    int moments  # 0 until it is built
    double shape[6]
    Side sides[2]


cdef inline int padded_moments(int moments) noexcept nogil:
    return (moments + WIDTH - 1) // WIDTH * WIDTH


cdef void fit_panel(const Probe* probe, double unit, double* out) noexcept nogil:
    cdef double by_node[NODES][MOMENTS]
    cdef lanes series[POWERS]
    cdef lanes entry
    cdef int size = padded_moments(probe.moments), moment, node, power, higher
    for moment in range(size):
        for node in range(NODES):
            by_node[node][moment] = probe.terms[moment * NODES + node] * unit if moment < probe.moments else 0
    for moment from 0 <= moment < size by WIDTH:
        for power in range(POWERS):
            entry = splat(0)
            for node in range(NODES):
                entry += TO_SERIES[power * NODES + node] * load(&by_node[node][moment])
            series[power] = entry
        for power in range(POWERS):
            entry = splat(0)
            for higher from power <= higher < POWERS by 2:
                entry += TO_POWERS[higher * POWERS + power] * series[higher]
            store(out + power * size + moment, entry)


cdef bint build_side(Probe* probe, double direction, Side* side) noexcept nogil:
    """False if the density cannot be followed."""
    cdef Walk walk = begin_walk(probe, 0, direction)
    cdef double integrals[MOST_PANELS][MOMENTS]
    cdef double beyond[MOMENTS]
    cdef int size = padded_moments(probe.moments), moment
    cdef Py_ssize_t panel
    walk.log_unit = side.ends[0] = side.panels = 0
    fill(beyond, 0, MOMENTS)
    for panel in range(MOST_PANELS):
        if not next_panel(probe, &walk, INFINITY, TABLE_FIT, 100 * TABLE_FLOOR):
            return False
        fit_panel(probe, walk.width, side.coefficients + panel * POWERS * size)
        for moment in range(probe.moments):
            integrals[panel][moment] = panel_integral(probe, &walk, moment)
        side.panels, side.rates[panel] = panel + 1, 2 / walk.width
        side.ends[panel + 1] = walk.done + walk.width
        if remainder(probe, &walk) < TABLE_FLOOR:
            break
    else:
        add_rest(probe, &walk, beyond)
    for panel in range(side.panels - 1, -1, -1):
        for moment in range(probe.moments):
            side.coefficients[panel * POWERS * size + moment] += beyond[moment]
            beyond[moment] += integrals[panel][moment]
    for panel in range(side.panels + 1, MOST_PANELS + 1):
        side.ends[panel] = INFINITY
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


cdef inline bint add_tail(const Side* side, double distance, double sign, int size,
                          double* sums) noexcept nogil:
    """Adds sign times the moments beyond this distance. False if that is past the table's end."""
    cdef Py_ssize_t panel = 0, step = MOST_PANELS // 2
    cdef const double* coefficients
    cdef lanes t, square, even, odd
    cdef int moment, power
    if not distance < side.ends[side.panels]:
        return False
    while step:
        panel += step * (side.ends[panel + step] <= distance)
        step //= 2
    t = splat((distance - side.ends[panel]) * side.rates[panel] - 1)
    square = t * t
    for moment from 0 <= moment < size by WIDTH:
        coefficients = side.coefficients + panel * POWERS * size + moment
        even, odd = load(coefficients + NODES * size), splat(0)
        for power in range(NODES - 2, -1, -2):
            even = even * square + load(coefficients + power * size)
            odd = odd * square + load(coefficients + (power + 1) * size)
        store(sums + moment, load(sums + moment) + sign * (odd * t + even))
    return True


cdef inline bint look_up(const TailTable* table, double low, double high, double* sums) noexcept nogil:
    """The moments of an interval. False where a difference of tails cancels, or a heavy tail runs on."""
    cdef int size = padded_moments(table.moments)
    cdef bint is_above = low >= 0, is_covered
    cdef const Side* side = &table.sides[is_above]
    cdef double larger = 1, far = high if is_above else -low
    fill(sums, 0, size)
    if is_above or high <= 0:
        is_covered = add_tail(side, low if is_above else -high, 1, size, sums)
        larger = sums[0]
        is_covered &= add_tail(side, far, -1, size, sums) or far == INFINITY
    else:
        sums[0] = 1
        is_covered = add_tail(&table.sides[0], -low, -1, size, sums) or low == -INFINITY
        is_covered &= add_tail(&table.sides[1], high, -1, size, sums) or high == INFINITY
    if not is_covered and MOST_PANELS in (table.sides[0].panels, table.sides[1].panels):
        return False
    return sums[0] > 1e-3 * larger or larger < 1e3 * TABLE_FLOOR
