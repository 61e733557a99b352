# Normal rows whose groups have normal random effects, which are integrated out. docs/mathematics.md derives
# the formulas, in the same letters.
#
# A group's rows have precisions W, residuals e and random columns Z, and its effects have covariance L L'.
# Let A = Z'WZ, let C be lower triangular with C'C = inv(I + L'AL), and let Y = C L'. Given the rows, the
# effects have covariance Y'Y and mean b = L v, where v = C'Y Z'We. The rows are swept for those sums, then
# for r = e - Z b, and then for the derivatives.
#
# Two choices keep the digits where the effects dwarf the errors: the log-density is taken from r, not from
# e'We - b'Z'We, and Y'Y is never formed.
#
# `q`, the number of effects, is passed down so that the loops unroll where it is a constant.

cdef double LOG_TWO_PI = 1.8378770664093453

# Each lane has a matrix of its own.
ctypedef struct Matrix:
    lanes at[MOST_EFFECTS][MOST_EFFECTS]

# What each component keeps for each group: three matrices, and three vectors.
cdef enum:
    KEPT_A
    KEPT_C
    KEPT_Y
    KEPT_U  # Z'We at first, and then u = Z'Wr
    KEPT_V
    KEPT_B

# One component on one run. In the last five arrays, a coefficient has one long column, made of pieces that
# have an entry for each group.
ctypedef struct Effects:
    const Run* run
    Py_ssize_t j
    const double* factor  # L, row by row
    double* kept
    double* curvature  # registers: each entry of L, by each parameter of the component
    double* crossed  # P: Z'WX for the location's coefficients, and Z'W diag(r) H for the scale's
    double* pulled  # Y P, times the group's weight and share. `crossed` then becomes Y P too
    double* tilted  # Z'W diag(h) Z, for each column h of the scale
    double* weighted  # Y `tilted` Y' / 2, times the weight and share. `tilted` is turned likewise


cdef inline Py_ssize_t packed(Py_ssize_t a, Py_ssize_t b) noexcept nogil:
    """The place of an entry in a lower triangle, row by row."""
    return a * (a + 1) // 2 + b


cdef Py_ssize_t effects_size(const Problem* problem) noexcept nogil:
    cdef Py_ssize_t q = problem.effects, m = packed(q, 0), width = problem.width
    cdef Py_ssize_t columns = problem.k * 3 * q * (q + 1) + 2 * q * (width + q * problem.parts[SCALE].size)
    return columns * STRIDE + m * width * ROW_MULTIPLE


cdef Effects effects_of(const Run* run, Py_ssize_t j) noexcept nogil:
    cdef const Problem* problem = run.rows.problem
    cdef Py_ssize_t q = problem.effects, tilts = q * q * problem.parts[SCALE].size * STRIDE
    cdef Effects e
    e.run, e.j, e.factor = run, j, parameters(run.rows, j, RANDOM)
    e.kept = run.effects + j * 3 * q * (q + 1) * STRIDE
    e.crossed = run.effects + problem.k * 3 * q * (q + 1) * STRIDE
    e.pulled = e.crossed + q * problem.width * STRIDE
    e.tilted = e.pulled + q * problem.width * STRIDE
    e.weighted, e.curvature = e.tilted + tilts, e.tilted + 2 * tilts
    return e


cdef inline double* of_groups(const Effects* e, Py_ssize_t q, int what, Py_ssize_t entry) noexcept nogil:
    return e.kept + (entry + (what * q if what < KEPT_U else 3 * q + what - KEPT_U) * q) * STRIDE


cdef inline void load_matrix(const Effects* e, Py_ssize_t q, int what, Py_ssize_t g,
                             Matrix* out) noexcept nogil:
    cdef Py_ssize_t a, b
    for a in range(q):
        for b in range(q):
            out.at[a][b] = load(of_groups(e, q, what, a * q + b) + g)


cdef inline void load_factor(const Effects* e, Py_ssize_t q, Matrix* out) noexcept nogil:
    cdef Py_ssize_t a, b
    for a in range(q):
        for b in range(q):
            out.at[a][b] = splat(e.factor[packed(a, b)] if b <= a else 0)


cdef enum Transposed:
    NEITHER
    LEFT
    RIGHT


cdef inline void times(const Matrix* left, const Matrix* right, Transposed which, Py_ssize_t q,
                       Matrix* out) noexcept nogil:
    cdef Py_ssize_t a, b, c
    cdef lanes entry, term
    for a in range(q):
        for b in range(q):
            for c in range(q):
                term = ((left.at[c][a] if which == LEFT else left.at[a][c])
                        * (right.at[b][c] if which == RIGHT else right.at[c][b]))
                entry = term if c == 0 else entry + term
            out.at[a][b] = entry


cdef inline void apply(const Matrix* matrix, Transposed which, const lanes* vector, Py_ssize_t q,
                       lanes* out) noexcept nogil:
    cdef Py_ssize_t a, c
    cdef lanes entry, term
    for a in range(q):
        for c in range(q):
            term = (matrix.at[c][a] if which == LEFT else matrix.at[a][c]) * vector[c]
            entry = term if c == 0 else entry + term
        out[a] = entry


cdef inline lanes invert_root(Matrix* matrix, Py_ssize_t q, Matrix* out) noexcept nogil:
    """The inverse of the Cholesky factor of I + `matrix`, which is overwritten. Returns that determinant."""
    cdef Py_ssize_t a, b, c
    cdef lanes entry, determinant = splat(1)
    for a in range(q):
        for b in range(a + 1):
            entry = matrix.at[a][b]
            for c in range(b):
                entry -= matrix.at[a][c] * matrix.at[b][c]
            if b < a:
                matrix.at[a][b] = entry * out.at[b][b]
        determinant *= 1 + entry
        out.at[a][a] = 1 / root(1 + entry)
        for b in range(a):
            entry = matrix.at[a][b] * out.at[b][b]
            for c in range(b + 1, a):
                entry += matrix.at[a][c] * out.at[c][b]
            out.at[a][b], out.at[b][a] = -entry * out.at[a][a], splat(0)
    return determinant


cdef inline (Py_ssize_t, Py_ssize_t) rows_of(const Run* run, Py_ssize_t g) noexcept nogil:
    """Where the register of groups from g starts and stops in the block. Its rows are ROW_MULTIPLE apart."""
    cdef const Py_ssize_t* starts = run.starts + <size_t>g // ROW_MULTIPLE
    return (max(starts[0] - run.rows.start, 0) + <size_t>g % ROW_MULTIPLE,
            min(starts[1] - run.rows.start, run.rows.n))


cdef inline const double* random_columns(const Block* block) noexcept nogil:
    return block.problem.parts[<int>RANDOM].columns + block.start


cdef inline lanes inverse_weight(const Run* run, Py_ssize_t g) noexcept nogil:
    """Rows' weights include their group's, which is no part of W."""
    cdef lanes weight = load(common(run.groups, WEIGHT) + g)
    return if_positive(weight, 1 / weight) if run.groups.is_weighted else splat(1)


cdef void visit_component(const Effects* e, Py_ssize_t position) noexcept nogil:
    """Leaves the residuals and precisions of the block that starts here."""
    cdef Block* block = e.run.rows
    cdef Component* c = &block.components[e.j]
    cdef Py_ssize_t i
    move_to(e.run, position)
    predict_component(block, e.j)
    if varies(c, SCALE):
        for i from 0 <= i < c.n by WIDTH:
            store(c.precision + i, exp(-part(c, SCALE, i)))
    else:
        fill(c.precision, first(exp(-part(c, SCALE, 0))), c.n)


cdef inline void add_projections(const Effects* e, Py_ssize_t q) noexcept nogil:
    """Adds the block's part of A and of Z'We."""
    cdef const Block* block = e.run.rows
    cdef const double* z = random_columns(block)
    cdef const double* weights = block.problem.weights + block.start
    cdef const double* precisions = block.components[e.j].precision
    cdef const double* residuals = block.components[e.j].residual
    cdef Py_ssize_t g, i, a, b, low, high, stride = block.problem.stride, lane = e.run.lane[0]
    cdef Matrix sums
    cdef lanes projected[MOST_EFFECTS]
    cdef lanes weight, weighted
    for g from 0 <= g < e.run.groups.n by WIDTH:
        low, high = rows_of(e.run, g)
        for a in range(q):
            projected[a] = splat(0)
            for b in range(a + 1):
                sums.at[a][b] = splat(0)
        for i from low <= i < high by ROW_MULTIPLE:
            weight = load(weights + i) * load(precisions + i)
            for a in range(q):
                weighted = weight * load(z + a * stride + i)
                projected[a] += weighted * load(residuals + i)
                for b in range(a + 1):
                    sums.at[a][b] += weighted * load(z + b * stride + i)
        for a in range(q):
            add_from_rows(lane, of_groups(e, q, KEPT_U, a), g, projected[a])
            for b in range(a + 1):
                add_from_rows(lane, of_groups(e, q, KEPT_A, a * q + b), g, sums.at[a][b])


cdef inline void solve_effects(const Effects* e, Py_ssize_t q) noexcept nogil:
    """From the sums to all that is kept. Starts SHARE with the terms that have no sum over rows."""
    cdef const Block* groups = e.run.groups
    cdef Matrix L, A, C, Y, half, whole
    cdef lanes projected[MOST_EFFECTS]
    cdef lanes work[MOST_EFFECTS]
    cdef lanes v[MOST_EFFECTS]
    cdef lanes means[MOST_EFFECTS]
    cdef lanes inverse, deviance
    cdef Py_ssize_t g, a, b
    load_factor(e, q, &L)
    for g from 0 <= g < groups.n by WIDTH:
        inverse = inverse_weight(e.run, g)
        for a in range(q):
            projected[a] = inverse * load(of_groups(e, q, KEPT_U, a) + g)
            for b in range(a + 1):
                A.at[a][b] = A.at[b][a] = inverse * load(of_groups(e, q, KEPT_A, a * q + b) + g)
        times(&A, &L, NEITHER, q, &half)
        times(&L, &half, LEFT, q, &whole)
        deviance = log(invert_root(&whole, q, &C))
        times(&C, &L, RIGHT, q, &Y)
        apply(&Y, NEITHER, projected, q, work)
        apply(&C, LEFT, work, q, v)
        apply(&L, NEITHER, v, q, means)
        apply(&A, NEITHER, means, q, work)
        for a in range(q):
            deviance += v[a] * v[a]
            store(of_groups(e, q, KEPT_U, a) + g, projected[a] - work[a])
            store(of_groups(e, q, KEPT_V, a) + g, v[a])
            store(of_groups(e, q, KEPT_B, a) + g, means[a])
            for b in range(q):
                store(of_groups(e, q, KEPT_A, a * q + b) + g, A.at[a][b])
                store(of_groups(e, q, KEPT_C, a * q + b) + g, C.at[a][b])
                store(of_groups(e, q, KEPT_Y, a * q + b) + g, Y.at[a][b])
        store(own(groups, e.j, SHARE) + g, -0.5 * deviance * load(common(groups, WEIGHT) + g))


cdef inline void subtract_effects(const Effects* e, Py_ssize_t q, double* densities) noexcept nogil:
    """Turns the block's residuals into r, and adds their weighted log-densities to their groups'."""
    cdef const Block* block = e.run.rows
    cdef Component c = block.components[e.j]
    cdef const double* z = random_columns(block)
    cdef const double* weights = block.problem.weights + block.start
    cdef Py_ssize_t g, i, a, low, high, stride = block.problem.stride, lane = e.run.lane[0]
    cdef lanes means[MOST_EFFECTS]
    cdef lanes r, deviance, constant = splat(LOG_TWO_PI)
    for g from 0 <= g < e.run.groups.n by WIDTH:
        low, high = rows_of(e.run, g)
        deviance = splat(0)
        for a in range(q):
            means[a] = for_rows(lane, of_groups(e, q, KEPT_B, a), g)
        for i from low <= i < high by ROW_MULTIPLE:
            r = load(c.residual + i)
            for a in range(q):
                r -= means[a] * load(z + a * stride + i)
            store(c.values[LOCATION] + i, r)
            deviance += load(weights + i) * (r * r * load(c.precision + i) + (part(&c, SCALE, i) + constant))
        add_from_rows(lane, densities, g, -0.5 * deviance)


cdef inline void integrate_effects(const Effects* e, Py_ssize_t q, Sums* sums) noexcept nogil:
    cdef const Run* run = e.run
    cdef Py_ssize_t position, a
    for a in range(q * q):
        fill(of_groups(e, q, KEPT_A, a), 0, run.groups.n)
    for a in range(q):
        fill(of_groups(e, q, KEPT_U, a), 0, run.groups.n)
    for position from run.starts[0] <= position < run.starts[run.bundles] by BLOCK:
        visit_component(e, position)
        add_projections(e, q)
        if run.rows.problem.moments:
            load_weights(run.rows, run.rows.n)
            add_moments(run.rows, e.j, sums)
    solve_effects(e, q)
    for position from run.starts[0] <= position < run.starts[run.bundles] by BLOCK:
        if is_long(run):
            visit_component(e, position)
        subtract_effects(e, q, own(run.groups, e.j, SHARE))


cdef void sum_marginal_densities(const Run* run, Sums* sums) noexcept nogil:
    """Leaves each group's log-density, times its weight, in SHARE."""
    cdef Py_ssize_t j, q = run.rows.problem.effects
    cdef Effects e
    for j in range(run.rows.problem.k):
        e = effects_of(run, j)
        if q == 1:
            integrate_effects(&e, 1, sums)
        elif q == 2:
            integrate_effects(&e, 2, sums)
        else:
            integrate_effects(&e, q, sums)
