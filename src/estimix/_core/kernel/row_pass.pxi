# The likelihood pass: the mixture's log-likelihood and derivatives, summed over blocks of rows.
#
# With a_j = log f_j + logit_j, a row gives logsumexp(a) - logsumexp(logit). If r = softmax(a) and s_j is the
# gradient of a_j, the first term has gradient r_j s_j and Hessian
# [j = l] r_j (Hessian of a_j + s_j s_j') - (r_j s_j)(r_l s_l)'.


cdef void predict_component(const Block* block, Py_ssize_t j) noexcept nogil:
    """Fills in every part that varies, and the residual."""
    cdef const Problem* problem = block.problem
    cdef Component* c = &block.components[j]
    cdef const double* y = problem.y + block.start
    cdef double* values
    cdef lanes constant = splat(parameters(block, j, LOCATION)[0])
    cdef bint varying = varies(c, LOCATION)
    cdef Py_ssize_t i, n = block.n
    cdef int a
    c.n, c.is_factored = n, False
    if problem.response != NULL:
        c.response = problem.response + block.start
    for a in range(PARTS):
        if varies(c, a):
            predict(block, j, a)
    values = c.values[LOCATION]
    for i from 0 <= i < n by WIDTH:
        store(values + i, load(y + i) - (load(values + i) if varying else constant))


cdef void evaluate_densities(const Block* block) noexcept nogil:
    """Each component's density, allowing for intervals and for an extra zero."""
    cdef const Problem* problem = block.problem
    cdef Py_ssize_t j
    for j in range(problem.k):
        predict_component(block, j)
        families[problem.family].density(&block.components[j])  # as exp(SHARE) * FACTOR
    if block.intervals != NULL:
        observe_intervals(block.intervals, problem, block.components, block.start)
    for j in range(problem.k):
        block.components[j].is_first_block = False
        if problem.mass != NULL:
            add_zero_mass(&block.components[j], problem, block.start, own(block, j, ZERO_CHANCE),
                          own(block, j, NONZERO_SHARE))
        if problem.log_densities != NULL:
            write_log_densities(&block.components[j],
                                problem.log_densities + j * problem.stride + block.start)


cdef void write_log_densities(const Component* c, double* out) noexcept nogil:
    cdef Py_ssize_t i
    memcpy(out, c.exponent, c.n * sizeof(double))
    if c.is_factored:
        for i from 0 <= i < c.n by WIDTH:
            store(out + i, load(out + i) + log(load(c.factor + i)))


cdef void add_logit(const Block* block, Py_ssize_t j) noexcept nogil:
    """Multiplies a component's density by exp(logit)."""
    cdef const Component* c = &block.components[j]
    cdef const double* values = c.values[GATE]
    cdef double* exponent = c.exponent
    cdef Py_ssize_t i, mask = c.masks[GATE], n = block.n
    if is_active(c, GATE):
        for i from 0 <= i < n by WIDTH:
            store(exponent + i, load(exponent + i) + load(values + (i & mask)))


cdef inline lanes odds(lanes gap) noexcept nogil:
    """exp(gap), for a gap of at most 0. The floor keeps later products clear of slow subnormal numbers."""
    return if_less(gap, splat(-200), splat(0), exp(gap))


cdef inline double normalise_rows(const Block* block, Py_ssize_t k, Py_ssize_t column,
                                  bint factored) noexcept nogil:
    cdef Py_ssize_t i, j, n = block.n, apart = OWN * STRIDE
    cdef double* values = own(block, 0, column)
    cdef const double* factors = own(block, 0, FACTOR)
    cdef const double* weight = common(block, WEIGHT)
    cdef double* totals = common(block, WORK)
    cdef bint shares_wanted = block.order != VALUE
    cdef lanes top, row_total, term, inverse, lesser, one = splat(1), result = splat(0)
    for i from 0 <= i < n by WIDTH:
        top = load(values + i)
        for j in range(1, k):
            top = at_least(top, load(values + j * apart + i))
        if k == 2:  # the larger term is 1, so one exp serves both
            lesser = odds(-magnitude(load(values + i) - load(values + apart + i)))
        row_total = splat(0)
        for j in range(k):
            term = load(values + j * apart + i)
            term = one if k == 1 else if_less(term, top, lesser, one) if k == 2 else odds(term - top)
            if factored:
                term *= load(factors + j * apart + i)
            store(values + j * apart + i, term)
            row_total += term
        store(totals + i, row_total)
        result += load(weight + i) * top
    if k == 1 and not factored:
        return total(result)
    if shares_wanted:
        for i from 0 <= i < n by WIDTH:
            inverse = one if k == 1 else one / load(totals + i)
            for j in range(k):
                store(values + j * apart + i, one if k == 1 else load(values + j * apart + i) * inverse)
    return total(result) + sum_logs(totals, weight if block.is_weighted else NULL, n)


cdef double sum_logs(const double* values, const double* weight, Py_ssize_t n) noexcept nogil:
    """Without weights, eight values share a logarithm unless their product comes near underflow."""
    cdef lanes product, result = splat(0)
    cdef Py_ssize_t i = 0, a
    while weight == NULL and i + 8 * WIDTH <= n:
        product = load(values + i)
        for a in range(1, 8):
            product *= load(values + i + a * WIDTH)
        if any_less(product, splat(1e-280)):
            break
        result += log(product)
        i += 8 * WIDTH
    while i < n:
        result += log(load(values + i)) * (splat(1) if weight == NULL else load(weight + i))
        i += WIDTH
    return total(result)


cdef double normalise(const Block* block, Py_ssize_t column, bint factored) noexcept nogil:
    """Turns the components' exponents into shares. Returns the weighted sum of the logs of the row totals."""
    if block.problem.k == 1:
        return normalise_rows(block, 1, column, factored)
    if block.problem.k == 2:
        return normalise_rows(block, 2, column, factored)
    return normalise_rows(block, block.problem.k, column, factored)


cdef inline void weigh_rows(const Block* block, Py_ssize_t j, int parts, Order order,
                            Sums* sums) noexcept nogil:
    """From the family's derivatives to FIRST, PLAIN and SECOND, which it scales in place.

    Where the component does not reach a row its derivatives may have overflowed, so they are masked.
    """
    cdef const double* shares = own(block, j, SHARE)
    cdef const double* precisions = own(block, j, PRECISION)
    cdef double* out = block.common
    cdef double* curve
    cdef bint is_diagonal = block.components[j].is_diagonal
    cdef lanes slopes[PARTS]
    cdef lanes share, weight, missing, entry, zero = splat(0), count = zero, precision = zero
    cdef Py_ssize_t i, n = block.n
    cdef int a, b
    for i from 0 <= i < n by WIDTH:
        share = load(shares + i)
        weight = share * load(out + WEIGHT * STRIDE + i)
        count += weight
        precision += if_positive(weight, weight * load(precisions + i))
        for a in range(PARTS):
            if parts >> a & 1:
                entry = if_positive(weight, load(out + (SLOPES + a) * STRIDE + i))
                slopes[a] = splat(1) if a == GATE else entry
                store(out + (FIRST + a) * STRIDE + i, weight * slopes[a])
                if order == HESSIAN:
                    store(out + (PLAIN + a) * STRIDE + i, -share * slopes[a])
        for a in range(PARTS if order >= EM_CURVATURE else 0):
            if not parts >> a & 1:
                continue
            missing = (1 - share) * weight * slopes[a]
            for b in range(PARTS):
                if b < a or not parts >> b & 1 or not is_curved(order, is_diagonal, a, b):
                    continue
                curve = out + SECOND * STRIDE + pair(a, b) + i
                entry = zero if a == GATE or b == GATE else if_positive(weight, weight * load(curve))
                store(curve, entry + missing * slopes[b] if order == HESSIAN else entry)
    sums.counts[j] += total(count)
    sums.precisions[j] += total(precision)


cdef inline void weigh_parts(const Block* block, Py_ssize_t j, int parts, Order order,
                             Sums* sums) noexcept nogil:
    """The common sets of parts are passed on as constants, so that their loops are unrolled."""
    if parts == LOCATION_ALONE | 1 << GATE:
        weigh_rows(block, j, LOCATION_ALONE | 1 << GATE, order, sums)
    elif parts == ORDINARY:
        weigh_rows(block, j, ORDINARY, order, sums)
    elif parts == ORDINARY | 1 << SKEW:
        weigh_rows(block, j, ORDINARY | 1 << SKEW, order, sums)
    elif parts == ORDINARY | 1 << TAIL:
        weigh_rows(block, j, ORDINARY | 1 << TAIL, order, sums)
    elif parts == ORDINARY | 1 << SKEW | 1 << TAIL:
        weigh_rows(block, j, ORDINARY | 1 << SKEW | 1 << TAIL, order, sums)
    else:
        weigh_rows(block, j, parts, order, sums)


cdef void weigh(const Block* block, Py_ssize_t j, bint is_plain, Sums* sums) noexcept nogil:
    cdef int a, parts = 1 << GATE
    for a in range(PARTS):
        parts |= block.components[j].wanted[a] << a
    if is_plain:
        weigh_rows(block, j, 0, GRADIENT, sums)
    elif block.order == HESSIAN:
        weigh_parts(block, j, parts, HESSIAN, sums)
    elif block.order == EM_CURVATURE:
        weigh_parts(block, j, parts, EM_CURVATURE, sums)
    else:
        weigh_parts(block, j, parts, GRADIENT, sums)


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


cdef void differentiate(const Block* block, Py_ssize_t j) noexcept nogil:
    """Leaves the derivatives of the component's log-density in its linear predictors."""
    cdef const Problem* problem = block.problem
    cdef Component* c = &block.components[j]
    cdef int a
    families[problem.family].derivatives(c)
    if block.intervals != NULL:
        differentiate_intervals(block.intervals, problem, c, j)
    for a in range(PARTS):
        if problem.parts[a].link != 0 and c.wanted[a]:
            chain_link(c, a, problem.parts[a].link)
    if problem.mass != NULL:
        chain_zero_mass(c, own(block, j, ZERO_CHANCE), own(block, j, NONZERO_SHARE))


cdef void add_component(Block* block, Py_ssize_t j, Sums* sums) noexcept nogil:
    cdef Py_ssize_t c
    cdef bint is_plain = block.problem.k == 1 and not block.is_weighted  # every weight and share is 1
    cdef Py_ssize_t slopes = SLOPES if is_plain else FIRST
    differentiate(block, j)
    weigh(block, j, is_plain, sums)
    add_own_terms(block, j, slopes, sums)
    if block.order == HESSIAN:
        add_cross_terms(block, j, sums)
    elif block.order == SCORES:
        for c in range(list_scores(block, j, slopes, block.products, block.right)):
            memcpy(sums.scores + block.right[c].index * sums.scores_stride, block.right[c].values,
                   block.n * sizeof(double))


cdef void add_moments(const Block* block, Py_ssize_t j, Sums* sums) noexcept nogil:
    """Moments of the scale covariates under weights 1 / sigma^2, for the penalty."""
    cdef double* precision = common(block, WORK)
    cdef Py_ssize_t c, side = block.problem.parts[SCALE].size + 1
    multiply(own(block, j, PRECISION), common(block, WEIGHT), block.n, precision)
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
    for j in range(k):
        memcpy(own(block, j, LOGIT), block.components[j].values[GATE], block.n * sizeof(double))
    sums.value[0] -= normalise(block, LOGIT, False)
    if block.order == VALUE:
        return
    work_column.values, work_column.index = work, 0
    for j in range(1, k):
        size = list_columns(block, j, GATE, NULL, NULL, block.right)
        for i from 0 <= i < block.n by WIDTH:
            store(work + i, -load(weight + i) * load(own(block, j, LOGIT) + i))
        add_products(&work_column, 1, block.right, size, False, block.n, sums.gradient, 1)
        for other in range(1, j + 1 if block.order >= EM_CURVATURE else 1):
            for i from 0 <= i < block.n by WIDTH:
                proportion = load(own(block, other, LOGIT) + i) - <double>(other == j)
                store(work + i, load(weight + i) * load(own(block, j, LOGIT) + i) * proportion)
            list_columns(block, other, GATE, work, block.products, block.left)
            add_products(block.left, size, block.right, size, other == j, block.n, sums.hessian,
                         k * block.problem.width)


cdef void add_constant_normaliser(Block* block, double weight, Sums* sums) noexcept nogil:
    """Where every row has the same proportions, one row with all the weight stands for them."""
    block.n, block.is_weighted = ROW_MULTIPLE, True
    fill(common(block, WEIGHT), 0, block.n)
    common(block, WEIGHT)[0] = weight
    add_gate_normaliser(block, sums)


cdef double load_weights(Block* block, Py_ssize_t rows) noexcept nogil:
    """Padding gets weight zero. Returns the total."""
    cdef double* weight = common(block, WEIGHT)
    cdef const double* given = block.problem.weights
    cdef Py_ssize_t i
    block.is_weighted = given != NULL or rows < block.n
    if given == NULL:
        fill(weight, 1, block.n)
    else:
        memcpy(weight, given + block.start, rows * sizeof(double))
    for i in range(rows, block.n):
        weight[i] = 0
    return rows if given == NULL else weighted_sum(weight, NULL, block.n)


cdef bint share_factors(const Block* block) noexcept nogil:
    """Whether any component's density has a factor. If so, the others get one of 1."""
    cdef Py_ssize_t j, k = block.problem.k
    cdef bint factored = False
    for j in range(k):
        factored = factored or block.components[j].is_factored
    for j in range(k if factored else 0):
        if not block.components[j].is_factored:
            fill(block.components[j].factor, 1, block.n)
    return factored


cdef void open_block(Block* block, Intervals* intervals, const Problem* problem, const double* theta,
                     Order order, double* scratch) noexcept nogil:
    """`intervals` is NULL for a block whose responses will not be read."""
    block.problem, block.theta, block.order = problem, theta, order
    lay_out(block, scratch)
    block.intervals = NULL if problem.bounds == NULL else intervals
    if block.intervals != NULL:
        lay_out_intervals(intervals, problem, order, scratch + round_up(block_size(problem)))
    fill(common(block, ONES), 1, BLOCK)


cdef void add_rows(const Problem* problem, const double* theta, Order order, Py_ssize_t start,
                   Py_ssize_t stop, double* scratch, Sums* sums) noexcept nogil:
    """Adds rows start:stop to `sums`. `start` is a multiple of ROW_MULTIPLE."""
    cdef Block block
    cdef Intervals intervals
    cdef Sums moving = sums[0]
    cdef double weight = 0
    cdef Py_ssize_t j, rows, position
    open_block(&block, &intervals, problem, theta, order, scratch)
    for position from start <= position < stop by BLOCK:
        rows = min(<Py_ssize_t>BLOCK, stop - position)
        block.start, block.n, block.earlier_count = position, round_up(rows), 0
        weight += load_weights(&block, rows)
        evaluate_densities(&block)
        for j in range(problem.k):
            add_logit(&block, j)
        sums.value[0] += normalise(&block, SHARE, share_factors(&block))
        if order == SCORES:
            moving.scores = sums.scores + position - start
        for j in range(problem.k):
            if order != VALUE:
                add_component(&block, j, &moving)
            if problem.moments:
                add_moments(&block, j, sums)
        if is_gated(problem):
            add_gate_normaliser(&block, sums)
    if not is_gated(problem):
        add_constant_normaliser(&block, weight, sums)
