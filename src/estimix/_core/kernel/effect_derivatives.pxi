# The derivatives of a group's log-density under random effects, in the letters of effects.pxi.
#
# By Louis's identity, the Hessian is what the rows' would be on average if the effects were known, plus the
# variance of their scores. The first is a sum over rows, like any family's. The second, and all that concerns
# L, needs sums within each group.


cdef inline void emit_expected(const Effects* e, Py_ssize_t q) noexcept nogil:
    """The rows' derivatives in their predictors, averaged over the effects."""
    cdef const Block* block = e.run.rows
    cdef Component c = block.components[e.j]
    cdef const double* z = random_columns(block)
    cdef Py_ssize_t g, i, a, b, low, high, stride = block.problem.stride, lane = e.run.lane[0]
    cdef RowDerivatives row
    cdef Matrix Y
    cdef lanes r, precision, square, partial
    for g from 0 <= g < e.run.groups.n by WIDTH:
        low, high = rows_of(e.run, g)
        for a in range(q):
            for b in range(q):
                Y.at[a][b] = for_rows(lane, of_groups(e, q, KEPT_Y, a * q + b), g)
        for i from low <= i < high by ROW_MULTIPLE:
            r, precision = load(c.residual + i), load(c.precision + i)
            square = r * r
            for a in range(q):
                partial = Y.at[a][0] * load(z + i)
                for b in range(1, q):
                    partial += Y.at[a][b] * load(z + b * stride + i)
                square += partial * partial
            square *= 0.5 * precision
            row.first[LOCATION], row.first[SCALE] = precision * r, square - 0.5
            row.second[LOCATION][LOCATION], row.second[SCALE][SCALE] = -precision, -square
            row.second[LOCATION][SCALE] = -precision * r
            emit(&c, i, &row, LOCATION_AND_SCALE, c.order)


cdef inline void add_crossed(const Effects* e, Py_ssize_t q, const double* column,
                             double* out) noexcept nogil:
    """Adds each group's Z' times a column of the block to the q pieces of `out`."""
    cdef const double* z = random_columns(e.run.rows)
    cdef Py_ssize_t g, i, a, low, high, n = e.run.groups.n, stride = e.run.rows.problem.stride
    cdef Py_ssize_t lane = e.run.lane[0]
    cdef lanes sums[MOST_EFFECTS]
    if e.run.rows.start == e.run.starts[0]:
        fill(out, 0, q * n)
    for g from 0 <= g < n by WIDTH:
        low, high = rows_of(e.run, g)
        for a in range(q):
            sums[a] = splat(0)
        for i from low <= i < high by ROW_MULTIPLE:
            for a in range(q):
                sums[a] += load(column + i) * load(z + a * stride + i)
        for a in range(q):
            add_from_rows(lane, out + a * n, g, sums[a])


cdef inline void sum_crossed(const Effects* e, Py_ssize_t q) noexcept nogil:
    """Adds the block's part of `crossed` and `tilted`, which still hold the groups' weights."""
    cdef Block* block = e.run.rows
    cdef const Component* c = &block.components[e.j]
    cdef double* weight = common(block, WORK)
    cdef double* product = common(block, PLAIN)
    cdef Py_ssize_t a, at, count, p = block.problem.parts[LOCATION].size
    multiply(block.problem.weights + block.start, c.precision, block.n, weight)
    for at in range(list_columns(block, e.j, LOCATION, weight, block.products, block.right)):
        add_crossed(e, q, block.right[at].values, e.crossed + at * q * STRIDE)
    count = list_columns(block, e.j, SCALE, weight, block.products, block.right) if varies(c, SCALE) else 0
    for at in range(count):
        multiply(block.right[at].values, c.residual, block.n, product)
        add_crossed(e, q, product, e.crossed + (p + at) * q * STRIDE)
        for a in range(q):
            multiply(block.right[at].values, random_columns(block) + a * block.problem.stride, block.n,
                     product)
            add_crossed(e, q, product, e.tilted + at * q * q * STRIDE + a * q * e.run.groups.n)


# One register of groups, with what the derivatives in L have in common.
ctypedef struct Solved:
    Py_ssize_t g
    lanes weight  # the group's, times its share
    lanes inverse  # of the group's weight
    lanes u[MOST_EFFECTS]
    lanes v[MOST_EFFECTS]
    Matrix A
    Matrix C
    Matrix Y
    Matrix YA
    Matrix U  # A Y'C


cdef inline void accumulate(const Effects* e, Py_ssize_t entry, Py_ssize_t other,
                            lanes amount) noexcept nogil:
    """Adds to the second derivative in an entry of L and an earlier parameter of the component."""
    cdef double* place = e.curvature + (entry * e.run.rows.problem.width + other) * WIDTH
    store(place, load(place) + amount)


cdef inline void curve_in_factor(const Effects* e, Py_ssize_t q, const Solved* s) noexcept nogil:
    cdef Py_ssize_t a, b, c, d, offset = e.run.rows.problem.parts[<int>RANDOM].offset
    cdef Matrix N, explained
    times(&s.C, &s.C, LEFT, q, &N)
    times(&s.YA, &s.YA, LEFT, q, &explained)
    for a in range(q):
        for b in range(a + 1):
            for c in range(a + 1):
                for d in range(b + 1 if c == a else c + 1):
                    accumulate(e, packed(a, b), offset + packed(c, d), s.weight * (
                        s.u[a] * (s.u[c] * N.at[b][d] - s.v[d] * s.U.at[c][b])
                        + s.U.at[a][d] * (s.U.at[c][b] - s.v[b] * s.u[c])
                        - (s.A.at[a][c] - explained.at[a][c]) * (s.v[b] * s.v[d] + N.at[b][d])))


cdef inline void curve_in_coefficient(const Effects* e, Py_ssize_t q, const Solved* s, Py_ssize_t at,
                                      bint is_constant_scale) noexcept nogil:
    """Completes a coefficient's `crossed` and `pulled`, and adds their part of its curvature with L."""
    cdef Py_ssize_t a, b, n = e.run.groups.n, start = at * q * STRIDE + s.g
    cdef lanes crossed[MOST_EFFECTS]
    cdef lanes turned[MOST_EFFECTS]
    cdef lanes left[MOST_EFFECTS]
    cdef lanes right[MOST_EFFECTS]
    for a in range(q):
        crossed[a] = s.u[a] if is_constant_scale else s.inverse * load(e.crossed + start + a * n)
    apply(&s.Y, NEITHER, crossed, q, turned)
    apply(&s.YA, LEFT, turned, q, left)
    apply(&s.C, LEFT, turned, q, right)
    for a in range(q):
        store(e.crossed + start + a * n, turned[a])
        store(e.pulled + start + a * n, s.weight * turned[a])
        for b in range(a + 1):
            accumulate(e, packed(a, b), at, s.weight * ((left[a] - crossed[a]) * s.v[b] - right[b] * s.u[a]))


cdef inline void curve_in_scale(const Effects* e, Py_ssize_t q, const Solved* s, Py_ssize_t at,
                                bint is_constant) noexcept nogil:
    """The same for `tilted` and `weighted`: a coefficient of the scale also changes A."""
    cdef Py_ssize_t a, b, n = e.run.groups.n, start = at * q * q * STRIDE + s.g
    cdef Matrix tilted, half, whole, product
    for a in range(q):
        for b in range(q):
            tilted.at[a][b] = (s.A.at[a][b] if is_constant
                               else s.inverse * load(e.tilted + start + (a * q + b) * n))
    times(&tilted, &s.Y, RIGHT, q, &half)
    times(&s.Y, &half, NEITHER, q, &whole)
    times(&s.YA, &whole, LEFT, q, &product)
    for a in range(q):
        for b in range(q):
            store(e.tilted + start + (a * q + b) * n, whole.at[a][b])
            store(e.weighted + start + (a * q + b) * n, 0.5 * s.weight * whole.at[a][b])
            half.at[a][b] -= product.at[a][b]
    times(&half, &s.C, NEITHER, q, &product)
    for a in range(q):
        for b in range(a + 1):
            accumulate(e, packed(a, b), e.run.rows.problem.parts[SCALE].offset + at,
                       s.weight * product.at[a][b])


cdef inline void differentiate_groups(const Effects* e, Py_ssize_t q, double* scores) noexcept nogil:
    """Writes the groups' weighted scores in L. Any curvature is left in the arrays of `e`."""
    cdef const Block* groups = e.run.groups
    cdef const Predictor* scale = &e.run.rows.problem.parts[SCALE]
    cdef bint is_constant = scale.columns == NULL
    cdef Py_ssize_t g, a, b, at
    cdef Solved s
    for g from 0 <= g < groups.n by WIDTH:
        s.g, s.weight = g, load(common(groups, WEIGHT) + g) * load(own(groups, e.j, SHARE) + g)
        load_matrix(e, q, KEPT_A, g, &s.A)
        load_matrix(e, q, KEPT_C, g, &s.C)
        load_matrix(e, q, KEPT_Y, g, &s.Y)
        for a in range(q):
            s.u[a], s.v[a] = load(of_groups(e, q, KEPT_U, a) + g), load(of_groups(e, q, KEPT_V, a) + g)
        times(&s.Y, &s.A, NEITHER, q, &s.YA)
        times(&s.YA, &s.C, LEFT, q, &s.U)
        for a in range(q):
            for b in range(a + 1):
                store(scores + packed(a, b) * STRIDE + g, s.weight * (s.u[a] * s.v[b] - s.U.at[a][b]))
        if groups.order < EM_CURVATURE:
            continue
        s.inverse = load(common(groups, WORK) + g)
        curve_in_factor(e, q, &s)
        for at in range(scale.offset + scale.size):
            curve_in_coefficient(e, q, &s, at, is_constant and at >= scale.offset)
        for at in range(scale.size):
            curve_in_scale(e, q, &s, at, is_constant)


cdef void add_pieces(const Effects* e, const double* left, const double* right, Py_ssize_t pieces,
                     Py_ssize_t offset, Py_ssize_t count, Sums* sums) noexcept nogil:
    """Adds the products of two arrays' long columns to the Hessian of `count` consecutive parameters."""
    cdef const Block* block = e.run.rows
    cdef Py_ssize_t at, width = block.problem.width
    for at in range(count):
        block.left[at] = Column(left + at * pieces * STRIDE, e.j * width + offset + at)
        block.right[at] = Column(right + at * pieces * STRIDE, e.j * width + offset + at)
    add_products(block.left, count, block.right, count, True, pieces * e.run.groups.n, sums.hessian,
                 block.problem.k * width)


cdef void add_group_curvature(const Effects* e, Sums* sums) noexcept nogil:
    """Moves it from the arrays of `e` to the Hessian, and leaves the registers at zero."""
    cdef const Problem* problem = e.run.rows.problem
    cdef const Predictor* scale = &problem.parts[SCALE]
    cdef Py_ssize_t q = problem.effects, width = problem.width, offset = problem.parts[<int>RANDOM].offset
    cdef Py_ssize_t entry, other, first = e.j * width
    cdef double* place
    add_pieces(e, e.crossed, e.pulled, q, 0, scale.offset + scale.size, sums)
    add_pieces(e, e.tilted, e.weighted, q * q, scale.offset, scale.size, sums)
    for entry in range(packed(q, 0)):
        for other in range(offset + entry + 1):
            place = e.curvature + (entry * width + other) * WIDTH
            sums.hessian[(first + offset + entry) * problem.k * width + first + other] += total(load(place))
            store(place, splat(0))


cdef inline void differentiate_marginal(const Effects* e, Py_ssize_t q, Sums* sums) noexcept nogil:
    cdef const Run* run = e.run
    cdef Block* block = run.rows
    cdef Py_ssize_t position, entry, at, j = e.j, width = block.problem.width
    for position from run.starts[0] <= position < run.starts[run.bundles] by BLOCK:
        if is_long(run):
            visit_component(e, position)
            subtract_effects(e, q, own(run.groups, j, FACTOR))  # the densities are not wanted again
        emit_expected(e, q)
        add_shared_rows(run, j, sums)
        if block.order >= EM_CURVATURE:
            sum_crossed(e, q)
    at = j * width + run.counts[j]
    differentiate_groups(e, q, run.scores + at * STRIDE)
    for entry in range(packed(q, 0)):
        run.listed[at + entry] = Column(run.scores + (at + entry) * STRIDE,
                                        j * width + block.problem.parts[<int>RANDOM].offset + entry)
        sums.gradient[run.listed[at + entry].index] += weighted_sum(run.listed[at + entry].values, NULL,
                                                                    run.groups.n)
    run.counts[j] += packed(q, 0)
    if block.order >= EM_CURVATURE:
        add_group_curvature(e, sums)


cdef void sum_marginal_derivatives(const Run* run, Sums* sums) noexcept nogil:
    cdef Py_ssize_t j, q = run.rows.problem.effects
    cdef Effects e
    for j in range(run.rows.problem.k):
        e = effects_of(run, j)
        if q == 1:
            differentiate_marginal(&e, 1, sums)
        elif q == 2:
            differentiate_marginal(&e, 2, sums)
        else:
            differentiate_marginal(&e, q, sums)
