# The likelihood pass: the mixture's log-likelihood and derivatives, summed over blocks of rows.
#
# With a_j = log f_j + logit_j, a row gives logsumexp(a) - logsumexp(logit). If r = softmax(a) and s_j is the
# gradient of a_j, the first term has gradient r_j s_j and Hessian
# [j = l] r_j (Hessian of a_j + s_j s_j') - (r_j s_j)(r_l s_l)'.

from libc.math cimport exp as scalar_exp

# Scratch columns that each component keeps for a block.
cdef enum:
    RESIDUAL  # z
    INVERSE_SIGMA
    SPREAD
    MILLS
    FACTOR
    SHARE  # the exponent of the density, and then the responsibility r
    LOGIT  # and then the proportion
    KEPT

# Scratch columns that the components use in turn.
cdef enum:
    ONES = 0
    WEIGHT = 1
    WORK = 2
    FIRST = 3  # by part: weight * r * s
    PLAIN = 8  # by part: r * s
    SECOND = 13  # by pair of parts
    COMMON = 38

ctypedef struct Block:
    const Problem* problem
    const double* theta
    Order order
    Py_ssize_t start
    Py_ssize_t n  # rows, padded
    Shape* shapes
    double* common
    double* kept
    double* products  # `width` + 1 columns
    double* scores  # `width` columns for each component but the last
    Column* left
    Column* right
    Column* earlier  # the filled columns of `scores`
    Py_ssize_t earlier_count


cdef Py_ssize_t scratch_size(const Problem* problem) noexcept nogil:
    """In doubles, for a 64-byte aligned buffer."""
    cdef Py_ssize_t k = problem.k, width = problem.width
    return k * 6 * ROW_MULTIPLE + (COMMON + k * KEPT + k * width + 1) * STRIDE + 2 * (k + 2) * (width + 1)


cdef void lay_out(Block* block, double* scratch) noexcept nogil:
    cdef Py_ssize_t k = block.problem.k, width = block.problem.width
    block.shapes = <Shape*>scratch
    block.common = scratch + k * 6 * ROW_MULTIPLE
    block.kept = block.common + COMMON * STRIDE
    block.products = block.kept + k * KEPT * STRIDE
    block.scores = block.products + (width + 1) * STRIDE
    block.left = <Column*>(block.scores + (k - 1) * width * STRIDE)
    block.right = block.left + width + 1
    block.earlier = block.right + width + 1


cdef inline double* common(const Block* block, Py_ssize_t column) noexcept nogil:
    return block.common + column * STRIDE


cdef inline double* kept(const Block* block, Py_ssize_t j, Py_ssize_t column) noexcept nogil:
    return block.kept + (j * KEPT + column) * STRIDE


cdef inline const double* parameters(const Block* block, Py_ssize_t j, int part) noexcept nogil:
    return block.theta + j * block.problem.width + block.problem.parts[part].offset


cdef inline bint is_free(const Block* block, Py_ssize_t j, int part) noexcept nogil:
    """The first component's logit is the reference for the others."""
    return block.problem.parts[part].free and not (part == GATE and j == 0)


cdef inline bint is_active(const Block* block, Py_ssize_t j, int part) noexcept nogil:
    return block.problem.parts[part].free or parameters(block, j, part)[0] != 0


cdef void predict(const Block* block, Py_ssize_t j, int part, double* out) noexcept nogil:
    cdef const Predictor* predictor = &block.problem.parts[part]
    if predictor.columns == NULL:
        fill(out, parameters(block, j, part)[0], block.n)
    else:
        combine(predictor.columns + block.start, block.problem.stride, parameters(block, j, part),
                predictor.size, block.n, out)


cdef Py_ssize_t list_columns(const Block* block, Py_ssize_t j, int part, const double* factor, double* space,
                             Column* out) noexcept nogil:
    """Lists a part's columns, each times `factor` unless that is NULL. Products are written to `space`."""
    cdef const Predictor* predictor = &block.problem.parts[part]
    cdef Py_ssize_t c
    for c in range(predictor.size):
        out[c].index = j * block.problem.width + predictor.offset + c
        if predictor.columns == NULL:
            out[c].values = <const double*>common(block, ONES) if factor == NULL else factor
            continue
        out[c].values = predictor.columns + c * block.problem.stride + block.start
        if factor != NULL:
            multiply(out[c].values, factor, block.n, space + c * STRIDE)
            out[c].values = space + c * STRIDE
    return predictor.size


cdef void component_density(const Block* block, Py_ssize_t j) noexcept nogil:
    """Leaves the density times exp(logit) as exp(SHARE) * FACTOR."""
    cdef const Problem* problem = block.problem
    cdef Shape shape = block.shapes[j]
    cdef double* residual = kept(block, j, RESIDUAL)
    cdef double* inverse_sigma = kept(block, j, INVERSE_SIGMA)
    cdef double* exponent = kept(block, j, SHARE)
    cdef double* logit = kept(block, j, LOGIT)
    cdef double* spread = kept(block, j, SPREAD)
    cdef double* factor = kept(block, j, FACTOR)
    cdef double* mills = kept(block, j, MILLS)
    cdef const double* y = problem.y + block.start
    cdef bint varying = problem.parts[SCALE].columns != NULL, derivatives = block.order != VALUE
    cdef lanes z, log_inverse, logged, offset = splat(problem.scale_offset)
    cdef lanes inverse = splat(scalar_exp(-0.5 * (parameters(block, j, SCALE)[0] + problem.scale_offset)))
    cdef Skewing skew
    cdef Py_ssize_t i, n = block.n

    predict(block, j, LOCATION, residual)
    predict(block, j, SCALE, exponent)
    predict(block, j, GATE, logit)
    for i from 0 <= i < n by WIDTH:
        log_inverse = -0.5 * (load(exponent + i) + offset)
        if varying:
            inverse = exp(log_inverse)
        store(inverse_sigma + i, inverse)
        store(residual + i, (load(y + i) - load(residual + i)) * inverse)
        store(exponent + i, log_inverse + load(logit + i))
    if is_active(block, j, TAIL):
        for i from 0 <= i < n by WIDTH:
            z = load(residual + i)
            logged = log_spread(z, shape.tau)
            store(spread + i, logged)
            store(exponent + i, load(exponent + i) + log_tail(z, logged, &shape))
    else:
        for i from 0 <= i < n by WIDTH:
            z = load(residual + i)
            store(exponent + i, load(exponent + i) + shape.constant - 0.5 * z * z)
    if is_active(block, j, SKEW):
        for i from 0 <= i < n by WIDTH:
            skew = skewing(shape.skew * load(residual + i), derivatives)
            store(exponent + i, load(exponent + i) + skew.exponent)
            store(factor + i, skew.factor)
            store(mills + i, skew.mills)
    else:
        fill(factor, 1, n)


cdef double normalise(const Block* block, Py_ssize_t column, bint factored) noexcept nogil:
    """Turns the components' exponents into shares. Returns the weighted sum of the logs of the row totals."""
    cdef Py_ssize_t i, j, k = block.problem.k, n = block.n, apart = KEPT * STRIDE
    cdef double* values = kept(block, 0, column)
    cdef const double* factors = kept(block, 0, FACTOR)
    cdef const double* weight = common(block, WEIGHT)
    cdef double* totals = common(block, WORK)
    cdef lanes top, row_total, term, gap, inverse, zero = splat(0), result = zero
    for i from 0 <= i < n by WIDTH:
        top = load(values + i)
        for j in range(1, k):
            top = at_least(top, load(values + j * apart + i))
        row_total = zero
        for j in range(k):
            term = splat(1)
            if k > 1:
                gap = load(values + j * apart + i) - top
                term = if_less(gap, splat(-200), zero, exp(gap))
            if factored:
                term *= load(factors + j * apart + i)
            store(values + j * apart + i, term)
            row_total += term
        store(totals + i, row_total)
        result += load(weight + i) * top
    for i from 0 <= i < n by WIDTH:
        row_total = load(totals + i)
        result += load(weight + i) * log(row_total)
        if block.order != VALUE:
            inverse = splat(1) / row_total
            for j in range(k):
                store(values + j * apart + i, load(values + j * apart + i) * inverse)
    return total(result)


cdef inline void m_step_curvature(const Slopes* d, lanes z, lanes inverse_sigma, lanes skew,
                                  RowDerivatives* row) noexcept nogil:
    """Newton's matrix for the M-step, less the terms that could turn a step downhill.

    The scale entry averages observed and expected curvature, which bounds the step from either side.
    """
    cdef lanes location = -skew * inverse_sigma, scale = -0.5 * skew * z  # slopes of skew * z
    row.second[LOCATION][LOCATION] = (
        -d.robustness * inverse_sigma * inverse_sigma - d.bend * location * location)
    row.second[SCALE][SCALE] = -0.25 * (d.robustness * z * z + 1) - d.bend * scale * scale
    row.second[LOCATION][SCALE] = -d.bend * location * scale
    row.second[LOCATION][SKEW] = -d.bend * location * z
    row.second[SCALE][SKEW] = -d.bend * scale * z


cdef inline void weigh_rows(const Block* block, Py_ssize_t j, Order order, bint skewed, bint in_tau,
                            Sums* sums) noexcept nogil:
    """Fills FIRST, PLAIN and SECOND. Its options are constants, so each loop does only its own work."""
    cdef Shape shape = block.shapes[j]
    cdef bint heavy = is_active(block, j, TAIL)
    cdef const double* own = kept(block, j, 0)
    cdef double* out = block.common
    cdef Slopes d
    cdef RowDerivatives row
    cdef lanes zero = splat(0), count = zero, precision = zero, tiny = splat(1e-300)
    cdef lanes share, weighted, z, inverse, missing
    cdef Py_ssize_t i, n = block.n
    cdef int a, b
    for i from 0 <= i < n by WIDTH:
        share = load(own + SHARE * STRIDE + i)
        weighted = share * load(out + WEIGHT * STRIDE + i)
        # A row that the component does not reach may have derivatives that overflow.
        z = if_less(share, tiny, zero, load(own + RESIDUAL * STRIDE + i))
        inverse = if_less(share, tiny, zero, load(own + INVERSE_SIGMA * STRIDE + i))
        d = slopes(z, load(own + SPREAD * STRIDE + i),
                   if_less(share, tiny, zero, load(own + MILLS * STRIDE + i)), &shape, heavy, skewed, in_tau)
        chain(&d, z, inverse, &row)
        if order == EM_CURVATURE:
            m_step_curvature(&d, z, inverse, shape.skew, &row)
        count += weighted
        precision += weighted * inverse * inverse
        for a in range(PARTS):
            if (a == SKEW and not skewed) or (a == TAIL and not in_tau):
                continue
            store(out + (FIRST + a) * STRIDE + i, weighted * row.first[a])
            if order == HESSIAN:
                store(out + (PLAIN + a) * STRIDE + i, -share * row.first[a])
            missing = (1 - share) * row.first[a]
            for b in range(PARTS):
                if b < a or (b == SKEW and not skewed) or (b == TAIL and not in_tau):
                    continue
                if order == HESSIAN:
                    store(out + (SECOND + PARTS * a + b) * STRIDE + i,
                          weighted * (row.second[a][b] + missing * row.first[b]))
                elif order == EM_CURVATURE and in_m_step(a, b, skewed):
                    store(out + (SECOND + PARTS * a + b) * STRIDE + i, weighted * row.second[a][b])
    sums.counts[j] += total(count)
    sums.precisions[j] += total(precision)


cdef inline bint in_m_step(int a, int b, bint skewed) noexcept nogil:
    return a != GATE and b != GATE and b != TAIL and (a == b or skewed)


cdef inline void weigh_family(const Block* block, Py_ssize_t j, Order order, Sums* sums) noexcept nogil:
    cdef bint in_tau = block.problem.parts[TAIL].free
    if is_active(block, j, SKEW):
        if in_tau:
            weigh_rows(block, j, order, True, True, sums)
        else:
            weigh_rows(block, j, order, True, False, sums)
    elif in_tau:
        weigh_rows(block, j, order, False, True, sums)
    else:
        weigh_rows(block, j, order, False, False, sums)


cdef Py_ssize_t list_scores(const Block* block, Py_ssize_t j, Py_ssize_t source, double* space,
                            Column* out) noexcept nogil:
    """Lists every free column of a component, each times its part's column of FIRST or PLAIN."""
    cdef Py_ssize_t count = 0
    cdef int a
    for a in range(PARTS):
        if is_free(block, j, a):
            count += list_columns(block, j, a, common(block, source + a), space + count * STRIDE, out + count)
    return count


cdef void add_cross_terms(Block* block, Py_ssize_t j, Sums* sums) noexcept nogil:
    """The Hessian between this component and the earlier ones."""
    cdef Py_ssize_t c, count, side = block.problem.k * block.problem.width
    cdef Column* added = block.earlier + block.earlier_count
    cdef double* space = block.scores + block.earlier_count * STRIDE
    if j > 0:
        count = list_scores(block, j, FIRST, block.products, block.right)
        add_products(block.earlier, block.earlier_count, block.right, count, False, block.n, sums.hessian,
                     side)
    if j < block.problem.k - 1:
        count = list_scores(block, j, PLAIN, space, added)
        for c in range(count):
            if added[c].values != space + c * STRIDE:  # the next component overwrites PLAIN
                memcpy(space + c * STRIDE, added[c].values, block.n * sizeof(double))
                added[c].values = space + c * STRIDE
        block.earlier_count += count


cdef void add_component(Block* block, Py_ssize_t j, Sums* sums) noexcept nogil:
    cdef Py_ssize_t size, count, c, side = block.problem.k * block.problem.width
    cdef Order order = block.order
    cdef bint skewed = is_active(block, j, SKEW), wanted
    cdef Column first_column
    cdef int a, b
    if order == HESSIAN:
        weigh_family(block, j, HESSIAN, sums)
    elif order == EM_CURVATURE:
        weigh_family(block, j, EM_CURVATURE, sums)
    else:
        weigh_family(block, j, GRADIENT, sums)
    for a in range(PARTS):
        if not is_free(block, j, a):
            continue
        size = list_columns(block, j, a, NULL, NULL, block.left)
        first_column.values, first_column.index = common(block, FIRST + a), 0
        add_products(&first_column, 1, block.left, size, False, block.n, sums.gradient, 1)
        count = 0
        for b in range(a, PARTS):
            wanted = order == HESSIAN or order == EM_CURVATURE and in_m_step(a, b, skewed)
            if wanted and is_free(block, j, b):
                count += list_columns(block, j, b, common(block, SECOND + PARTS * a + b),
                                      block.products + count * STRIDE, block.right + count)
        if count:
            add_products(block.left, size, block.right, count, True, block.n, sums.hessian, side)
    if order == HESSIAN:
        add_cross_terms(block, j, sums)
    elif order == SCORES:
        for c in range(list_scores(block, j, FIRST, block.products, block.right)):
            memcpy(sums.scores + block.right[c].index * sums.scores_stride, block.right[c].values,
                   block.n * sizeof(double))


cdef void add_moments(const Block* block, Py_ssize_t j, Sums* sums) noexcept nogil:
    """Moments of the scale covariates under weights 1 / sigma^2, for the penalty."""
    cdef const double* inverse = kept(block, j, INVERSE_SIGMA)
    cdef double* precision = common(block, WORK)
    cdef Py_ssize_t c, side = block.problem.parts[SCALE].size + 1
    multiply(inverse, inverse, block.n, precision)
    multiply(precision, common(block, WEIGHT), block.n, precision)
    block.left[0].values, block.right[0].values = precision, common(block, ONES)
    list_columns(block, j, SCALE, NULL, NULL, block.right + 1)
    if block.order >= EM_CURVATURE:
        list_columns(block, j, SCALE, precision, block.products, block.left + 1)
    for c in range(side):
        block.left[c].index = block.right[c].index = c
    add_products(block.left, side if block.order >= EM_CURVATURE else 1, block.right, side, True, block.n,
                 sums.moments + j * side * side, side)


cdef void add_gate_normaliser(const Block* block, Sums* sums) noexcept nogil:
    """Subtracts logsumexp(logit) and its derivatives."""
    cdef const double* weight = common(block, WEIGHT)
    cdef double* work = common(block, WORK)
    cdef Py_ssize_t i, j, other, size, k = block.problem.k
    cdef Column work_column
    cdef lanes proportion
    sums.value[0] -= normalise(block, LOGIT, False)
    if block.order == VALUE:
        return
    work_column.values, work_column.index = work, 0
    for j in range(1, k):
        size = list_columns(block, j, GATE, NULL, NULL, block.right)
        for i from 0 <= i < block.n by WIDTH:
            store(work + i, -load(weight + i) * load(kept(block, j, LOGIT) + i))
        add_products(&work_column, 1, block.right, size, False, block.n, sums.gradient, 1)
        for other in range(1, j + 1 if block.order >= EM_CURVATURE else 1):
            for i from 0 <= i < block.n by WIDTH:
                proportion = load(kept(block, other, LOGIT) + i) - <double>(other == j)
                store(work + i, load(weight + i) * load(kept(block, j, LOGIT) + i) * proportion)
            list_columns(block, other, GATE, work, block.products, block.left)
            add_products(block.left, size, block.right, size, other == j, block.n, sums.hessian,
                         k * block.problem.width)


cdef double load_weights(const Block* block, Py_ssize_t rows) noexcept nogil:
    """Padding gets weight zero. Returns the total."""
    cdef double* weight = common(block, WEIGHT)
    cdef const double* given = block.problem.weights
    cdef lanes result = splat(0)
    cdef Py_ssize_t i
    if given == NULL:
        fill(weight, 1, block.n)
    else:
        memcpy(weight, given + block.start, rows * sizeof(double))
    for i in range(rows, block.n):
        weight[i] = 0
    for i from 0 <= i < block.n by WIDTH:
        result += load(weight + i)
    return total(result)


cdef void add_rows(const Problem* problem, const double* theta, Order order, Py_ssize_t start,
                   Py_ssize_t stop, double* scratch, Sums* sums) noexcept nogil:
    """Adds rows start:stop to `sums`. `start` is a multiple of ROW_MULTIPLE."""
    cdef Block block
    cdef Sums moving = sums[0]
    cdef bint gated = problem.parts[GATE].columns != NULL
    cdef double weight = 0
    cdef Py_ssize_t j, rows, position
    block.problem, block.theta, block.order = problem, theta, order
    lay_out(&block, scratch)
    fill(common(&block, ONES), 1, BLOCK)
    for j in range(problem.k):
        if j > 0 and parameters(&block, j, TAIL)[0] == parameters(&block, j - 1, TAIL)[0]:
            block.shapes[j] = block.shapes[j - 1]
        else:
            set_tail(&block.shapes[j], splat(parameters(&block, j, TAIL)[0]), problem.parts[TAIL].free)
        block.shapes[j].skew = splat(parameters(&block, j, SKEW)[0])

    for position from start <= position < stop by BLOCK:
        rows = min(<Py_ssize_t>BLOCK, stop - position)
        block.start, block.n, block.earlier_count = position, round_up(rows), 0
        weight += load_weights(&block, rows)
        for j in range(problem.k):
            component_density(&block, j)
        sums.value[0] += normalise(&block, SHARE, True)
        if order == SCORES:
            moving.scores = sums.scores + position - start
        for j in range(problem.k):
            if order != VALUE:
                add_component(&block, j, &moving)
            if problem.moments:
                add_moments(&block, j, sums)
        if gated:
            add_gate_normaliser(&block, sums)

    if not gated:  # every row has the same proportions, so one row with all the weight stands for them
        block.n = ROW_MULTIPLE
        fill(common(&block, WEIGHT), 0, block.n)
        common(&block, WEIGHT)[0] = weight
        for j in range(problem.k):
            predict(&block, j, GATE, kept(&block, j, LOGIT))
        add_gate_normaliser(&block, sums)
